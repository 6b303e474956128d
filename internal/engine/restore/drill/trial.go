package drill

import (
	"context"
	"encoding/json"
	"errors"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/objdiff"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

const (
	triedStored  = "stored, read back and compared"
	triedDryRun  = "admitted as a dry run, and the answer compared"
	triedPresent = "admitted, and not compared, since the cluster has one of this name"
)

// trial is a restore into scratch namespaces. It stores only claims and objects that set nothing in
// motion. The rest go to the API server as dry runs. Each object that the server gives back, and each
// filled claim, is compared with the backup. Beyond checks of the data it starts no workload. It runs no hook and leaves no record.
type trial struct {
	*attempt.Attempt
	objects *objects.Restorer
	volumes *volumes.Restorer
	// unproven has the claims whose storage may be the original's.
	unproven sync.Map
	needs    driverNeeds
}

// joinTrial makes a restore a trial.
func joinTrial(o *objects.Restorer, v *volumes.Restorer) {
	t := &trial{Attempt: o.Attempt, objects: o, volumes: v}
	o.TryOut, v.Checks = t.tryObject, t
	for _, it := range o.Contents.PendingOf(kube.Namespaces) {
		it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNamespaceMapped, "a scratch namespace stands in for it")
	}
}

// AfterFilling judges the disks that were made from kept snapshots, reads the others back, and checks their data.
func (r *trial) AfterFilling(ctx context.Context, filled volumes.List) error {
	if err := r.vetClones(ctx, filled); err != nil {
		return err
	}
	if err := r.compareFiles(ctx, filled); err != nil {
		return err
	}
	return r.checkData(ctx, filled)
}

// tryObject takes the place of creating an object.
func (r *trial) tryObject(ctx context.Context, it *objects.Item, d *objects.Desired) error {
	if err := r.needs.load(ctx, r.Cluster, r.volumes.All); err != nil {
		return err
	}
	stored, name := transform.IsInert(it.Kind.Name, d.Obj), types.NamespacedName{Namespace: d.Obj.GetNamespace(), Name: d.Obj.GetName()}
	switch v := r.volumes.ByClaim[it]; {
	case v != nil:
		transform.RemoveControllerTriggers(d.Obj)
		d.Obj.SetAnnotations(labels.Merge(d.Obj.GetAnnotations(), r.needs.annotations[name]))
		stored = v.Fill || v.Clone
	case !stored && it.Is(kube.Secrets) && r.needs.secrets[name]:
		transform.RemoveControllerTriggers(d.Obj)
		d.Obj.SetLabels(nil)
		stored = true
	}
	obj, _, err := r.objects.ForCreation(ctx, it, d)
	if err != nil {
		return err
	}
	live, err := r.submit(ctx, it, obj, stored)
	switch {
	case apierrors.IsAlreadyExists(err):
		it.Set(v1alpha1.OutcomeUnchanged, "", triedPresent)
		return nil
	case err != nil && it.Is(kube.Ingresses) && strings.Contains(err.Error(), "already"):
		it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonRefused, "it cannot be tried while its hosts are in use: "+err.Error())
		return nil
	case err != nil && !kube.Fatal(ctx, err) && r.objects.AwaitsRestoredObject(it, obj) && strings.Contains(err.Error(), "found"):
		it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonRefused, "it cannot be tried without objects that a drill does not store: "+err.Error())
		return nil
	case err != nil:
		return err
	}
	answer, err := live.Unstructured()
	if err != nil {
		return err
	}
	switch lost := objdiff.Lost(obj, answer); {
	case len(lost) > 0:
		it.Fail(v1alpha1.ReasonDiffers, "it comes back different from the backup in %s", badinput.Enumerate(lost))
	case stored:
		it.Set(v1alpha1.OutcomeCreated, "", triedStored)
	default:
		it.Set(v1alpha1.OutcomeCreated, "", triedDryRun)
	}
	if stored {
		it.Exists(live)
	}
	return nil
}

// submit creates an object, or pretends to, and returns what the server made of it. obj gives up
// the ports and addresses that the original holds.
func (r *trial) submit(ctx context.Context, it *objects.Item, obj *unstructured.Unstructured, stored bool) (kube.Object, error) {
	for {
		body, err := json.Marshal(obj.Object)
		if err != nil {
			return kube.Object{}, err
		}
		answer, err := r.Cluster.Create(ctx, it.Collection(), body, kube.WriteOptions{Manager: attempt.PlainManager, DryRun: !stored})
		if err == nil && stored {
			return r.Cluster.Get(ctx, it.Path())
		}
		if err == nil || r.objects.Edits.Relax(it.Kind.Name, obj, err.Error()) == "" {
			return answer, err
		}
	}
}

// compareFiles mounts each filled claim afresh, and reads it back against the backup.
func (r *trial) compareFiles(ctx context.Context, among volumes.List) error {
	var groups []mover.Group
	for _, v := range among.Where(func(v *volumes.Volume) bool { return v.Result.Outcome == v1alpha1.OutcomeFilled && v.IsKept() }) {
		v.Result.Warnings = append(v.Result.Warnings, "its files were not compared, since the backup has only a kept snapshot of them")
	}
	filled := among.Where(func(v *volumes.Volume) bool { return v.Result.Outcome == v1alpha1.OutcomeFilled && !v.IsKept() })
	for _, v := range filled {
		volume := v.ForMover()
		volume.Compare = true
		groups = append(groups, mover.Group{Pod: v.Pod, Volumes: []mover.Volume{volume}})
	}
	return r.volumes.RunMovers(ctx, filled, groups, func(v *volumes.Volume, outcome mover.Outcome) {
		switch {
		case errors.Is(outcome.Err, filetree.ErrDiffers):
			v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonDiffers, outcome.Err.Error())
		case outcome.Err != nil:
			v.Fail("it was filled, but could not be read back: %v", outcome.Err)
		default:
			v.Result.Message = "read back, and equal to the backup in content and metadata"
		}
	})
}
