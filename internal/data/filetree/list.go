package filetree

import (
	"context"
	"fmt"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// File describes one name in a snapshot.
type File struct {
	// Path is relative to the volume's root. A byte that is not UTF-8 is shown as U+FFFD and two
	// hexadecimal digits, a form that List and Restore accept too. It may hold control characters.
	Path string `json:"path"`
	// Type is dir, file, symlink, fifo, socket, char or block, or unreadable for what the backup lost.
	Type string `json:"type"`
	// Mode is four octal digits.
	Mode string `json:"mode"`
	UID  uint32 `json:"uid"`
	GID  uint32 `json:"gid"`
	Size int64  `json:"size"`
	// ModTime is kept within the years 1 to 9999, which is all that JSON can show.
	ModTime time.Time `json:"modTime"`
	// LinkTarget is where a symbolic link points.
	LinkTarget string `json:"linkTarget,omitempty"`
	// HardLink is an earlier path of the same file.
	HardLink string `json:"hardLink,omitempty"`
}

// List visits all that a snapshot holds at or below paths, or everything if there are none. Directories
// come before their contents, and the root is left out.
func List(ctx context.Context, repo Source, id repository.SnapshotID, paths []string, visit func(File) error) error {
	v, err := openVolume(ctx, repo, id)
	if err != nil {
		return err
	}
	sel, _, err := v.choose(ctx, paths)
	if err != nil {
		return err
	}
	return v.each(ctx, sel, func(r *sidecar.Record) error {
		if r.Path == "" || !sel.holds(r.Path) {
			return nil
		}
		return visit(File{
			Path: sidecar.Escape(r.Path), Type: r.Type.String(), Mode: fmt.Sprintf("%04o", r.Mode),
			UID: r.UID, GID: r.GID, Size: r.Size,
			ModTime:    timeOf(r),
			LinkTarget: sidecar.Escape(r.Target), HardLink: sidecar.Escape(r.HardLink),
		})
	})
}
