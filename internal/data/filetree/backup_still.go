package filetree

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Each pass over a live tree is followed by a look at it. If that finds nothing changed since it was read, the pass
// holds the tree as it was at one instant. Otherwise another pass reads what changed, while that promises to help.
const (
	maxPasses = 4
	// A tree is at rest if two looks, restInterval apart, agree within restTimeout.
	restInterval, restTimeout = 100 * time.Millisecond, 500 * time.Millisecond
	// smallChange is what a Delta takes in a moment. More is left to another pass, as long as each halves it.
	smallChange = 256 << 20
)

// Stability is what a backup learned of the tree's writers.
type Stability struct {
	// Consistency is Still, PerFile or Torn, and empty for a source that is not live.
	Consistency v1alpha1.Consistency `json:"consistency,omitempty"`
	// Cause says what makes it Torn.
	Cause string `json:"cause,omitempty"`
	// Database is one whose files the tree holds.
	Database v1alpha1.Database `json:"database,omitempty"`
	// A tree that is Still did not change from Since to Until.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
}

// stamps is what a pass has stored.
type stamps struct {
	// sure has the names that cannot change without getting another stamp.
	sure []stamp
	// unsure has the content of the other files. Only a second reading can show that they stood still.
	unsure map[stamp]repository.ObjectID
	// readBytes is the size of the files that were read.
	readBytes int64
}

func (s *stamps) add(it *item) {
	if it.store != nil {
		s.readBytes += it.record.Size
	}
	if own := stampOf(it.record.Path, it.stat); it.record.Type == sidecar.Regular && it.record.ChangeTime == (sidecar.Time{}) {
		s.unsure[own] = it.object
	} else {
		s.sure = append(s.sure, own)
	}
}

// look is how a tree differs from a pass.
type look struct {
	began time.Time
	// lastChange allows for the writes through a mapping that follow a ctime.
	lastChange time.Time
	sum        stamp
	// changed says that names came, went or got another stamp, and unsure that some files may have changed without one.
	changed, unsure bool
	changedBytes    int64
	// database is the first that has such a file, at path.
	database v1alpha1.Database
	path     string
}

func (l look) still() bool { return !l.changed && !l.unsure }

// look compares the tree with this pass. earlier is the pass before.
func (b *backup) look(ctx context.Context, root fsat.Dir, earlier stamps) (look, error) {
	l, stored := look{began: time.Now()}, &b.visited.stamps
	slices.Sort(stored.sure)
	count := 0
	err := b.exclusions.scanUnordered(ctx, root, func(s *scanned) error {
		if s.excluded {
			return nil
		}
		own := stampOf(s.path, s.stat)
		count, l.sum = count+1, l.sum+own
		if at := s.stat.ChangeTime.Time().Add(writebackDelay); at.After(l.lastChange) {
			l.lastChange = at
		}
		_, sure := slices.BinarySearch(stored.sure, own)
		content, unsure := stored.unsure[own]
		if sure || unsure && earlier.unsure[own] == content {
			return nil
		}
		l.changed, l.unsure = l.changed || !unsure, l.unsure || unsure
		first := l.database == "" || sidecar.Compare(s.path, l.path) < 0
		if s.stat.Format() == syscall.S_IFREG {
			l.changedBytes += min(s.stat.Size, s.stat.Allocated)
			if first && s.database == "" {
				s.database = databaseFile(s.in, s.name)
			}
		}
		if first && s.database != "" {
			l.database, l.path = s.database, s.path
		}
		return nil
	})
	l.changed = l.changed || count != len(stored.sure)+len(stored.unsure)
	return l, err
}

// worthAnotherPass reports whether another pass may find the tree still, or leave much less for a Delta.
func (b *backup) worthAnotherPass(ctx context.Context, root fsat.Dir, l look, first bool) (bool, error) {
	switch large := l.changedBytes > smallChange; {
	case large && l.changedBytes < b.visited.stamps.readBytes/2:
		return true, nil
	case large && !first:
		return false, nil
	case !l.changed:
		return true, nil
	}
	for last, began := l.sum, time.Now(); time.Since(began) < restTimeout; {
		time.Sleep(restInterval)
		sum, err := b.exclusions.sum(ctx, root)
		if err != nil || sum == last {
			return err == nil, err
		}
		last = sum
	}
	return false, nil
}

// conclude judges the last pass by the look that followed it.
func (b *backup) conclude(root fsat.Dir, l look) {
	s := &b.stability
	s.Database = cmp.Or(l.database, s.Database)
	switch torn := b.torn.Load(); {
	case l.still():
		s.Consistency, s.Since, s.Until = v1alpha1.ConsistencyStill, l.began, l.began
		if root.StampedByThisKernel() && l.lastChange.Before(l.began) {
			s.Since = l.lastChange
		}
	case l.database != "":
		s.Consistency, s.Cause = v1alpha1.ConsistencyTorn, fmt.Sprintf("a database changed %q while it was copied", shown(l.path))
	case torn != nil:
		s.Consistency, s.Cause = v1alpha1.ConsistencyTorn, fmt.Sprintf("%q was rewritten while it was read", shown(*torn))
	default:
		s.Consistency = v1alpha1.ConsistencyPerFile
	}
}

// writebackDelay is well above the time for which Linux keeps written data in memory.
const writebackDelay = 2 * time.Minute

// showsWrites reports whether a file that was read at a time has the same content for as long as it has the same stamp.
// A snapshot may hold a file's new ctime and not yet its new data.
func (b *backup) showsWrites(stat fsat.Stat, readAt time.Time) bool {
	if !b.live() {
		readAt = b.CutAt.Add(-writebackDelay)
	}
	return !b.inMemory && settled(stat.ChangeTime, readAt)
}

// settled reports whether any write after readAt must give a file a new ctime.
func settled(changed fsat.Time, readAt time.Time) bool {
	return changed.Time().Add(tickOf(changed)).Before(readAt)
}

// tickOf is how long two writes can share one ctime. File systems take their times from a coarse clock, and some keep only seconds.
func tickOf(changed fsat.Time) time.Duration {
	const coarse = 50 * time.Millisecond
	if changed.Nsec == 0 {
		return coarse + 2*time.Second
	}
	return coarse
}
