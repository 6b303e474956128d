package backup

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
)

// Each save is a snapshot, so the pause after one grows by savePauseStep, up to maxSavePause.
const (
	savePauseStep = 200 * time.Millisecond
	maxSavePause  = 30 * time.Second
)

// progressLog tells a later attempt at the run which volumes are stored, and how they fared. A
// snapshot alone does not say whether files were lost, or hooks held. A nil progressLog records nothing.
type progressLog struct {
	*execution
	added  chan struct{}
	stop   context.CancelFunc
	saving sync.WaitGroup

	mu      sync.Mutex
	pending []archive.Finished
}

// openProgressLog takes out of a plan what earlier attempts have finished.
func (r *execution) openProgressLog(ctx context.Context, p *plan) (*progressLog, error) {
	if !r.resumable {
		return nil, nil
	}
	finished, err := archive.LoadProgress(ctx, r.env.Repo, r.id())
	if err != nil {
		return nil, fmt.Errorf("read what an earlier attempt has done: %w", err)
	}
	if hooks, count := p.resume(finished); count > 0 {
		r.report.Hooks = append(r.report.Hooks, hooks...)
		r.journal.Info("resumed", "finishedVolumes", count)
	}
	l := &progressLog{execution: r, added: make(chan struct{}, 1)}
	ctx, l.stop = context.WithCancel(ctx)
	l.saving.Go(func() { l.keepSaving(ctx) })
	return l, nil
}

// discardProgress keeps this and later attempts from mixing volumes from before a restore with volumes from after it.
// An entry without volumes voids those before it.
func (r *execution) discardProgress(ctx context.Context) error {
	if !r.resumable || r.archive == nil {
		return nil
	}
	r.progressDiscarded = true
	if err := archive.SaveProgress(ctx, r.env.Repo, r.env.ClusterName, r.id(), []archive.Finished{{}}); err != nil {
		return fmt.Errorf("discard what was captured before a restore in place: %w", err)
	}
	return nil
}

// resume gives volumes their earlier results, and returns how many, with the hooks that ran around them.
// What was captured at one moment is reused only whole.
func (p *plan) resume(finished []archive.Finished) (hooks []v1alpha1.HookResult, count int) {
	type place struct {
		entry *archive.Finished
		archive.FinishedVolume
	}
	latest := map[string]place{}
	for i := range finished {
		if len(finished[i].Volumes) == 0 {
			clear(latest)
		}
		for _, v := range finished[i].Volumes {
			latest[v.Result.String()] = place{&finished[i], v}
		}
	}
	reported := map[*archive.Finished]bool{}
	reuse := func(together []*volume, hooked bool) bool {
		entry := latest[together[0].result.String()].entry
		if entry == nil || (hooked && len(entry.Hooks) == 0) || slices.ContainsFunc(together, func(v *volume) bool {
			earlier := latest[v.result.String()]
			return earlier.entry != entry || earlier.UID != v.uid()
		}) {
			return false
		}
		for _, v := range together {
			v.result, v.resumed = latest[v.result.String()].Result, true
		}
		if count += len(together); !reported[entry] {
			reported[entry], hooks = true, append(hooks, entry.Hooks...)
		}
		return true
	}
	for _, g := range p.groups {
		if len(g.hooks) == 0 {
			for _, s := range g.consistencyGroups {
				if reuse(s.volumes, false) {
					continue
				}
				for _, v := range s.volumes {
					if earlier := latest[v.result.String()]; earlier.entry != nil && earlier.UID == v.uid() && v.plannedSnapshot == nil {
						v.resumeFirstCopy(earlier.Result)
					}
				}
			}
		} else if len(g.volumes) > 0 && reuse(g.volumes, true) {
			g.hooks = nil
		}
		g.volumes = slices.DeleteFunc(g.volumes, func(v *volume) bool { return v.resumed })
		g.consistencyGroups = slices.DeleteFunc(g.consistencyGroups, func(s *consistencyGroup) bool { return s.volumes[0].resumed })
	}
	return hooks, count
}

// resumeFirstCopy takes over a copy that was finished before the rest of its consistency group.
// Nothing says how long the volume stayed so, which leaves it to a last round.
func (v *volume) resumeFirstCopy(earlier v1alpha1.VolumeResult) {
	if earlier.Consistency == "" && earlier.Method == v1alpha1.VolumeMethodLiveCopy {
		v.result, v.plannedWarnings = earlier, len(earlier.Warnings)
		v.found = filetree.Stability{Consistency: v1alpha1.ConsistencyStill, Since: time.Now()}
	}
}

// add records volumes that were captured together, if all of them are in the repository.
func (l *progressLog) add(volumes []*volume, hooks []v1alpha1.HookResult) {
	if l == nil || len(volumes) == 0 {
		return
	}
	entry := archive.Finished{Hooks: hooks}
	for _, v := range volumes {
		if v.result.Snapshot == "" {
			return
		}
		entry.Volumes = append(entry.Volumes, archive.FinishedVolume{UID: v.uid(), Result: v.result})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = append(l.pending, entry)
	select {
	case l.added <- struct{}{}:
	default:
	}
}

func (l *progressLog) keepSaving(ctx context.Context) {
	for pause := time.Duration(0); kube.Sleep(ctx, pause) == nil; pause = min(pause+savePauseStep, maxSavePause) {
		select {
		case <-l.added:
			l.save(ctx)
		case <-ctx.Done():
		}
	}
}

// save only logs a failure, which costs at worst a second copy.
func (l *progressLog) save(ctx context.Context) {
	l.mu.Lock()
	batch := slices.Clone(l.pending)
	l.mu.Unlock()
	if len(batch) == 0 {
		return
	}
	ctx, cancel := run.CleanupContext(ctx)
	defer cancel()
	if err := archive.SaveProgress(ctx, l.env.Repo, l.env.ClusterName, l.id(), batch); err != nil {
		l.journal.Warn("cannot record which volumes are finished", "cause", err.Error())
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pending = l.pending[len(batch):]
}

func (l *progressLog) close(ctx context.Context) {
	if l != nil {
		l.stop()
		l.saving.Wait()
		l.save(ctx)
	}
}
