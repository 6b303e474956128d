package agent

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
)

// mount is what the kernel says is mounted at a volume's path.
type mount struct {
	device, source string
	// root is the mounted directory's path within its own filesystem.
	root string
}

// checkVolume makes sure that path is the volume, and returns a check that it still is.
func (t Task) checkVolume(path string) (unchanged func() error, err error) {
	before, err := t.identify(path)
	if err != nil {
		return nil, err
	}
	return func() error {
		after, err := t.identify(path)
		if err == nil && after != before {
			return fmt.Errorf("%w any more: it was moved or replaced while the mover ran", ErrNotMounted)
		}
		return err
	}, nil
}

func (t Task) identify(path string) (mount, error) {
	info, err := os.Stat(path)
	if err != nil {
		return mount{}, fmt.Errorf("%w: %w", ErrNotMounted, err)
	}
	isBlock := info.Mode().Type() == fs.ModeDevice
	if t.Block != isBlock || (!isBlock && !info.IsDir()) {
		return mount{}, fmt.Errorf("%w: found a file of type %s in its place", ErrNotMounted, info.Mode().Type())
	}
	if isBlock && t.OwnClaim { // the runtime makes a node for such a device, and mounts nothing
		return mount{}, nil
	}
	table, err := os.ReadFile("/proc/self/mountinfo")
	if err != nil {
		return mount{}, fmt.Errorf("check the volume's mount: %w", err)
	}
	return findVolume(string(table), path, t.PodUID)
}

// findVolume reads a mount table in the form of /proc/self/mountinfo.
func findVolume(table, path, podUID string) (mount, error) {
	var found mount
	for line := range strings.Lines(table) {
		// The last match is the one on top.
		if fields := strings.Fields(line); len(fields) > 4 && fields[4] == path {
			found = mount{device: fields[2], root: fields[3]}
			if end := slices.Index(fields, "-"); end > 0 && end+2 < len(fields) {
				found.source = fields[end+2]
			}
		}
	}
	switch {
	case found == mount{}:
		return mount{}, fmt.Errorf("%w in the mover's pod", ErrNotMounted)
	case strings.HasSuffix(found.root, "//deleted"):
		return mount{}, fmt.Errorf("%w: its directory was deleted", ErrNotMounted)
	case podUID != "" && strings.Contains(found.root, "/"+podUID+"/volumes/"):
		return mount{}, fmt.Errorf("%w: the kubelet's directory for it has nothing mounted on it", ErrNotMounted)
	}
	return found, nil
}
