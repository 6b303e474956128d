package filetree

import (
	"cmp"
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// A walk misses what is moved from a directory that it has yet to reach into one that it has left. So the last
// pass over a tree that is not still is followed by rescans of the directories that changed since they were listed.
//
// If something was moved during the first pass, another is taken. Otherwise, and after any
// later pass, the rescans read just what the pass lacks.
// A tree that never stops moving thus has each file at least once.
const (
	// A move can evade a rescan as it does a walk, so rescans are repeated while that is quick or useful.
	minRescans, maxRescans = 2, 16
	quickRescans           = time.Second
)

var (
	errKeptMoving = errors.New("kept moving while the volume was read, and is not in the backup")
	errPassAgain  = errors.New("the tree changed during the pass")
)

// listedDir is a directory as a pass found it.
type listedDir struct {
	name    string
	changed fsat.Time
	// settled says that any later change gives it another ctime.
	settled bool
	subdirs []*listedDir
}

// visited is what one pass found.
type visited struct {
	// dirs belongs to the walker, and has each directory under both parts of its entryKey.
	dirs map[uint64]*listedDir
	// entries and stamps belong to the collector.
	entries []entryKey
	stamps  stamps
}

func newVisited() *visited {
	return &visited{dirs: map[uint64]*listedDir{}, stamps: stamps{unsure: map[stamp]repository.ObjectID{}}}
}

// entryKey holds hashes, since there is one for each file.
type entryKey struct{ inode, path uint64 }

var pathSeed = maphash.MakeSeed()

func keyOf(path string, stat fsat.Stat) entryKey {
	return entryKey{inode: stat.Inode ^ stat.Device*0x9e3779b97f4a7c15, path: maphash.String(pathSeed, path)}
}

func byInode(a, b entryKey) int { return cmp.Compare(a.inode, b.inode) }

// rescan compares a tree with what a pass visited. It skips what it cannot list, which the pass has reported.
type rescan struct {
	reader
	firstPass bool
	// added holds, by path, what the pass lacks, and addedAt has those paths by inode.
	added   map[string]*item
	addedAt map[uint64]string
	// evasions counts how often an inode was found missing and could not be added.
	evasions map[uint64]int
	round    rescanRound
}

// rescanRound is what one rescan found.
type rescanRound struct {
	changed bool
	// addedPaths holds path hashes.
	addedPaths map[uint64]bool
	// renamed has the new paths of inodes that the backup holds under another. missing has those of inodes that it lacks.
	renamed, missing map[uint64]string
}

// readMissed returns, by path, what a pass lacks. After the first pass it may return errPassAgain.
func (b *backup) readMissed(ctx context.Context, root fsat.Dir, firstPass bool) (map[string]*item, error) {
	slices.SortFunc(b.visited.entries, byInode)
	for i := 1; firstPass && i < len(b.visited.entries); i++ {
		if b.visited.entries[i].inode == b.visited.entries[i-1].inode {
			return nil, errPassAgain // it was moved ahead of the walk, and stored twice
		}
	}
	s := &rescan{reader: reader{backup: b}, firstPass: firstPass, added: map[string]*item{}, addedAt: map[uint64]string{}, evasions: map[uint64]int{}}
	began := time.Now()
	for count := 1; count <= maxRescans; count++ {
		addedBefore := len(s.round.addedPaths)
		s.round = rescanRound{addedPaths: map[uint64]bool{}, renamed: map[uint64]string{}, missing: map[uint64]string{}}
		if err := s.directory(ctx, root, nil, "", false); err != nil {
			return nil, err
		}
		s.forgetReplaced()
		converging := len(s.round.addedPaths) > 0 && len(s.round.addedPaths) < addedBefore
		if len(s.round.missing) == 0 && (!s.round.changed || count >= minRescans && !converging && time.Since(began) > quickRescans) {
			break
		}
	}
	for inode, path := range s.round.missing {
		if s.evasions[inode] > 1 { // one that vanished once was probably deleted
			b.problems.lose(path, errKeptMoving)
		}
	}
	return s.added, nil
}

// forgetReplaced drops the entries whose paths this round gave to other inodes, so that the next finds them if they were renamed.
func (s *rescan) forgetReplaced() {
	if len(s.round.addedPaths) == 0 {
		return
	}
	s.visited.entries = slices.DeleteFunc(s.visited.entries, func(key entryKey) bool {
		if path, renamed := s.round.renamed[key.inode]; renamed && s.round.addedPaths[key.path] {
			s.markMissing(key.inode, path)
		}
		return s.round.addedPaths[key.path]
	})
}

func (s *rescan) markMissing(inode uint64, path string) {
	s.round.missing[inode] = path
	s.evasions[inode]++
}

// directory rescans the directory at path. above holds those that lead to it, and missed says that the backup lacks it.
func (s *rescan) directory(ctx context.Context, parent fsat.Dir, above []*item, path string, missed bool) error {
	it := &item{record: sidecar.Record{Path: path}}
	name := cmp.Or(it.record.Name(), ".")
	stat, err := parent.At(name).Stat()
	if err != nil || ctx.Err() != nil || len(above) == sidecar.MaxDepth {
		return ctx.Err()
	}
	key := keyOf(path, stat)
	listed := s.visited.dirs[key.inode]
	if atPath := s.visited.dirs[key.path]; listed == nil && atPath != nil && atPath.changed == stat.ChangeTime {
		listed = atPath // the file system's inode numbers are not stable
	}
	same := listed != nil && listed.changed == stat.ChangeTime
	if same && listed.settled && len(listed.subdirs) == 0 && !missed {
		return nil
	}
	if it.dir, err = parent.OpenDir(name); err != nil {
		if missed && vanished(err) {
			s.markMissing(key.inode, path)
		} else if missed {
			s.problems.lose(path, err)
		}
		return nil
	}
	defer it.dir.Release()
	it.stat, it.record = stat, recordOf(path, stat)
	if above = append(above, it); missed {
		s.addDirectories(above)
	}
	if same && listed.settled {
		for _, sub := range listed.subdirs {
			if err := s.directory(ctx, it.dir, above, sidecar.Join(path, sub.name), false); err != nil {
				return err
			}
		}
		return nil
	}
	s.round.changed = s.round.changed || !same
	names, err := it.dir.Names()
	if err != nil && missed && !vanished(err) {
		s.problems.lose(path, err)
	}
	for _, name := range names {
		if err := s.entry(ctx, above, sidecar.Join(path, name), listed); err != nil {
			return err
		}
	}
	return nil
}

// entry rescans a name in the last directory of above. in is nil if the pass did not list that directory.
func (s *rescan) entry(ctx context.Context, above []*item, path string, in *listedDir) error {
	it := &item{dir: above[len(above)-1].dir, record: sidecar.Record{Path: path}}
	entry := it.dir.At(it.record.Name())
	var err error
	if it.stat, err = entry.Stat(); err != nil || s.exclusions.covers(it.dir, path) {
		return ctx.Err()
	}
	missed := s.lacks(path, it.stat, in)
	if missed {
		born, known := entry.BirthTime()
		if !known {
			born = it.stat.ModTime.Time() // the latest that it can be
		}
		if s.firstPass && (born.Before(s.start) || s.vanished.Load()) {
			return errPassAgain
		}
		// Without a birth time, a new file looks like an old one that was written and then moved. Both are read.
		missed = !known || born.Before(s.start)
	}
	switch {
	case typeOf(it.stat) == sidecar.Directory:
		return s.directory(ctx, it.dir, above, path, missed)
	case !missed:
		return nil
	}
	it.record = recordOf(path, it.stat)
	inode := keyOf(path, it.stat).inode
	err = readEntry(ctx, &s.reader, it)
	s.pending.forget(it)
	switch {
	case err == nil:
		s.meter.total.Add(it.record.Size)
		s.addDirectories(above)
		s.add(it)
	case !errors.As(err, &sourceError{}):
		return err
	case vanished(err):
		s.markMissing(inode, path)
	default:
		s.miss(it, err)
		s.addDirectories(above)
		s.add(it)
	}
	return nil
}

// lacks reports whether neither the pass nor a rescan has stored an entry.
func (s *rescan) lacks(path string, stat fsat.Stat, in *listedDir) bool {
	key := keyOf(path, stat)
	if earlier := s.added[path]; earlier != nil && inodeOf(earlier.stat) == inodeOf(stat) {
		return false
	}
	// Each name of a hard link counts in a directory that was missed whole.
	if in == nil && stat.Links > 1 && typeOf(stat) != sidecar.Directory {
		return true
	}
	if _, added := s.addedAt[key.inode]; added {
		s.round.renamed[key.inode] = path
		return false
	}
	if i, found := slices.BinarySearchFunc(s.visited.entries, key, byInode); found {
		if s.visited.entries[i].path != key.path {
			s.round.renamed[key.inode] = path
		}
		return false
	}
	// A move gives an entry a new ctime. One without was there all along, on a file system whose inode numbers change.
	return in == nil || !stat.ChangeTime.Time().Before(in.changed.Time())
}

// addDirectories adds those of a path's directories that the backup does not have under their present names.
func (s *rescan) addDirectories(dirs []*item) {
	for _, dir := range dirs[1:] {
		path := dir.record.Path
		earlier := s.added[path]
		if earlier == nil && s.visited.dirs[keyOf(path, dir.stat).path] != nil || earlier != nil && inodeOf(earlier.stat) == inodeOf(dir.stat) {
			continue
		}
		s.addXattrs(&dir.record, dir.dir)
		s.add(dir)
	}
}

func (s *rescan) add(it *item) {
	path := it.record.Path
	if earlier := s.added[path]; earlier != nil {
		inode := keyOf(path, earlier.stat).inode
		delete(s.addedAt, inode)
		if now, renamed := s.round.renamed[inode]; renamed {
			s.markMissing(inode, now)
		}
	}
	key := keyOf(path, it.stat)
	s.added[path], s.addedAt[key.inode], s.round.addedPaths[key.path] = it, path, true
}
