package backup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ErrHeld means that a backup was not deleted because it has v1alpha1.HoldAnnotation.
var ErrHeld = errors.New("is on hold")

// ErrBeingRead means that a backup was not deleted because a restore, a drill or an extraction has a lease on it.
var ErrBeingRead = errors.New("is being read")

// KeepsSnapshots reports whether a backup may own CSI snapshots, so that deleting it needs its cluster.
func KeepsSnapshots(b *v1alpha1.Backup) bool {
	return !ptr.Deref(b.Spec.SnapshotMoveData, true) && b.Status.ImportedFrom == "" && b.Status.Volumes[v1alpha1.OutcomeCaptured] > 0
}

// Delete deletes a backup's kept snapshots, unless it is a copy, and then the backup. The warnings name snapshots
// that may remain. After an error the backup is still listed, and can be deleted again.
func Delete(ctx context.Context, env run.Env, record repository.BackupRecord) (warnings []string, err error) {
	if env.Repo.Config().ReadOnly {
		return nil, repository.ErrReadOnly // before the snapshots go from under a backup that stays
	}
	name, uid := record.Backup.Name, string(record.Backup.UID)
	// A hold may be newer than the record that was given.
	stored, err := archive.OpenBackup(ctx, env.Repo, uid)
	damaged := errors.Is(err, repository.ErrCorrupt)
	switch {
	case damaged:
		warnings = []string{"the backup's record is damaged, so any CSI snapshots that it kept are not known, and remain"}
	case err != nil:
		return nil, err
	case catalog.Hold(&stored.Record.Backup) != "":
		return nil, badinput.Errorf("backup %q %w (%s): release it first", name, ErrHeld, catalog.Hold(&stored.Record.Backup))
	}
	switch leased, err := env.Repo.Leased(ctx); {
	case err != nil:
		return nil, err
	case leased(uid):
		return nil, fmt.Errorf("backup %q %w by a restore, a drill or an extraction: try again when that has ended, or 20 minutes after it was killed", name, ErrBeingRead)
	}
	if !damaged && KeepsSnapshots(&stored.Record.Backup) {
		if err := env.Repo.PrepareDeletion(ctx, uid); err != nil {
			return nil, err
		}
		if warnings, err = deleteKept(ctx, env, stored); err != nil {
			return warnings, fmt.Errorf("delete the CSI snapshots of backup %q: %w", name, err)
		}
	}
	if err := env.Repo.DeleteBackup(ctx, uid); err != nil {
		return warnings, err
	}
	return append(warnings, deleteBases(ctx, env, &record.Backup, !damaged && stored.Record.Moved && !stored.Record.Copied)...), nil
}

func deleteKept(ctx context.Context, env run.Env, stored *archive.Backup) (warnings []string, err error) {
	report, err := stored.StoredReport(ctx)
	if errors.Is(err, repository.ErrCorrupt) {
		return []string{"the backup's report is damaged, so its CSI snapshots are not known, and remain: " + err.Error()}, nil
	}
	if err != nil {
		return nil, err
	}
	var kept []v1alpha1.KeptSnapshot
	for _, volume := range report.Volumes {
		if volume.Kept != nil {
			kept = append(kept, *volume.Kept)
		}
	}
	switch original, err := env.Repo.IsOriginal(ctx, string(stored.Record.Backup.UID)); {
	case err != nil, len(kept) == 0:
		return nil, err
	case !original:
		return []string{leftInCopy(stored.Record, kept)}, nil
	case env.Cluster == nil:
		return nil, badinput.Errorf("that needs the cluster that has them: pass %s or set KUBECONFIG", option.Kubeconfig)
	}
	return csisnapshot.DeleteKept(ctx, env.Cluster, kept)
}

// leftInCopy says how to remove the snapshots by hand, since the backup that names them is about to go.
func leftInCopy(record repository.BackupRecord, kept []v1alpha1.KeptSnapshot) string {
	var contents []string
	for _, s := range kept {
		content := "volumesnapshotcontent/" + s.Content
		if s.GroupHandle != "" {
			content = "volumegroupsnapshotcontent/" + s.GroupContent
		}
		if !slices.Contains(contents, content) {
			contents = append(contents, content)
		}
	}
	return fmt.Sprintf("the CSI snapshots of backup %s stay, as this is a copy or may be one: deleting it in %s, or where that has moved, removes them. "+
		"If no other repository has it, set spec.deletionPolicy to Delete on these, and delete them with kubectl: %s",
		record.Backup.Name, cmp.Or(record.Origin, "the original repository"), strings.Join(contents, " "))
}

// Abandon clears up after a run that will not be resumed: it runs the post hooks that are still pending,
// and removes the run's movers, CSI snapshots and unfinished data. A backup that the run did finish is
// left whole. Either of env's Cluster and Repo may be nil.
func Abandon(ctx context.Context, env run.Env, b *v1alpha1.Backup) error {
	var errs []error
	if env.Cluster != nil {
		held := env.NewLease(runOf(b))
		errs = append(errs,
			hook.Settle(ctx, hookConfig(env, b, env.OpenJournal().Logger), held),
			held.Release(),
			mover.Abandon(ctx, env.Cluster.Typed, env.Home(), runOf(b)),
			abandonSnapshots(ctx, env, b))
	}
	if env.Repo != nil {
		errs = append(errs, env.Repo.DiscardRun(ctx, runOf(b)))
	}
	return errors.Join(errs...)
}

// Discard deletes an unfinished backup, with what it left in env's Cluster if that is set. The warnings
// say what may remain there. A run that is seen to be alive is refused.
func Discard(ctx context.Context, env run.Env, run repository.UnfinishedBackup) (warnings []string, err error) {
	b := standIn(run.Name, run.UID)
	if env.Cluster != nil {
		if env.IsAlive(ctx, runOf(b)) {
			return nil, badinput.Errorf("it is still running: interrupt or cancel it first")
		}
		if err := Abandon(ctx, env, b); err != nil {
			warnings = []string{fmt.Sprintf("whatever backup %s left in the cluster is still there: %v", run.Name, err)}
		}
	}
	if err := env.Repo.DiscardRun(ctx, runOf(b)); err != nil {
		return warnings, err
	}
	// If the run was alive after all, it may have written a record for snapshots that are gone.
	record, err := env.Repo.Backup(ctx, run.UID)
	if errors.Is(err, repository.ErrNotFound) {
		return warnings, nil
	}
	if err != nil {
		return warnings, err
	}
	more, err := Delete(ctx, env, record)
	return append(warnings, more...), err
}

func abandonSnapshots(ctx context.Context, env run.Env, b *v1alpha1.Backup) error {
	// Whoever may not list snapshots has taken none.
	if err := csisnapshot.Abandon(ctx, env.Platform(), ownerOf(env, b), isUnrecorded(ctx, env.Repo, b)); !apierrors.IsForbidden(err) {
		return err
	}
	return nil
}

// isUnrecorded is false in any doubt.
func isUnrecorded(ctx context.Context, repo *repository.Repository, b *v1alpha1.Backup) bool {
	// A read-only repository may be a view of the past, from before the record.
	if repo == nil || repo.Config().ReadOnly {
		return false
	}
	if _, err := repo.Backup(ctx, string(b.UID)); !errors.Is(err, repository.ErrNotFound) {
		return false
	}
	// A damaged record is found only by its name.
	namesake, err := repo.Backup(ctx, b.Name)
	return errors.Is(err, repository.ErrNotFound) || err == nil && namesake.Backup.UID != b.UID
}

// standIn has all that it takes to find what a run has left.
func standIn(name, uid string) *v1alpha1.Backup {
	return &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(uid)}}
}

func runOf(b *v1alpha1.Backup) repository.Run {
	return repository.Run{Kind: v1alpha1.BackupKind, UID: string(b.UID), Name: b.Name}
}

func ownerOf(env run.Env, b *v1alpha1.Backup) csisnapshot.Owner {
	labels, annotations := lease.MarkOf(runOf(b))
	return csisnapshot.Owner{Namespace: env.Home(), Labels: labels, Annotations: annotations}
}

func hookConfig(env run.Env, b *v1alpha1.Backup, log *slog.Logger) hook.Config {
	config := hook.Config{
		REST: env.Platform().REST, Namespace: env.Namespace, Image: env.Image, Run: runOf(b), Log: log,
		Deadline: duration(b.Spec.Hooks.Deadline), Mover: b.Spec.Mover,
	}
	if env.Tenant != nil {
		config.Author = env.Cluster
	}
	return config
}
