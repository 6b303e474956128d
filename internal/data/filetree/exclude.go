package filetree

import (
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/bmatcuk/doublestar/v4"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// exclusions are globs over paths from a volume's root. A directory that matches is left out whole.
type exclusions []string

// CheckExclusions returns a usage error for a glob that is malformed, or would leave out everything.
func CheckExclusions(globs ...string) error {
	_, err := parseExclusions(globs)
	return err
}

func parseExclusions(globs []string) (parsed exclusions, err error) {
	for _, given := range globs {
		glob := strings.TrimPrefix(path.Clean("/"+given), "/")
		switch {
		case !doublestar.ValidatePattern(glob):
			return nil, badinput.Errorf("%q is not a valid glob; check its brackets", given)
		case slices.Contains(strings.Split(given, "/"), ".."):
			return nil, badinput.Errorf("%q must be a path from the volume's root, without \"..\"", given)
		case glob == "*" || strings.Trim(strings.TrimSuffix(glob, "**/*"), "*/") == "" && (glob == "" || strings.HasPrefix(glob, "**")):
			return nil, badinput.Errorf("%q would leave out the whole volume", given)
		}
		if strings.HasSuffix(glob, "/**") { // means the directory's contents, but would match the directory too
			glob = strings.TrimSuffix(glob, "*")
		}
		parsed = append(parsed, glob)
	}
	return parsed, nil
}

// covers reports whether an entry of dir is no part of the volume's data. A backup does not read
// such an entry, and a restore neither removes it nor takes it for content.
func (e exclusions) covers(dir fsat.Dir, path string) bool {
	return isStorageDirectory(dir, path) ||
		slices.ContainsFunc(e, func(glob string) bool { return doublestar.MatchUnvalidated(glob, sidecar.Escape(path)) })
}

// storageDirectories are where NetApp, Isilon, Spectrum Scale, ZFS, CephFS, Synology and others show a volume's snapshots.
var storageDirectories = []string{".snapshot", ".snapshots", "~snapshot", "#snapshot", ".zfs", ".snap", ".ckpt"}

// isStorageDirectory needs more than the name, which an application may give to a directory of its own.
func isStorageDirectory(parent fsat.Dir, path string) bool {
	_, name := sidecar.Split(path)
	if !slices.Contains(storageDirectories, name) {
		return false
	}
	stat, err := parent.At(name).Stat()
	if err != nil || typeOf(stat) != sidecar.Directory {
		return false
	}
	// EACCES and the mode say only who may write. These say that nobody can.
	if refusal := parent.At(name).WriteRefusal(); (refusal == syscall.EROFS || refusal == syscall.EPERM) && refusal != parent.At(".").WriteRefusal() {
		return true
	}
	// A backup sees the whole volume read-only, so there only the mounts tell.
	if name == ".zfs" && parent.OnZFS() || parent.At(name).IsMountPoint() {
		return true
	}
	dir, err := parent.OpenDir(name)
	if err != nil {
		return false
	}
	defer dir.Release()
	snapshots, err := dir.Names()
	return err == nil && len(snapshots) > 0 && !slices.ContainsFunc(snapshots, func(name string) bool { return !dir.At(name).IsMountPoint() })
}
