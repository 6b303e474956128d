package backup

import (
	"cmp"
	"encoding/json"
	"log/slog"
	"maps"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// isOutOfReach is true of what is not a tenant's to back up, whatever rights its author has.
func (r *execution) isOutOfReach(resource kube.Resource) bool {
	ours := resource.Group == v1alpha1.Group && resource.Kind != v1alpha1.ScheduleKind
	return r.env.Tenant != nil && (ours || !resource.Namespaced && resource.GroupResource() != kube.Namespaces)
}

// clusterFor lets a tenant's backup choose methods by PersistentVolumes, which it does not store.
func (r *execution) clusterFor(resource kube.Resource) *kube.Cluster {
	if resource.GroupResource() == kube.PersistentVolumes {
		return r.env.Platform()
	}
	return r.env.Cluster
}

// housekeepingLog is for what a run says of the litter of other runs.
func (r *execution) housekeepingLog() *slog.Logger {
	if r.env.Tenant != nil {
		return slog.New(slog.DiscardHandler)
	}
	return r.journal.Logger
}

// chargeTenant counts each backup in full. What was new to the repository would tell a tenant what others hold.
func (r *execution) chargeTenant() error {
	owner := r.backup.Status.Tenant
	if owner == nil {
		return nil
	}
	for i := range r.report.Volumes {
		owner.Bytes, r.report.Volumes[i].MovedBytes = owner.Bytes+r.report.Volumes[i].Bytes, 0
	}
	for i := range r.report.Dumps {
		owner.Bytes, r.report.Dumps[i].MovedBytes = owner.Bytes+r.report.Dumps[i].Bytes, 0
	}
	if r.env.Tenant.Admit == nil {
		return nil
	}
	return r.env.Tenant.Admit(owner.Bytes)
}

// sumUpShares tells, for the record, which namespace has what in an administrator's backup.
func (r *execution) sumUpShares() (json.RawMessage, error) {
	if r.env.Tenant != nil || len(r.shares) == 0 {
		return nil, nil
	}
	count := func(namespace string, outcome v1alpha1.Outcome, warnings int) *repository.Share {
		share := cmp.Or(r.shares[namespace], &repository.Share{})
		if share.Warnings += warnings; outcome == v1alpha1.OutcomeFailed {
			share.Errors++
		}
		return share
	}
	for _, object := range r.report.Objects {
		if count(object.Namespace, object.Outcome, len(object.Warnings)); archive.ConcernsAll(object) {
			for namespace := range r.shares {
				count(namespace, object.Outcome, 0)
			}
		}
	}
	for _, volume := range r.report.Volumes {
		share := count(volume.Namespace, volume.Outcome, len(volume.Warnings))
		if share.Files, share.Bytes = share.Files+volume.Files, share.Bytes+volume.Bytes; volume.Outcome == v1alpha1.OutcomeCaptured {
			share.Volumes++
		}
	}
	for _, dump := range r.report.Dumps {
		count(dump.Namespace, dump.Outcome, len(dump.Warnings))
	}
	for _, hook := range r.report.Hooks {
		if hook.OnError != v1alpha1.HookErrorContinue {
			count(hook.Namespace, hook.Outcome, 0)
		} else if hook.Outcome == v1alpha1.OutcomeFailed {
			count(hook.Namespace, "", 1)
		}
	}
	return json.Marshal(slices.SortedFunc(maps.Values(r.shares), func(a, b *repository.Share) int { return cmp.Compare(a.Namespace, b.Namespace) }))
}
