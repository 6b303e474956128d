package schedule

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const timeInName = "20060102150405"

// uninheritedAnnotations are the annotations of a Schedule that its Backups do not inherit.
// Argo CD, for one, would prune a Backup that carried its tracking ID.
var uninheritedAnnotations = []string{
	corev1.LastAppliedConfigAnnotation, v1alpha1.CancelAnnotation, v1alpha1.DeleteAnnotation, catalog.RecoveringAnnotation, v1alpha1.AuthorAnnotation,
	"argocd.argoproj.io/tracking-id", "meta.helm.sh/release-name", "meta.helm.sh/release-namespace",
}

// Validate checks what can be checked without a cluster. Its errors are marked as bad input.
func Validate(spec v1alpha1.ScheduleSpec) error {
	if _, err := Parse(spec.Schedule, spec.TimeZone); err != nil {
		return err
	}
	if err := catalog.ValidateRetention(spec.Retention); err != nil {
		return err
	}
	meta, path := spec.Template.Metadata, field.NewPath("template", "metadata")
	faults := append(metavalidation.ValidateLabels(meta.Labels, path.Child("labels")),
		apivalidation.ValidateAnnotations(meta.Annotations, path.Child("annotations"))...)
	if len(faults) > 0 {
		return badinput.Mark(faults.ToAggregate())
	}
	if err := repository.ValidateDataPath(spec.Template.Cache, spec.Template.Transfer); err != nil {
		return err
	}
	return backup.Validate(&v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: "template"}, Spec: spec.Template})
}

// BackupName names a Schedule's Backup after its scheduled time, so that a retry cannot create a
// second one. It includes the cluster's name, if any, since clusters may share a repository.
func BackupName(schedule, clusterName string, at time.Time) string {
	stamp := at.UTC().Format(timeInName)
	if clusterName == "" || clusterName == catalog.UnnamedCluster {
		return schedule + "-" + stamp
	}
	if name := schedule + "-" + clusterName + "-" + stamp; len(validation.IsDNS1123Subdomain(name)) == 0 {
		return name
	}
	const longestStart = 200
	sum := sha256.Sum256([]byte(schedule + "/" + clusterName))
	return fmt.Sprintf("%.*s%x-%s", longestStart, schedule+"-", sum[:4], stamp)
}

// NewBackup returns the Backup that a Schedule makes for a scheduled time. Its name includes no cluster name.
func NewBackup(s *v1alpha1.Schedule, at time.Time) *v1alpha1.Backup {
	b := &v1alpha1.Backup{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BackupKind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: s.Namespace, Name: BackupName(s.Name, "", at), Labels: map[string]string{}, Annotations: map[string]string{},
		},
		Spec: *s.Spec.Template.DeepCopy(),
	}
	given := b.Spec.Metadata
	b.Spec.Metadata = v1alpha1.Metadata{}
	if len(given.Labels) == 0 {
		given.Labels = s.Labels
	}
	maps.Copy(b.Labels, given.Labels)
	b.Labels[v1alpha1.ScheduleLabel], b.Labels[catalog.VeleroScheduleLabel] = catalog.Label(s.Name), catalog.Label(s.Name)

	maps.Copy(b.Annotations, s.Annotations)
	maps.Copy(b.Annotations, given.Annotations)
	for _, key := range uninheritedAnnotations {
		delete(b.Annotations, key)
	}
	// The operator's own requests pass admission unchanged, so the template must not name an author.
	if author := s.Annotations[v1alpha1.AuthorAnnotation]; author != "" {
		b.Annotations[v1alpha1.AuthorAnnotation] = author
	}
	if s.Spec.Retention != (v1alpha1.Retention{}) {
		b.Annotations[catalog.CalendarAnnotation] = "true"
	}
	if owned := s.Spec.UseOwnerReferencesInBackup; owned != nil && *owned {
		b.OwnerReferences = []metav1.OwnerReference{
			{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.ScheduleKind, Name: s.Name, UID: s.UID, Controller: new(true)},
		}
	}
	return b
}

// Advance updates the times in a Schedule's status, and returns the scheduled time for which a Backup is now due, if
// any. Several missed times give one Backup. None is due while busy, that is, while an earlier Backup runs.
func (t Timetable) Advance(s *v1alpha1.Schedule, busy bool, now time.Time) (due time.Time, isDue bool) {
	status := &s.Status
	status.LastBackup, status.LastSkipped = UnlessFuture(status.LastBackup, now), UnlessFuture(status.LastSkipped, now)
	if s.Spec.Paused || catalog.IsRecovering(s) {
		status.NextBackup = nil
		return time.Time{}, false
	}
	since := Created(s, now)
	for _, dealtWith := range []*metav1.Time{status.LastBackup, status.LastSkipped} {
		if dealtWith != nil && dealtWith.After(since) {
			since = dealtWith.Time
		}
	}
	due, isDue = t.Latest(since, now)
	justEnabled := status.NextBackup == nil
	switch skip := s.Spec.SkipImmediately; {
	case !isDue:
	case justEnabled && skip != nil && *skip:
		status.LastSkipped, since, isDue = new(metav1.NewTime(due)), due, false
	case busy:
		isDue = false
	default:
		status.LastBackup, since = new(metav1.NewTime(due)), due
	}
	status.NextBackup = new(metav1.NewTime(t.Next(since)))
	return due, isDue
}
