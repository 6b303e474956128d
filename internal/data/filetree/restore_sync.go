package filetree

import (
	"errors"
	"syscall"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// fewFiles is how many files, and how many directories, are worth syncing one by one.
const fewFiles = 64

// syncer brings a restore to stable storage. Syncing a whole file system is the quickest way for many
// files, but it also waits for what every other program has written there.
type syncer struct {
	// each syncs every file, and all syncs the file system at the end.
	each, all bool
	// forced means that syncing the file system is not enough.
	forced      bool
	directories int
	// early has the outcome of a sync that began during the restore. It is nil if none has.
	early chan error
}

func newSyncer(root fsat.Dir, files int64) syncer {
	forced := root.NeedsFileSync()
	return syncer{each: forced || files <= fewFiles, all: forced || files > fewFiles, forced: forced}
}

// file is safe for concurrent use, unlike the other methods.
func (s *syncer) file(f fsat.File) error {
	if !s.each {
		return nil
	}
	return f.Sync()
}

func (s *syncer) directory(dir *targetDir) error {
	s.directories++
	s.all = s.all || s.directories > fewFiles
	switch {
	case dir.mountPoint:
		return dir.SyncAll()
	case s.all && !s.forced:
		return nil
	}
	return syncDirectory(dir.Dir)
}

// begin has the disk write what is there so far, while the restore goes on. The kernel would leave it all to the end.
func (s *syncer) begin(root fsat.Dir) error {
	if !s.all || s.each || s.early != nil && len(s.early) == 0 {
		return nil
	}
	if err := s.awaitEarly(); err != nil {
		return err
	}
	early := make(chan error, 1)
	s.early = early
	go func() { early <- root.SyncAll() }()
	return nil
}

// awaitEarly must be called before root is closed. A failed write is reported only once, so its error counts.
func (s *syncer) awaitEarly() (err error) {
	if s.early != nil {
		err, s.early = <-s.early, nil
	}
	return err
}

func (s *syncer) finish(root fsat.Dir) error {
	if !s.all {
		return nil
	}
	return root.SyncAll()
}

// syncDirectory accepts that some file systems, such as SMB, cannot sync directories.
func syncDirectory(dir fsat.Dir) error {
	if err := dir.Sync(); !errors.Is(err, syscall.EINVAL) && !errors.Is(err, errors.ErrUnsupported) {
		return err
	}
	return nil
}
