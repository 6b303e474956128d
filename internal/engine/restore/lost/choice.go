package lost

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// ChooseBackup names the backup, if the user did not: that of an unfinished replacement,
// since a later one may hold the half-filled claim, or else the newest that has every volume whole.
func ChooseBackup(ctx context.Context, env run.Env, spec *v1alpha1.RestoreSpec) error {
	if spec.BackupName+spec.ScheduleName != "" {
		return nil
	}
	for _, name := range spec.InPlace.Volumes {
		namespace, claim, _ := strings.Cut(name, "/")
		var err error
		if spec.BackupName, err = backupInProgress(ctx, env.Cluster.Typed, namespace, claim); err != nil || spec.BackupName != "" {
			return err
		}
	}
	records, err := env.Repo.Backups(ctx)
	if err != nil {
		return err
	}
	backups := repository.BackupsOf(records)
	// A record that cannot be read has no start. It may be the newest unless the one that is chosen ended later.
	unreadable := len(records) - 1
	for unreadable >= 0 && records[unreadable].Err == nil {
		unreadable--
	}
	for _, b := range catalog.Candidates(backups, time.Now(), func(b *v1alpha1.Backup) bool {
		return b.Status.ClusterName == env.ClusterName && b.Status.Volumes[v1alpha1.OutcomeCaptured] > 0
	}) {
		if slices.Index(backups, b) < unreadable {
			break
		}
		if has, err := hasVolumes(ctx, env.Repo, b, spec.InPlace.Volumes); has || err != nil {
			spec.BackupName = b.Name
			return err
		}
	}
	if unreadable >= 0 {
		return fmt.Errorf("backup %q, which may be the one to restore, cannot be read; choose one with %s: %w", backups[unreadable].Name, option.FromBackup, records[unreadable].Err)
	}
	return badinput.Errorf("no backup of cluster %q has a copy of all the data of %s: name a backup with %s",
		env.ClusterName, badinput.Enumerate(spec.InPlace.Volumes), option.FromBackup)
}

// backupInProgress returns the backup from which a claim is being replaced, or "". A record
// does not count if it is from before the claim was deleted, or from an earlier loss.
func backupInProgress(ctx context.Context, client kubernetes.Interface, namespace, claim string) (string, error) {
	begun, err := readReplacement(ctx, client, namespace, claim)
	if begun == nil {
		return "", err
	}
	live, err := client.CoreV1().PersistentVolumeClaims(namespace).Get(ctx, claim, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && (live.DeletionTimestamp != nil || volumes.Unfilled(live)) {
		return begun.Backup, nil
	}
	if err != nil {
		return "", err
	}
	if _, _, gone, err := lostDisk(ctx, client, live); gone || err != nil {
		return "", err
	}
	return begun.Backup, nil
}

func hasVolumes(ctx context.Context, repo *repository.Repository, b *v1alpha1.Backup, names []string) (bool, error) {
	backup, err := archive.OpenBackup(ctx, repo, string(b.UID))
	if err != nil {
		return false, err
	}
	report, err := backup.Report(ctx, false)
	if err != nil {
		return false, fmt.Errorf("read backup %q (choose another with %s): %w", b.Name, option.FromBackup, err)
	}
	whole := map[string]bool{}
	for _, volume := range report.Volumes {
		whole[volume.String()] = volume.Snapshot != "" && volume.Outcome == v1alpha1.OutcomeCaptured
	}
	return !slices.ContainsFunc(names, func(name string) bool { return !whole[name] }), nil
}
