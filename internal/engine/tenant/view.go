package tenant

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// View returns a recorded backup as the tenant is to see it: its own, or its part of an administrator's. It is nil for any other.
func (t *Tenancy) View(b *v1alpha1.Backup, shares json.RawMessage) *v1alpha1.Backup {
	if share, found := ShareOf(shares, t.Namespace); found && b.Status.Tenant == nil && slices.Contains(t.uids(), share.UID) {
		return partOf(b, share)
	}
	if !t.Owns(b.Status.Tenant) {
		return nil
	}
	own := b.DeepCopy()
	own.Namespace, own.Name, own.Status.RecordUID = t.Namespace, Unqualify(b.Status.Tenant, b.Name), string(b.UID)
	own.Spec.DataPath, own.Spec.SnapshotClasses, own.Spec.StorageLocation = v1alpha1.DataPath{}, nil, ""
	SetSeries(own, b.Status.Tenant.Schedule)
	return own
}

// IsPart reports whether View made a backup of an administrator's.
func IsPart(b *v1alpha1.Backup) bool {
	return b.Status.Tenant == nil && b.Annotations[v1alpha1.PartAnnotation] == "true" && b.ResourceVersion == ""
}

// ShareOf decodes only the one that is wanted, as each of thousands of backups can have thousands.
func ShareOf(shares json.RawMessage, namespace string) (share repository.Share, found bool) {
	at := bytes.Index(shares, []byte(`"namespace":"`+namespace+`"`))
	if at < 0 {
		return share, false
	}
	start := max(bytes.LastIndexByte(shares[:at], '{'), 0)
	found = json.NewDecoder(bytes.NewReader(shares[start:])).Decode(&share) == nil
	return share, found && share.Namespace == namespace
}

// partOf names every field that it copies, so that a new one stays hidden.
func partOf(b *v1alpha1.Backup, share repository.Share) *v1alpha1.Backup {
	phase := v1alpha1.PhaseCompleted
	if share.Errors > 0 {
		phase = v1alpha1.PhasePartiallyFailed
	}
	part := &v1alpha1.Backup{
		TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.BackupKind},
		ObjectMeta: metav1.ObjectMeta{
			Namespace: share.Namespace, Name: b.Name, UID: b.UID, CreationTimestamp: b.CreationTimestamp,
			Annotations: map[string]string{v1alpha1.PartAnnotation: "true"},
		},
		Spec: v1alpha1.BackupSpec{Selection: v1alpha1.Selection{IncludedNamespaces: []string{share.Namespace}}},
		Status: v1alpha1.BackupStatus{
			RunStatus: v1alpha1.RunStatus{
				Phase: phase, StartTimestamp: b.Status.StartTimestamp, CompletionTimestamp: b.Status.CompletionTimestamp,
				Errors: share.Errors, Warnings: share.Warnings, Files: share.Files, Bytes: share.Bytes,
				Objects: map[v1alpha1.Outcome]int{v1alpha1.OutcomeCaptured: share.Objects},
				Volumes: map[v1alpha1.Outcome]int{v1alpha1.OutcomeCaptured: share.Volumes},
			},
			Expiration: b.Status.Expiration, ClusterName: b.Status.ClusterName, KubernetesVersion: b.Status.KubernetesVersion, RecordUID: string(b.UID),
		},
	}
	SetSeries(part, catalog.ScheduleOf(b))
	return part
}

// Named finds a backup among views by UID, or else by name, in which the tenant's own come first. It may return nil.
func Named(views []*v1alpha1.Backup, key string) *v1alpha1.Backup {
	var own, part *v1alpha1.Backup
	for _, b := range views {
		switch {
		case string(b.UID) == key:
			return b
		case b.Name != key && Qualify(b.Status.Tenant, b.Name) != key:
		case IsPart(b):
			part = b
		default:
			own = b
		}
	}
	return cmp.Or(own, part)
}

// OfSchedule leaves out of views the parts of an administrator's Schedule whose name one of the tenant's has too.
func OfSchedule(views []*v1alpha1.Backup, name string) []*v1alpha1.Backup {
	if slices.ContainsFunc(views, func(b *v1alpha1.Backup) bool { return !IsPart(b) && catalog.ScheduleOf(b) == catalog.Label(name) }) {
		return slices.DeleteFunc(slices.Clone(views), IsPart)
	}
	return views
}
