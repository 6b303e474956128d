package filetree

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

// ErrImposed means that a restore would have taken access from the workload, and touched nothing.
var ErrImposed = errors.New("the volume imposes owners or modes")

// Tolerance lets a restore succeed on a volume that refuses or ignores some metadata, as shared file systems do.
// What differs is reported, and is a loss only where one of the Users lacks access that it had.
type Tolerance struct {
	Users []User `json:"users,omitempty"`
	// AcceptAll makes that a warning too.
	AcceptAll bool `json:"acceptAll,omitempty"`
}

// aspect is a part of a file that a volume may not keep.
type aspect int

const (
	owners aspect = iota
	times
	xattrs
	modes
	// metadata is any of those, where a comparison does not ask which.
	metadata
	specialFiles
	access
	aspects
)

var aspectWarnings = [aspects]string{
	owners: "the volume imposes owners", times: "the volume imposes times", xattrs: "extended attributes or ACLs were not kept",
	modes: "the volume imposes modes", metadata: "the volume imposes metadata", specialFiles: "special files were left out",
	access: "the workload has less access",
}

// faults says why each part of a file's metadata is not as its record has it.
type faults [metadata]error

func (f faults) mayChangeAccess() bool {
	return f[owners] != nil || f[modes] != nil || f[xattrs] != nil
}

var errIgnored = errors.New("the file system ignored")

// isRefusal tells what a volume, or this process, can never do from what went wrong. An ID that a server cannot map is EINVAL.
func isRefusal(err error) bool {
	return errors.Is(err, fs.ErrPermission) || errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) || errors.Is(err, errIgnored)
}

// target is what a restore knows of the file system that it writes to.
type target struct {
	// mayImpose is false for a local disk on which this process has root's powers. Such a one is never probed.
	mayImpose bool
	// createAsOwner and createWithMode give a new file what it cannot be given later.
	createAsOwner, createWithMode bool
}

func (r *restore) openTarget(path string) (err error) {
	if r.root, err = fsat.OpenRoot(path); err == nil {
		r.mayImpose = !r.SkipOwners && (!r.root.StampedByThisKernel() || !fsat.MayChown())
	}
	return err
}

// creatorIn returns dir, set to make the entry of a record.
func (t target) creatorIn(dir fsat.Dir, record *sidecar.Record) fsat.Dir {
	if !t.createAsOwner || os.Geteuid() != 0 {
		return dir
	}
	return dir.As(User{UID: record.UID, GID: record.GID})
}

// initialMode keeps others out of a new entry until it has its owner and its ACL, if its mode can be changed then.
func (t target) initialMode(record *sidecar.Record) uint32 {
	mode := uint32(0o600)
	if t.createWithMode {
		mode = record.Mode & 0o777
	}
	if record.Type == sidecar.Directory {
		mode |= 0o700
	}
	return mode
}

// report turns a file's faults into problems.
func (r *restore) report(node fsat.Node, record *sidecar.Record, found faults) {
	if found == (faults{}) {
		return
	}
	var all error
	for part, err := range found {
		switch {
		case err == nil:
		case r.Tolerance != nil && isRefusal(err):
			r.problems.tally(aspect(part), record.Path, err)
		case all == nil:
			all = err
		default:
			all = fmt.Errorf("%w; %w", all, err)
		}
	}
	switch {
	case all != nil && r.SkipOwners:
		r.problems.warn(record.Path, all)
	case all != nil:
		r.problems.lose(record.Path, all)
	case found.mayChangeAccess():
		r.reportAccess(node, record)
	}
}

func (r *restore) reportAccess(node fsat.Node, record *sidecar.Record) {
	switch err := r.Tolerance.checkAccess(node, record); {
	case err == nil:
	case r.Tolerance.AcceptAll:
		r.problems.tally(access, record.Path, err)
	default:
		r.problems.lose(record.Path, withWayOut(err))
	}
}

// finishRoot gives the root its metadata. If the volume keeps the owner, the snapshot's mode may shut the workload
// out, and then the volume keeps the mode too.
func (r *restore) finishRoot(record *sidecar.Record) {
	before, err := r.root.Stat()
	found := r.setMetadata(r.root, record, true)
	if err == nil && found[owners] != nil && r.Tolerance != nil && r.Tolerance.checkAccess(r.root, record) != nil &&
		before.Permissions() != record.Mode && r.root.Chmod(before.Permissions()) == nil {
		found[modes] = fmt.Errorf("%w its owner, so it keeps the mode %04o in place of %04o", errIgnored, before.Permissions(), record.Mode)
	}
	r.report(r.root, record, found)
}

// tolerates reports whether a comparison lets a file pass whose metadata differs, and if so reports the difference.
func (r *restore) tolerates(node fsat.Node, stat fsat.Stat, record *sidecar.Record) bool {
	if r.Tolerance == nil || !r.mayImpose {
		return false
	}
	err := errors.New("its time or extended attributes differ")
	if !r.sameOwner(stat, record) || stat.Permissions() != modeFor(stat, record) {
		err = fmt.Errorf("it is %s", contrast(stat, record))
	}
	r.problems.tally(metadata, record.Path, err)
	r.reportAccess(node, record)
	return true
}

func contrast(stat fsat.Stat, record *sidecar.Record) string {
	return fmt.Sprintf("%d:%d %04o, and was %d:%d %04o", stat.UID, stat.GID, stat.Permissions(), record.UID, record.GID, record.Mode)
}

// probe learns what the volume imposes from files that it makes under a name of its own, before anything else is written.
func (r *restore) probe(ctx context.Context, name string) error {
	if before, err := r.root.Stat(); err == nil {
		defer func() { _ = r.root.SetModTime(before.ModTime) }() // The root gets its own time later, or else is of no account.
	}
	found, _, err := r.tryOut(name, &sidecar.Record{
		Type: sidecar.Regular, Mode: 0o640, UID: 1, GID: 1, ModTime: sidecar.Time{Sec: 1e9}, Xattrs: []sidecar.Xattr{{Name: "user.cofferdam", Value: "1"}},
	})
	if err != nil {
		r.createAsOwner = errors.Is(err, fs.ErrPermission) // Root is squashed, and may yet write further down.
		return nil
	}
	if path, tolerated := r.problems.example(metadata); tolerated && found == (faults{}) {
		return notEmpty(path, whyDiffers) // The volume did not impose that difference.
	}
	if r.createAsOwner, r.createWithMode = found[owners] != nil, found[modes] != nil; !r.createAsOwner && !r.createWithMode {
		return nil
	}
	anyOwnerKept := false
	for _, sample := range r.samples(ctx) {
		found, lost, err := r.tryOut(name, sample)
		if anyOwnerKept = anyOwnerKept || err != nil || found[owners] == nil; lost != nil && !r.Tolerance.AcceptAll {
			return fmt.Errorf("%w, so nothing was written: %q: %w", ErrImposed, shown(sample.Path), withWayOut(lost))
		}
	}
	r.createAsOwner = r.createAsOwner && anyOwnerKept
	return nil
}

// samples returns a file or directory for each of the snapshot's first combinations of owner, mode and ACL.
func (r *restore) samples(ctx context.Context) (samples []*sidecar.Record) {
	const maxSamples = 64
	type class struct {
		kind           sidecar.Type
		uid, gid, mode uint32
		acl            string
	}
	seen := map[class]bool{}
	// What this does not reach, in a damaged snapshot too, is judged when it has been written.
	_ = r.each(ctx, r.sel, func(record *sidecar.Record) error {
		own := class{record.Type, record.UID, record.GID, record.Mode, aclOf(record)}
		if seen[own] || record.Path == "" || !r.sel.holds(record.Path) || record.Type != sidecar.Regular && record.Type != sidecar.Directory {
			return nil
		}
		sample := *record
		sample.Xattrs = slices.DeleteFunc(slices.Clone(record.Xattrs), func(x sidecar.Xattr) bool { return x.Name != accessACL })
		if seen[own], samples = true, append(samples, &sample); len(samples) == maxSamples {
			return errStopped
		}
		return nil
	})
	return samples
}

// tryOut makes an empty likeness of a record in the root, and removes it again. lost is the access that it did not give.
func (r *restore) tryOut(name string, record *sidecar.Record) (found faults, lost, err error) {
	var f fsat.File
	if root := r.creatorIn(r.root, record); record.Type == sidecar.Regular {
		f, err = root.Create(name, r.initialMode(record))
	} else if err = root.Mkdir(name, r.initialMode(record)); err == nil {
		var dir fsat.Dir
		dir, err = r.root.OpenDir(name)
		f = dir.File
	}
	defer r.removeProbe(name)
	if err != nil {
		return found, nil, err
	}
	defer f.Release()
	if found = r.setMetadata(f, record, false); found.mayChangeAccess() && r.Tolerance != nil {
		lost = r.Tolerance.checkAccess(f, record)
	}
	return found, lost, nil
}

func (r *restore) removeProbe(name string) {
	if r.root.Unlink(name) != nil {
		_ = r.root.Rmdir(name) // There may be none.
	}
}
