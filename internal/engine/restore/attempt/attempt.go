// Package attempt holds what the programs of one restore share.
package attempt

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Attempt is what the parts of a restore share: the request, its backup, the target and the log.
type Attempt struct {
	Env     run.Env
	Restore *v1alpha1.Restore
	Backup  *archive.Backup
	Cluster *kube.Cluster
	// Lease shows that the restore is alive, once something has acquired it.
	Lease *lease.Lease
	// Operators is what is known of particular operators.
	Operators *operators.Rules
	// Workers is the most requests in flight.
	Workers int
	// Saved is what the backup did with each claim's data, by namespace/claim.
	Saved map[string]v1alpha1.VolumeResult

	// Earlier is the record of an earlier attempt at this restore, if there is one.
	Earlier *repository.RestoreRecord
	// Resumed says that there was an earlier attempt, with or without a record.
	Resumed bool
	// DryRun makes the same decisions, and sends the writes as dry runs.
	DryRun bool
	// Drill says that everything outside the restore's namespaces must be left alone.
	Drill bool
	// Begun is set just before the first change to the cluster.
	Begun bool

	Journal  *run.Journal
	Warnings []string
}

const (
	// PlainManager is the field manager of the writes that no saved manager stands for.
	PlainManager = "cofferdam"
	// LagTimeout is for caches in the API server, and for finalizers.
	LagTimeout = 10 * time.Second
	// PollInterval paces the waits that have no watch.
	PollInterval = 500 * time.Millisecond
)

// BackupName is the backup that the request came to mean.
func (a *Attempt) BackupName() string { return a.Restore.Status.BackupName }

// ID names the run in the repository, and on its pods.
func (a *Attempt) ID() repository.Run { return RunOf(a.Restore) }

// RunOf is ID for a restore that is not running.
func RunOf(restore *v1alpha1.Restore) repository.Run {
	return repository.Run{Kind: v1alpha1.RestoreKind, UID: cmp.Or(restore.Status.RecordUID, string(restore.UID)), Name: restore.Name}
}

// KeepsRecord reports whether the repository can take a record of the restore.
func (a *Attempt) KeepsRecord() bool { return !a.Env.Repo.Config().ReadOnly }

// Begin records that the restore is under way. A repository that cannot be written is no
// reason not to restore from it.
func (a *Attempt) Begin(ctx context.Context) {
	if a.DryRun {
		return
	}
	a.Begun = true
	a.Journal.Info("started", "restore", a.Restore.Name, "backup", a.BackupName())
	if a.Drill || !a.KeepsRecord() {
		return
	}
	if err := a.Env.Repo.PutRestore(ctx, repository.RestoreRecord{Restore: *a.Restore}); err != nil {
		a.Journal.Warn("the start of the restore could not be recorded", "error", err)
	}
}

// WaitFor shows a step that has nothing to count.
func (a *Attempt) WaitFor(ctx context.Context, name string, step func(context.Context) error) error {
	task := a.Env.Reporter().Start(name, progress.Objects)
	err := step(ctx)
	task.Finish(err)
	return err
}

// May reports whether this user has some rights. In doubt it is true.
func (a *Attempt) May(ctx context.Context, resource schema.GroupResource, namespace string, verbs ...string) (bool, error) {
	for _, verb := range verbs {
		question, err := json.Marshal(authorizationv1.SelfSubjectAccessReview{
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: resource.Group, Resource: resource.Resource, Namespace: namespace,
			}},
		})
		if err != nil {
			return false, err
		}
		review, err := a.Cluster.Create(ctx, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", question, kube.WriteOptions{Manager: PlainManager})
		if kube.Fatal(ctx, err) {
			return false, err
		}
		// A broken webhook can refuse even the question. The writes themselves will then tell.
		if err == nil && !review.Get("status.allowed").Bool() {
			return false, nil
		}
	}
	return true, nil
}

// ExtractHint ends a message about data that is not restored.
func (a *Attempt) ExtractHint(saved v1alpha1.VolumeResult) string {
	if saved.Snapshot == "" {
		return ""
	}
	return fmt.Sprintf("; `cofferdam backup extract %s %s %s %s DIR` gets its files", a.BackupName(), option.Volume, saved, option.To)
}

// EarlierReport returns the report of the earlier attempt.
func (a *Attempt) EarlierReport(ctx context.Context) (*v1alpha1.Report, error) {
	earlier, err := archive.OpenRestore(ctx, a.Env.Repo, string(a.Earlier.Restore.UID))
	if err != nil {
		return nil, err
	}
	return earlier.Report(ctx)
}
