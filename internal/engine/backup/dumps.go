package backup

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/dump"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// maxDumps bounds the dumps that run at once, all of which pass through the API server and this process.
	maxDumps           = 4
	defaultDumpSilence = time.Hour
	// cnpgRole is on each pod of a CloudNativePG cluster.
	cnpgRole = "cnpg.io/instanceRole"
)

// plannedDump is one pod's dump. Its result is what is expected, and later what happened.
type plannedDump struct {
	pod    *corev1.Pod
	recipe dump.Recipe
	result v1alpha1.DumpResult
	// caveat says why it may not be whole and of one instant.
	caveat string
}

func (d *plannedDump) fail(reason v1alpha1.Reason, err error) {
	d.result.Outcome, d.result.Reason, d.result.Message = v1alpha1.OutcomeFailed, reason, err.Error()
}

// planDumps finds the pods that ask for a dump.
func planDumps(pods []*corev1.Pod) (dumps []*plannedDump) {
	served := map[types.UID]bool{}
	for _, pod := range pods {
		if !dump.Annotated(pod.Annotations) || podindex.Finished(pod) || pod.DeletionTimestamp != nil {
			continue
		}
		recipe, err := dump.RecipeOf(pod)
		d := &plannedDump{pod: pod, recipe: recipe, result: v1alpha1.DumpResult{
			Namespace: pod.Namespace, Pod: pod.Name, Container: recipe.Container, Workload: workloadOf(pod), Database: recipe.Database,
			Outcome: v1alpha1.OutcomeCaptured,
		}}
		switch {
		case err != nil:
			d.fail(v1alpha1.ReasonUnsupported, err)
		case pod.Labels[cnpgRole] == "replica":
			continue // a standby may cancel a long dump, and the primary's has the same data
		case pod.Status.Phase != corev1.PodRunning:
			d.result.Outcome, d.result.Reason = v1alpha1.OutcomeSkipped, v1alpha1.ReasonNoData
			d.result.Warnings = []string{fmt.Sprintf("it was not taken, since the pod is %s", pod.Status.Phase)}
		case recipe.OncePerOwner && len(pod.OwnerReferences) > 0:
			if served[pod.OwnerReferences[0].UID] {
				continue
			}
			served[pod.OwnerReferences[0].UID] = true
		}
		dumps = append(dumps, d)
	}
	return dumps
}

var workloadResources = map[string]schema.GroupResource{
	"apps/v1 ReplicaSet": kube.ReplicaSets, "apps/v1 StatefulSet": kube.StatefulSets, "apps/v1 DaemonSet": kube.DaemonSets,
	"v1 ReplicationController": {Resource: "replicationcontrollers"}, "batch/v1 Job": kube.Jobs,
}

func workloadOf(pod *corev1.Pod) v1alpha1.ObjectRef {
	resource, name := kube.Pods, pod.Name
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		if known, found := workloadResources[owner.APIVersion+" "+owner.Kind]; found {
			resource, name = known, owner.Name
		}
	}
	if deployment, found := strings.CutSuffix(name, "-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]); found && resource == kube.ReplicaSets {
		resource, name = kube.Deployments, deployment
	}
	return v1alpha1.ObjectRef{Resource: resource.String(), Namespace: pod.Namespace, Name: name}
}

// takeDumps comes before the volumes. No hook holds a database then, and the files that a dump refers to will be in the backup.
func (r *execution) takeDumps(ctx context.Context, dumps []*plannedDump) error {
	defer r.checkpointLater(ctx)()
	var all errgroup.Group
	all.SetLimit(maxDumps)
	for _, d := range dumps {
		if d.result.Outcome == v1alpha1.OutcomeCaptured {
			all.Go(func() error { return r.takeDump(ctx, d) })
		}
	}
	return all.Wait()
}

func (r *execution) takeDump(ctx context.Context, d *plannedDump) error {
	task := r.env.Reporter().Start("dump of "+d.result.String(), progress.Bytes)
	began := time.Now()
	taken, err := dump.Take(ctx, r.env.Cluster, r.env.Repo, dump.Order{
		Recipe: d.recipe, Pod: d.pod, Run: r.id(),
		Source:   repository.Source{Kind: repository.SourceDump, Cluster: r.env.ClusterName, Namespace: d.pod.Namespace, Name: d.pod.Name},
		Silence:  cmp.Or(duration(r.backup.Spec.ItemOperationTimeout), defaultDumpSilence),
		Progress: func(done int64) { task.Update(done, 0) },
	})
	if task.Finish(err); err != nil {
		d.fail(v1alpha1.ReasonDumpFailed, err)
		return context.Cause(ctx)
	}
	d.result.Snapshot, d.result.Bytes, d.result.MovedBytes = string(taken.Snapshot), taken.Bytes, taken.MovedBytes
	if d.caveat = taken.Caveat; d.caveat != "" {
		d.result.Warnings = append(d.result.Warnings, d.caveat)
	}
	r.journal.Info("dumped", "pod", d.result.String(), "bytes", taken.Bytes, "duration", time.Since(began).Round(time.Millisecond))
	return nil
}

func dumpResults(dumps []*plannedDump) (results []v1alpha1.DumpResult) {
	for _, d := range dumps {
		results = append(results, d.result)
	}
	return results
}

func dumpSnapshots(results []v1alpha1.DumpResult) (ids []repository.SnapshotID) {
	for _, result := range slices.DeleteFunc(slices.Clone(results), func(d v1alpha1.DumpResult) bool { return d.Snapshot == "" }) {
		ids = append(ids, repository.SnapshotID(result.Snapshot))
	}
	return ids
}
