package image

import (
	"bytes"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

func buildHint() string {
	return fmt.Sprintf("build one with `CGO_ENABLED=0 GOOS=linux go build ./cmd/cofferdam` and pass it as %s", option.Binary)
}

// program is an executable and the files of this machine that it needs in order to start.
type program struct {
	path         string
	architecture string
	loader       string            // empty for a static binary
	libraries    map[string]string // paths, by the name that the loader looks for
}

// inspect reads a binary's headers. Unlike ldd it runs nothing, so any architecture will do.
func inspect(path string) (program, error) {
	info, err := os.Stat(path)
	if err != nil {
		return program{}, badinput.Errorf("read the binary: %w", err)
	}
	if !info.Mode().IsRegular() {
		return program{}, badinput.Errorf("%q is not a file: %s", path, buildHint())
	}
	file, err := elf.Open(path)
	if errors.Is(err, fs.ErrPermission) {
		return program{}, badinput.Errorf("read the binary: %w", err)
	}
	notLinux := badinput.Errorf("%q is not a Linux executable, which an image needs: %s", path, buildHint())
	if err != nil {
		return program{}, notLinux
	}
	defer func() { _ = file.Close() }()
	if !isLinuxExecutable(file) {
		return program{}, notLinux
	}
	p := program{path: path, architecture: architectureOf(file), libraries: map[string]string{}}
	if p.architecture == "" {
		return program{}, badinput.Errorf("%q is built for %s, on which Kubernetes does not run: %s", path, file.Machine, buildHint())
	}
	if p.loader, err = loaderOf(file); err == nil && p.loader != "" {
		err = p.addLibraries(file, path)
	}
	if err != nil {
		return program{}, badinput.Errorf("%q is dynamically linked, and %w; a static binary needs no libraries: %s", path, err, buildHint())
	}
	return p, nil
}

func isLinuxExecutable(file *elf.File) bool {
	return (file.OSABI == elf.ELFOSABI_NONE || file.OSABI == elf.ELFOSABI_LINUX) &&
		(file.Type == elf.ET_EXEC || file.Type == elf.ET_DYN) && file.Entry != 0
}

func architectureOf(file *elf.File) string {
	type target struct {
		machine elf.Machine
		order   elf.Data
	}
	return map[target]string{
		{elf.EM_X86_64, elf.ELFDATA2LSB}:    "amd64",
		{elf.EM_386, elf.ELFDATA2LSB}:       "386",
		{elf.EM_AARCH64, elf.ELFDATA2LSB}:   "arm64",
		{elf.EM_ARM, elf.ELFDATA2LSB}:       "arm",
		{elf.EM_PPC64, elf.ELFDATA2LSB}:     "ppc64le",
		{elf.EM_RISCV, elf.ELFDATA2LSB}:     "riscv64",
		{elf.EM_LOONGARCH, elf.ELFDATA2LSB}: "loong64",
		{elf.EM_S390, elf.ELFDATA2MSB}:      "s390x",
	}[target{file.Machine, file.Data}]
}

func loaderOf(file *elf.File) (string, error) {
	const maxPath = 4096
	for _, segment := range file.Progs {
		if segment.Type == elf.PT_INTERP {
			path, err := io.ReadAll(io.LimitReader(segment.Open(), maxPath))
			return string(bytes.TrimRight(path, "\x00")), err
		}
	}
	return "", nil
}

// addLibraries adds what file, found at path, links to, and what those link to in turn.
func (p *program) addLibraries(file *elf.File, path string) error {
	dirs, err := p.searchPath(file, path)
	if err != nil {
		return err
	}
	names, err := file.ImportedLibraries()
	if err != nil {
		return err
	}
	for _, name := range names {
		if p.libraries[name] != "" || name == filepath.Base(p.loader) {
			continue
		}
		if err := p.addLibrary(name, dirs, file.FileHeader); err != nil {
			return err
		}
	}
	return nil
}

func (p *program) addLibrary(name string, dirs []string, wanted elf.FileHeader) error {
	for _, dir := range dirs {
		path := filepath.Join(dir, name)
		library, err := elf.Open(path)
		if err != nil {
			continue
		}
		if library.Machine == wanted.Machine && library.Class == wanted.Class {
			p.libraries[name] = path
			return errors.Join(p.addLibraries(library, path), library.Close())
		}
		_ = library.Close()
	}
	return fmt.Errorf("its library %q is not on this machine", name)
}

// searchPath lists the file's own library directories, then the loader's, then the usual ones.
func (p *program) searchPath(file *elf.File, path string) ([]string, error) {
	loader, err := filepath.EvalSymlinks(p.loader)
	if err != nil {
		return nil, fmt.Errorf("its loader %q is not on this machine", p.loader)
	}
	var dirs []string
	for _, tag := range []elf.DynTag{elf.DT_RPATH, elf.DT_RUNPATH} {
		lists, err := file.DynString(tag)
		if err != nil {
			return nil, err
		}
		origin := strings.NewReplacer("$ORIGIN", filepath.Dir(path), "${ORIGIN}", filepath.Dir(path))
		dirs = append(dirs, filepath.SplitList(origin.Replace(strings.Join(lists, ":")))...)
	}
	multiarch, _ := filepath.Glob("/usr/lib/*-linux-*") // fails only for a malformed pattern
	return slices.Concat(dirs, []string{filepath.Dir(loader)}, multiarch, []string{"/lib64", "/usr/lib64", "/lib", "/usr/lib", "/usr/local/lib"}), nil
}
