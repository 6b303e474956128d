package operator

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
)

// whyNotRestored catches applications that are there without the data of backup b, as when a GitOps tool has made them
// anew, and the backups that were made of them meanwhile.
func (r readiness) whyNotRestored(ctx context.Context, from *shelf, schedule *v1alpha1.Schedule, b *v1alpha1.Backup) (string, error) {
	check := dataCheck{readiness: r, backup: b, began: schedule.CreationTimestamp.Time}
	last := slices.IndexFunc(r.restores, check.isOfBackup)
	if last >= 0 && r.restores[last].Status.Phase != v1alpha1.PhaseCompleted {
		return fmt.Sprintf("restore %s is %s", r.restores[last].Name, service.PhaseOf(r.restores[last].Status.RunStatus)), nil
	}
	back, unfilled, err := check.claims(ctx, from)
	if err != nil {
		return "", err
	}
	if len(unfilled) > 0 {
		return fmt.Sprintf("no restore has filled %s; a claim that exists needs %s", badinput.Enumerate(unfilled), option.InPlace), nil
	}
	back = later(back, check.firstEnd(check.began, check.isOfBackup))
	var early []string
	for _, own := range catalog.BySchedule(from.backups)[catalog.Label(schedule.Name)] {
		if at := catalog.Started(own); from.cluster().Made(own) && catalog.IsUsable(own) && at.After(catalog.Started(b)) && at.Before(back) {
			early = append(early, own.Name)
		}
	}
	if len(early) > 0 {
		return fmt.Sprintf("what it backed up before the restore would be kept in place of %s: run `cofferdam backup delete %s`", b.Name, strings.Join(early, " ")), nil
	}
	return "", nil
}

func later(a, b time.Time) time.Time { return slices.MaxFunc([]time.Time{a, b}, time.Time.Compare) }

// dataCheck tells whether the volume data of one backup is back.
type dataCheck struct {
	readiness

	backup *v1alpha1.Backup
	// began is when the recovery did. The repository also lists the lost cluster's restores, which are older.
	began time.Time
}

func (c dataCheck) isOfBackup(r *v1alpha1.Restore) bool {
	return cmp.Or(r.Status.BackupName, r.Spec.BackupName) == c.backup.Name && !cmp.Or(r.Status.StartTimestamp, &r.CreationTimestamp).Time.Before(catalog.Started(c.backup))
}

// isWhole reports whether a restore has seen to all of the backup. A claim that it does not name is then one that no restore fills.
func (c dataCheck) isWhole(r *v1alpha1.Restore) bool {
	return c.isOfBackup(r) && r.Status.Phase == v1alpha1.PhaseCompleted && r.Spec.InPlace == nil && len(r.Spec.NamespaceMapping) == 0 &&
		equality.Semantic.DeepEqual(r.Spec.Selection, v1alpha1.Selection{})
}

// filledAll needs no report, of which a restore from a ReadOnly location leaves none.
func (c dataCheck) filledAll(r *v1alpha1.Restore) bool {
	return c.isWhole(r) && r.Status.Volumes[v1alpha1.OutcomeFilled] > 0 && r.Status.Volumes[v1alpha1.OutcomeLeft] == 0
}

// firstEnd returns when the first restore that matches ended, of those that ended at since or later. It is zero if none did.
func (c dataCheck) firstEnd(since time.Time, match func(*v1alpha1.Restore) bool) time.Time {
	for _, r := range slices.Backward(c.restores) {
		if ended := r.Status.CompletionTimestamp; ended != nil && !ended.Time.Before(since) && match(r) {
			return ended.Time
		}
	}
	return time.Time{}
}

// claims returns those of the backup that lack their data, and when the last of the others got it.
func (c dataCheck) claims(ctx context.Context, from *shelf) (back time.Time, unfilled []string, err error) {
	if !hasVolumeData(c.backup) {
		return back, nil, nil
	}
	if from.repo == nil {
		if back = c.firstEnd(c.began, c.filledAll); back.IsZero() {
			err = fmt.Errorf("no restore has filled every volume of backup %s, whose repository cannot be read from here", c.backup.Name)
		}
		return back, nil, err
	}
	claims, made, err := c.capturedClaims(ctx, from)
	if err != nil {
		return back, nil, err
	}
	var unreadable error
	for _, claim := range claims {
		if at, exists := made[claim]; exists && at.Before(catalog.Started(c.backup)) {
			continue // It is the very claim that was backed up.
		}
		filled, err := c.whenFilled(ctx, claim, cmp.Or(made[claim], c.began))
		if back = later(back, filled); filled.IsZero() {
			unfilled, unreadable = append(unfilled, claim.String()), cmp.Or(unreadable, err)
		}
	}
	return back, unfilled, unreadable
}

// capturedClaims returns the claims whose data the backup has, and when the cluster's claims in their namespaces were made.
func (c dataCheck) capturedClaims(ctx context.Context, from *shelf) (claims []types.NamespacedName, made map[types.NamespacedName]time.Time, err error) {
	found := from.repo.OpenBackup(ctx, string(c.backup.UID))
	if found.NotFound != nil {
		return nil, nil, found.NotFound
	}
	report, err := found.Stored.Report(ctx, false)
	if err != nil {
		return nil, nil, err
	}
	made, listed := map[types.NamespacedName]time.Time{}, map[string]bool{}
	for _, volume := range report.Volumes {
		if volume.Claim == "" || volume.Outcome != v1alpha1.OutcomeCaptured {
			continue
		}
		if claims = append(claims, claimOf(volume)); listed[volume.Namespace] {
			continue
		}
		live, err := c.client.Cluster.Typed.CoreV1().PersistentVolumeClaims(volume.Namespace).List(ctx, metav1.ListOptions{})
		if listed[volume.Namespace] = true; err != nil {
			return nil, nil, err
		}
		for _, claim := range live.Items {
			made[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] = claim.CreationTimestamp.Time
		}
	}
	return claims, made, nil
}

// whenFilled is zero if no restore has given a claim its data since it was made. The error is that of a report which might have told.
func (c dataCheck) whenFilled(ctx context.Context, claim types.NamespacedName, made time.Time) (at time.Time, unreadable error) {
	at = c.firstEnd(slices.MinFunc([]time.Time{made, c.began}, time.Time.Compare), func(r *v1alpha1.Restore) bool {
		if len(r.Status.Volumes) == 0 {
			return false
		}
		volumes, err := c.volumesOf(ctx, r)
		if err != nil {
			unreadable = errors.Join(unreadable, err)
			return c.filledAll(r)
		}
		switch volume, named := volumes[claim]; volume.Outcome {
		case v1alpha1.OutcomeFilled, v1alpha1.OutcomeUnchanged: // The latter is a resumed restore's.
			return !r.Status.CompletionTimestamp.Time.Before(made)
		case v1alpha1.OutcomeSkipped:
			return c.isWhole(r) && volume.Reason != v1alpha1.ReasonNotRequested && volume.Reason != v1alpha1.ReasonClaimExists
		default:
			return c.isWhole(r) && !named
		}
	})
	return at, unreadable
}

type volumesByClaim map[types.NamespacedName]v1alpha1.VolumeResult

func claimOf(volume v1alpha1.VolumeResult) types.NamespacedName {
	return types.NamespacedName{Namespace: volume.Namespace, Name: volume.Claim}
}

func (r readiness) volumesOf(ctx context.Context, restore *v1alpha1.Restore) (volumesByClaim, error) {
	if r.volumes[restore] == nil {
		report, err := r.reportOfRestore(ctx, restore.Name)
		if err != nil {
			return nil, err
		}
		r.volumes[restore] = volumesByClaim{}
		for _, volume := range report.Volumes {
			r.volumes[restore][claimOf(volume)] = volume
		}
	}
	return r.volumes[restore], nil
}
