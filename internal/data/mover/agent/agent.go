package agent

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/freezer"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// An open repository waits out an outage by itself. These are for one that is not open yet.
const (
	outageTimeout = 5 * time.Minute
	outagePause   = 2 * time.Second
)

// Main runs one subcommand and returns its exit status.
func Main(ctx context.Context, args []string) int {
	ctx, stop := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer stop()
	var command string
	if len(args) == 1 {
		command = args[0]
	}
	var err error
	switch command {
	case CommandRun:
		err = run(ctx, newReporter(os.Stdout))
	case CommandGuard:
		err = freezer.Guard(ctx, PauseDir)
	case CommandCheck:
		err = freezer.Check(PauseDir)
	case CommandThaw:
		err = freezer.End(PauseDir)
	case CommandRelay, CommandControl:
		err = bridge(ctx, command, os.Stdin, os.Stdout)
	case CommandSample:
		err = sample(ctx, VolumePath, os.Stdout)
	case CommandHold:
		hold(ctx, filepath.Join(HeartbeatDir, HeartbeatFile), HolderExpiry)
	default:
		fmt.Fprintln(os.Stderr, "cofferdam mover is run by Cofferdam inside its own pods; for a local directory, see `cofferdam files`")
		return 2
	}
	switch {
	case err == nil:
		return 0
	case ctx.Err() != nil:
		return StoppedStatus
	case command != CommandRun: // a run's error is in its last event
		fmt.Fprintln(os.Stderr, err)
	}
	return 1
}

func run(ctx context.Context, out *reporter) error {
	pulsing, stop := context.WithCancel(ctx)
	defer stop()
	go pulse(pulsing, out)
	task, err := readTask(filepath.Join(TaskDir, TaskFile))
	var finished Event
	if err == nil {
		finished, err = task.do(ctx, out)
	}
	if err != nil && ctx.Err() != nil {
		// Only the pod's status knows who sent the signal, and why.
		return err
	}
	finished.Type, finished.Failure = Finished, newFailure(err)
	out.send(finished)
	return err
}

func readTask(path string) (Task, error) {
	file, err := os.Open(path)
	if err != nil {
		return Task{}, fmt.Errorf("read the mover's task: %w", err)
	}
	defer func() { _ = file.Close() }()
	decoder := json.NewDecoder(file)
	decoder.DisallowUnknownFields()
	var task Task
	if err := decoder.Decode(&task); err != nil {
		return Task{}, fmt.Errorf("the mover cannot read its task (%w): use an %s made from this version of cofferdam", err, option.Image)
	}
	return task, nil
}

func (t Task) do(ctx context.Context, out *reporter) (Event, error) {
	if t.Operation == Look {
		empty, err := isEmpty(VolumePath)
		return Event{Empty: empty, Storage: t.describeStorage()}, err
	}
	if t.Operation == LastRound && t.Round.NoPause == "" {
		var err error
		if t.freezer, err = freezer.Start(PauseDir); err != nil {
			return Event{}, err
		}
		defer func() { _ = t.freezer.Close() }()
	}
	if t.Operation == LastRound && t.Repository == nil { // it has only snapshots to see to
		round, err := t.lastRound(ctx, nil, out)
		return Event{Round: round}, err
	}
	if t.Repository == nil {
		return Event{}, errors.New("the mover's task names no repository")
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	var finished Event
	repo, err := t.open(ctx, out, cancel)
	if err == nil {
		out.send(Event{Type: Opened})
		progress := func(done, total int64) { out.progress(Event{Done: done, Total: total, Cache: repo.CacheUse()}) }
		switch {
		case t.Operation == LastRound:
			finished.Round, err = t.lastRound(ctx, repo, out)
		case t.Batch != nil:
			finished.Batch, err = t.backUpBatch(ctx, repo, progress)
		case t.Operation == Backup:
			finished.Result, err = t.backUp(ctx, repo, VolumePath, progress)
		default:
			finished.Result, err = t.transfer(ctx, repo, progress)
		}
		finished.Cache = repo.CacheUse()
		err = errors.Join(err, repo.Close(ctx))
	}
	if err != nil && ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	return finished, err
}

func (t Task) open(ctx context.Context, out *reporter, relayEnded context.CancelCauseFunc) (*repository.Repository, error) {
	config := *t.Repository
	if t.Relayed {
		relay, err := awaitStream(ctx, CommandRelay, out, relayEnded)
		if err != nil {
			return nil, err
		}
		config.Relay = relay
	} else {
		out.send(Event{Type: Started})
	}
	for began := time.Now(); ; {
		repo, err := repository.Open(ctx, config)
		if err == nil {
			return repo, nil
		}
		if !t.Patient || !mayPass(err) || time.Since(began) > outageTimeout {
			return nil, fmt.Errorf("%w: %w", ErrCannotOpen, err)
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(outagePause):
		}
	}
}

// mayPass reports whether a failure to open the repository could be that of an outage.
func mayPass(err error) bool {
	return !slices.ContainsFunc([]error{
		repository.ErrRefused, repository.ErrNoBucket, repository.ErrNotInitialized, repository.ErrWrongKey, repository.ErrCorrupt,
	}, func(lasting error) bool { return errors.Is(err, lasting) })
}

func (t Task) backUp(ctx context.Context, repo *repository.Repository, path string, progress filetree.Progress) (filetree.Result, error) {
	unchanged, err := t.checkVolume(path)
	if err != nil {
		return filetree.Result{}, err
	}
	options := filetree.BackupOptions{Source: t.Source, Run: t.Run, Exclude: t.Exclude, Earlier: t.Earlier, CutAt: t.CutAt, Progress: progress, BeforeSave: unchanged}
	if t.Block {
		return filetree.BackupDevice(ctx, repo, path, options, t.Tracking.open())
	}
	return filetree.Backup(ctx, repo, path, options)
}

func (t Task) transfer(ctx context.Context, repo *repository.Repository, progress filetree.Progress) (filetree.Result, error) {
	if t.Operation == Probe {
		return filetree.Result{}, nil
	}
	unchanged, err := t.checkVolume(VolumePath)
	if err != nil {
		return filetree.Result{}, err
	}
	switch t.Operation {
	case Compare:
		result, err := filetree.Compare(ctx, repo, t.Snapshot, VolumePath, progress, t.Tolerance)
		return result, cmp.Or(unchanged(), err)
	case Restore, Preview:
		if t.RequireBlank {
			if err := t.checkBlank(ctx); err != nil {
				return filetree.Result{}, err
			}
			progress(0, 0) // says so, even if the restore fails at once
		}
		if err := t.checkOmitted(); err != nil || len(t.Omitted) > 0 && len(t.Paths) == 0 {
			return filetree.Result{Block: t.Block}, err
		}
		options := filetree.RestoreOptions{Overwrite: t.Overwrite, Tolerance: t.Tolerance, Renumber: t.Renumber, Progress: progress}
		for _, path := range t.Paths {
			options.Paths = append(options.Paths, string(path))
		}
		restore := filetree.Restore
		if t.Operation == Preview {
			restore = filetree.Preview
		}
		result, err := restore(ctx, repo, t.Snapshot, VolumePath, options)
		if err != nil {
			return result, err
		}
		return result, unchanged()
	default:
		return filetree.Result{}, fmt.Errorf("unknown operation %q: use an %s made from this version of cofferdam", t.Operation, option.Image)
	}
}

// checkOmitted keeps a dump from being loaded over a database that the disk held already.
func (t Task) checkOmitted() error {
	for _, name := range t.Omitted {
		if err := filetree.CheckVacant(VolumePath, filepath.Clean(name)); err != nil && !t.Block {
			return err
		}
	}
	return nil
}

func (t Task) checkBlank(ctx context.Context) error {
	if !t.Block {
		return filetree.CheckVacant(VolumePath, "")
	}
	device, err := os.Open(VolumePath)
	if err != nil {
		return err
	}
	defer func() { _ = device.Close() }()
	block, zeros := make([]byte, 1<<20), make([]byte, 1<<20)
	for ctx.Err() == nil {
		n, err := device.Read(block)
		switch {
		case !bytes.Equal(block[:n], zeros[:n]):
			return fmt.Errorf("%w: the block device existed before its claim, and holds data", filetree.ErrNotEmpty)
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		}
	}
	return ctx.Err()
}

func isEmpty(path string) (bool, error) {
	dir, err := os.Open(path)
	if err != nil {
		return false, err
	}
	defer func() { _ = dir.Close() }()
	if _, err = dir.Readdirnames(1); errors.Is(err, io.EOF) {
		return true, nil
	}
	return false, err
}
