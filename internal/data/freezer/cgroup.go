// Package freezer pauses containers with the kernel's cgroup freezer, and sees to it that the pause ends.
//
// The kernel keeps a cgroup frozen whatever becomes of who froze it. So a pause is first written to a directory,
// with its deadline, where a Guard in another process finds it. Any process that runs Check ends one that is overdue.
package freezer

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// maxDepth is how far below the root a container's cgroup may lie. Kubelets use 4, and more inside kind.
const maxDepth = 10

// Cgroup is a container's directory in the hierarchy that has the freezer.
type Cgroup struct {
	Dir string `json:"dir"`
	V2  bool   `json:"v2,omitempty"`
}

// Find returns the cgroups of running containers, by their runtime's IDs. root is where a node has /sys/fs/cgroup.
func Find(root string, containerIDs []string) ([]Cgroup, error) {
	_, err := os.Stat(filepath.Join(root, "cgroup.controllers"))
	v2 := err == nil
	if !v2 {
		root = filepath.Join(root, "freezer")
	}
	var found []Cgroup
	missing := slices.Clone(containerIDs)
	// A directory that cannot be read is that of a container that has just ended.
	_ = filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return nil
		}
		i := slices.IndexFunc(missing, func(id string) bool { return isCgroupOf(entry.Name(), id) })
		if group := (Cgroup{path, v2}); i >= 0 && group.populated() {
			found, missing = append(found, group), slices.Delete(missing, i, i+1)
		}
		if i >= 0 || len(missing) == 0 || strings.Count(path[len(root):], "/") == maxDepth {
			return fs.SkipDir
		}
		return nil
	})
	if len(missing) > 0 {
		return nil, fmt.Errorf("the node has no cgroup with the processes of container %.12s: it has ended, or runs in a sandbox", missing[0])
	}
	return found, nil
}

// isCgroupOf knows the names of both cgroup drivers: ID, crio-ID, cri-containerd-ID.scope, POD.slice:cri-containerd:ID.
func isCgroupOf(name, id string) bool {
	return id != "" && strings.HasSuffix(strings.TrimSuffix(name, ".scope"), id) && !strings.Contains(name, "conmon")
}

func (c Cgroup) read(file string) []byte {
	text, _ := os.ReadFile(filepath.Join(c.Dir, file)) // one that is gone is neither populated nor frozen
	return bytes.TrimSpace(text)
}

// populated asks the controller pids on version 1, where cgroup.procs hides the processes of other PID namespaces.
func (c Cgroup) populated() bool {
	if c.V2 {
		return bytes.Contains(c.read("cgroup.events"), []byte("populated 1"))
	}
	return string(Cgroup{Dir: strings.Replace(c.Dir, "/freezer/", "/pids/", 1)}.read("pids.current")) != "0"
}

// frozen is true once every process has stopped.
func (c Cgroup) frozen() bool {
	if c.V2 {
		return bytes.Contains(c.read("cgroup.events"), []byte("frozen 1"))
	}
	return string(c.read("freezer.state")) == "FROZEN"
}

func (c Cgroup) freeze() error { return c.write("FROZEN", "1") }

func (c Cgroup) thaw() error {
	if err := c.write("THAWED", "0"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

func (c Cgroup) write(v1, v2 string) error {
	name, value := "freezer.state", v1
	if c.V2 {
		name, value = "cgroup.freeze", v2
	}
	file, err := os.OpenFile(filepath.Join(c.Dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
