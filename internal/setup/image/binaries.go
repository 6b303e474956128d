package image

import (
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// choosePrograms returns the binaries of the image, one for each architecture and sorted by that.
func choosePrograms(paths []string) (programs []program, err error) {
	if len(paths) == 0 {
		self, err := os.Executable()
		if err == nil {
			self, err = filepath.EvalSymlinks(self)
		}
		if err != nil {
			return nil, fmt.Errorf("find the running binary (or name one with %s): %w", option.Binary, err)
		}
		if paths, err = binariesBeside(self, runtime.GOOS, runtime.GOARCH); err != nil {
			return nil, err
		}
	}
	for _, path := range paths {
		p, err := inspect(path)
		if err != nil {
			return nil, err
		}
		if i := slices.IndexFunc(programs, func(other program) bool { return other.architecture == p.architecture }); i >= 0 {
			return nil, badinput.Errorf("%q and %q are both built for %s: give one binary for each architecture", programs[i].path, path, p.architecture)
		}
		programs = append(programs, p)
	}
	slices.SortFunc(programs, func(a, b program) int { return strings.Compare(a.architecture, b.architecture) })
	return programs, checkSameCommit(paths)
}

// binariesBeside returns the command itself if it can run in a container, and the Linux builds that a release's archive has beside it.
func binariesBeside(self, system, architecture string) (paths []string, err error) {
	if system == "linux" {
		paths = append(paths, self)
	}
	for _, wanted := range []string{"amd64", "arm64"} {
		path := filepath.Join(filepath.Dir(self), "linux-"+wanted, "cofferdam")
		if _, err := os.Stat(path); err != nil || system == "linux" && wanted == architecture {
			continue
		}
		p, err := inspect(path)
		if err != nil {
			return nil, err
		}
		if p.architecture != wanted {
			return nil, badinput.Errorf("%q is built for %s, not %s: unpack the release again, or give %s", path, p.architecture, wanted, option.Binary)
		}
		paths = append(paths, path)
	}
	if len(paths) == 0 {
		return nil, badinput.Errorf("an image needs Linux builds, and %q has no linux-amd64/cofferdam or linux-arm64/cofferdam: unpack the whole release there, or %s",
			filepath.Dir(self), buildHint())
	}
	return paths, checkSameCommit(append([]string{self}, paths...))
}

// checkSameCommit keeps nodes from running different versions. A build that does not record its commit passes.
func checkSameCommit(paths []string) error {
	var first, commit string
	for _, path := range paths {
		info, err := buildinfo.ReadFile(path)
		if err != nil {
			continue
		}
		for _, setting := range info.Settings {
			switch {
			case setting.Key != "vcs.revision":
			case commit == "":
				first, commit = path, setting.Value
			case setting.Value != commit:
				return badinput.Errorf("%q and %q were built from different commits: use the binaries of one release", first, path)
			}
		}
	}
	return nil
}
