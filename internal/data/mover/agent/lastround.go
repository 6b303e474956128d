package agent

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/freezer"
	"cofferdam.dev/cofferdam/internal/data/lastround"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// RoundTask is the order for a LastRound.
type RoundTask struct {
	// Volumes are mounted at RoundPath.
	Volumes []RoundVolume `json:"volumes,omitempty"`
	// Cuts says that snapshots belong to the same instant. The mover asks for them through CommandControl: it writes
	// a line, and is answered with one that is empty or says what failed. Unwatched says that some are not in Volumes.
	Cuts      bool `json:"cuts,omitempty"`
	Unwatched bool `json:"unwatched,omitempty"`
	// Containers are the runtime's IDs of those to pause.
	Containers []string      `json:"containers"`
	MaxPause   time.Duration `json:"maxPause"`
	// NoPause, if set, is why the mover has no guard and no cgroups.
	NoPause string `json:"noPause,omitempty"`
}

// RoundVolume is a volume that has been copied as Base, or else one of which a snapshot is cut.
type RoundVolume struct {
	PodUID  string                `json:"podUID,omitempty"`
	Base    repository.SnapshotID `json:"base,omitempty"`
	Source  repository.Source     `json:"source,omitzero"`
	Exclude []string              `json:"exclude,omitempty"`
	Earlier repository.SnapshotID `json:"earlier,omitempty"`
}

// RoundResult has a Result for each volume. That has a new snapshot if the volume has a Base and the round reached its goal.
type RoundResult struct {
	lastround.Outcome
	Results []filetree.Result `json:"results,omitempty"`
}

// RoundPath is where the mover of a LastRound or a Batch has a volume.
func RoundPath(i int) string { return path.Join("/volumes", strconv.Itoa(i)) }

// roundTree is an open RoundVolume. delta is nil if it is only watched.
type roundTree struct {
	delta *filetree.Delta
	tree  interface {
		lastround.Tree
		Database() v1alpha1.Database
		Close()
	}
}

func (t Task) lastRound(ctx context.Context, repo *repository.Repository, out *reporter) (result RoundResult, err error) {
	scratch, err := filetree.OpenScratch(ScratchDir)
	if err != nil {
		return result, err
	}
	defer scratch.Close()
	round := lastround.Round{Unwatched: t.Round.Unwatched, MaxPause: t.Round.MaxPause, Pause: t.pause}
	var trees []roundTree
	for i, volume := range t.Round.Volumes {
		opened, err := t.openTree(ctx, repo, scratch, RoundPath(i), volume)
		if err != nil {
			return result, err
		}
		defer opened.tree.Close()
		if trees = append(trees, opened); opened.delta != nil {
			round.Copied = append(round.Copied, opened.tree)
		} else {
			round.Watched = append(round.Watched, opened.tree)
		}
	}
	if t.Round.Cuts {
		var cancel context.CancelCauseFunc
		ctx, cancel = context.WithCancelCause(ctx)
		defer cancel(nil)
		control, err := awaitStream(ctx, CommandControl, out, cancel)
		if err != nil {
			return result, err
		}
		defer func() { _ = control.Close() }()
		round.Cut = cutThrough(control)
	}
	result.Outcome = round.Take(ctx)
	for _, opened := range trees {
		var stored filetree.Result
		if opened.delta != nil && result.Consistency != "" {
			if stored, err = opened.delta.Store(ctx); err != nil {
				return result, err
			}
		}
		stored.Stability.Database = opened.tree.Database()
		result.Results = append(result.Results, stored)
	}
	return result, context.Cause(ctx)
}

func (t Task) openTree(ctx context.Context, repo *repository.Repository, scratch *filetree.Scratch, path string, volume RoundVolume) (roundTree, error) {
	unchanged, err := Task{PodUID: volume.PodUID}.checkVolume(path)
	if err != nil {
		return roundTree{}, err
	}
	if volume.Base == "" {
		watch, err := filetree.OpenWatch(path)
		return roundTree{tree: watch}, err
	}
	delta, err := filetree.OpenDelta(ctx, repo, path, volume.Base, scratch, filetree.BackupOptions{
		Source: volume.Source, Run: t.Run, Exclude: volume.Exclude, Earlier: volume.Earlier, BeforeSave: unchanged,
	})
	return roundTree{delta, delta}, err
}

func (t Task) pause(ctx context.Context, work func(context.Context) error) (time.Duration, error) {
	if t.Round.NoPause != "" {
		return 0, errors.New(t.Round.NoPause)
	}
	if len(t.Round.Containers) == 0 {
		return 0, errors.New("no container that can write to it runs")
	}
	cgroups, err := freezer.Find(CgroupDir, t.Round.Containers)
	if err != nil {
		return 0, err
	}
	return t.freezer.Pause(ctx, cgroups, t.Round.MaxPause, work)
}

// cutThrough waits for each answer even after a pause has overrun, so that the next answer is to the next request.
func cutThrough(control io.ReadWriteCloser) func(context.Context) error {
	answers := bufio.NewScanner(control)
	return func(ctx context.Context) error {
		defer context.AfterFunc(ctx, func() {
			if !errors.Is(context.Cause(ctx), freezer.ErrOverran) {
				_ = control.Close()
			}
		})()
		if _, err := fmt.Fprintln(control, "cut"); err != nil || !answers.Scan() {
			return ErrRelayEnded
		}
		if failure := answers.Text(); failure != "" {
			return errors.New(failure)
		}
		return nil
	}
}
