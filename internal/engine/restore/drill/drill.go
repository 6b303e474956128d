// Package drill proves a backup by restoring it beside the original, and comparing the two.
package drill

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
)

// Options narrow a drill, and fit it to the cluster.
type Options struct {
	Selection           v1alpha1.Selection  `json:"selection,omitzero"`
	StorageClassMapping map[string]string   `json:"storageClassMapping,omitempty"`
	FileOwners          v1alpha1.FileOwners `json:"fileOwners,omitempty"`
	DataPath            v1alpha1.DataPath   `json:"dataPath,omitzero"`
}

// Result is what a drill found. It calls namespaces by their names in the backup.
type Result struct {
	Backup string `json:"backup"`
	// Namespaces gives the scratch namespace that stood in for each of the backup's.
	Namespaces map[string]string  `json:"namespaces,omitempty"`
	Status     v1alpha1.RunStatus `json:"status"`
	Report     *v1alpha1.Report   `json:"-"`
	// Litter warns of what was not removed. It is among the Report's warnings, if there is one.
	Litter []string `json:"-"`
}

// Passed reports whether everything that was tried came back as it is in the backup.
func (r Result) Passed() bool { return r.Status.Phase == v1alpha1.PhaseCompleted }

// Run restores a backup into scratch namespaces, compares, and deletes them again, also when it
// is cancelled. Meanwhile it removes what dead drills left. A difference is not an error. If only
// the cleaning up fails, there is a Report along with the error.
func Run(ctx context.Context, env run.Env, backupName string, options Options) (Result, error) {
	s := newScratch(env)
	backup, err := archive.OpenBackup(ctx, env.Repo, backupName)
	if err != nil {
		return Result{}, err
	}
	resources, namespaces, err := backup.Inventory(ctx)
	if err != nil {
		return Result{}, err
	}
	trial := s.restore()
	trial.Spec = v1alpha1.RestoreSpec{
		BackupName: string(backup.Record.Backup.UID), NamespaceMapping: s.mapping(namespaces),
		Selection: options.Selection, StorageClassMapping: options.StorageClassMapping, FileOwners: options.FileOwners, DataPath: options.DataPath,
	}
	plan, err := restore.NewPlan(ctx, env, trial)
	if err != nil {
		return Result{}, err
	}
	s.lease = plan.Lease
	labels, err := namespaceLabels(ctx, backup, resources)
	if err != nil {
		return Result{}, err
	}
	result := Result{Backup: trial.Status.BackupName, Namespaces: s.mapping(plan.Namespaces())}
	var sweeping sync.WaitGroup
	var litter []string
	sweeping.Go(func() { litter = s.sweep(ctx) })
	report, spared, err := s.use(ctx, result.Namespaces, labels, func(ctx context.Context) (*v1alpha1.Report, error) {
		return plan.Try(ctx, joinTrial)
	})
	sweeping.Wait()
	result.Litter = slices.Concat(spared, litter)
	if report != nil {
		result.Report, result.Status = report, trial.Status.RunStatus
		report.Warnings, result.Status.Warnings = append(report.Warnings, result.Litter...), result.Status.Warnings+len(result.Litter)
		result.useSavedNames()
	}
	return result, err
}

// use keeps the scratch namespaces for the length of try.
func (s scratch) use(ctx context.Context, namespaces map[string]string, labels map[string]map[string]string,
	try func(context.Context) (*v1alpha1.Report, error),
) (report *v1alpha1.Report, warnings []string, err error) {
	if err := mover.EnsureNamespace(ctx, s.env.Cluster.Typed, s.env.Home()); err != nil {
		return nil, nil, err
	}
	if err := s.lease.Acquire(ctx); err != nil {
		return nil, nil, err
	}
	for _, saved := range slices.Sorted(maps.Keys(namespaces)) {
		if err = s.create(ctx, namespaces[saved], labels[saved]); err != nil {
			break
		}
	}
	if err == nil {
		report, err = try(ctx)
	}
	task := s.env.Reporter().Start("removing the scratch namespaces", progress.Objects)
	warnings, removeErr := s.remove(ctx)
	task.Finish(removeErr)
	if removeErr != nil {
		removeErr = fmt.Errorf("clean up (the next drill tries again; `kubectl get namespaces -l %s` shows what is left): %w", idLabel, removeErr)
	}
	if err := s.lease.Release(); err != nil {
		warnings = append(warnings, err.Error())
	}
	return report, warnings, errors.Join(err, removeErr)
}

// restore names the drill's run. Its id is enough to find that run's movers again.
func (s scratch) restore() *v1alpha1.Restore {
	return &v1alpha1.Restore{ObjectMeta: metav1.ObjectMeta{Name: "drill-" + s.id, UID: types.UID("drill-" + s.id), CreationTimestamp: metav1.Now()}}
}

func namespaceLabels(ctx context.Context, backup *archive.Backup, resources []kube.Resource) (map[string]map[string]string, error) {
	labels := map[string]map[string]string{}
	i := slices.IndexFunc(resources, func(resource kube.Resource) bool { return resource.GroupResource() == kube.Namespaces })
	if i < 0 {
		return labels, nil
	}
	return labels, backup.Read(ctx, resources[i], resources[i].Versions[0], nil, func(namespace kube.Object) error {
		labels[namespace.Name] = namespace.Labels()
		return nil
	})
}

func (r Result) useSavedNames() {
	saved := map[string]string{}
	for name, scratch := range r.Namespaces {
		saved[scratch] = name
	}
	for i := range r.Report.Objects {
		object := &r.Report.Objects[i]
		object.Namespace = saved[object.Namespace]
		if object.Resource == kube.Namespaces.String() {
			object.Name = saved[object.Name]
		}
	}
	for i := range r.Report.Dumps {
		dump := &r.Report.Dumps[i]
		dump.Namespace, dump.Workload.Namespace = saved[dump.Namespace], saved[dump.Namespace]
	}
	for i := range r.Report.Volumes {
		volume := &r.Report.Volumes[i]
		volume.Namespace = cmp.Or(saved[volume.Namespace], volume.Namespace)
	}
}
