package mover

import (
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// fill restores or compares one volume, which its group's holder has mounted.
func (f *filling) fill(ctx context.Context, via route, volume Volume) (filetree.Result, error) {
	claim := volume.Claim
	bound, err := f.boundVolume(ctx, claim)
	if err != nil {
		return filetree.Result{}, err
	}
	if bound == nil {
		return filetree.Result{}, transientf("claim %s/%s is not bound to a volume", claim.Namespace, claim.Name)
	}
	if volume.Vet != nil && !via.vacated {
		if err := volume.Vet(bound, func() (agent.Storage, error) { return f.inspect(ctx, via, volume, bound) }); err != nil {
			return filetree.Result{}, err
		}
	}
	if volume.Snapshot == "" {
		return filetree.Result{}, nil
	}
	o, err := f.orderFor(ctx, volume, agent.Task{Operation: volume.operation(), Snapshot: volume.Snapshot, Overwrite: volume.Overwrite})
	if err != nil {
		return filetree.Result{}, err
	}
	if o.place, err = placeOf(f.config.KubeletDir, via.pod, bound); err != nil {
		return filetree.Result{}, err
	}
	if volume.Compare {
		return f.moveVia(ctx, via, o)
	}
	return f.write(ctx, via, volume, bound, o)
}

func (f *filling) inspect(ctx context.Context, via route, volume Volume, bound *corev1.PersistentVolume) (agent.Storage, error) {
	at, err := placeOf(f.config.KubeletDir, via.pod, bound)
	if err != nil {
		return agent.Storage{}, err
	}
	seen, err := f.move(ctx, order{task: agent.Task{Operation: agent.Look}, work: work{Label: volume.label()}, place: at})
	return seen.Storage, err
}

func (f *filling) write(ctx context.Context, via route, volume Volume, bound *corev1.PersistentVolume, o order) (filetree.Result, error) {
	claim := volume.Claim
	// A block device has no room for a second writer.
	destructive := volume.Overwrite || kube.IsBlock(bound.Spec.VolumeMode)
	claimUserWatch := &claimUserWatch{view: via.view, claim: claim}
	if claimUserWatch.look(); claimUserWatch.name != "" && destructive {
		return filetree.Result{}, fmt.Errorf("pod %s is using the claim, so it was not overwritten: stop whatever starts that pod", claimUserWatch.name)
	}
	// Giving way now would hand the application half of its data, so the mover carries on.
	via.yield = func() error { claimUserWatch.look(); return nil }

	// A new disk may hold noise, and one that an earlier attempt wrote to holds our own data.
	_, begun := f.begun.Load(claim.Name)
	if kube.IsBlock(bound.Spec.VolumeMode) {
		o.task.RequireBlank = !begun && !volume.Overwrite && !wasProvisionedFor(bound, claim)
	} else {
		o.task.RequireBlank = !begun && volume.Vacant != nil
	}
	// A mover shows no progress until it has passed that check.
	o.progressed = func() {
		if _, begun := f.begun.Swap(claim.Name, true); !begun && volume.Vacant != nil {
			volume.Vacant(bound)
		}
	}
	result, err := f.moveVia(ctx, via, o)
	if err != nil {
		return result, err
	}
	claimUserWatch.report(&result, destructive)
	if namesNoNode(bound) && !volume.Overwrite && f.hasSeveralNodes(ctx) {
		addProblem(&result, false, "hostPath volume %s names no node, and its data is only on %s", bound.Name, via.pod.Spec.NodeName)
	}
	return result, nil
}

// wasProvisionedFor reports whether a volume is new: provisioners name it after its claim's UID.
func wasProvisionedFor(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) bool {
	return claim.UID != "" && strings.Contains(volume.Name, string(claim.UID))
}

func (r *Runner) hasSeveralNodes(ctx context.Context) bool {
	nodes, err := r.client.CoreV1().Nodes().List(ctx, metav1.ListOptions{Limit: 2})
	return err != nil || len(nodes.Items) > 1
}

// claimUserWatch remembers an application's pod that had a claim while it was being filled.
type claimUserWatch struct {
	view  *podView
	claim *corev1.PersistentVolumeClaim
	name  string
}

func (i *claimUserWatch) look() {
	for _, pod := range i.view.ByClaim(i.claim.Namespace, i.claim.Name) {
		if !isHolder(pod) && isScheduled(pod) && !podindex.Finished(pod) && usesClaim(pod, i.claim.Name) {
			i.name = pod.Name
		}
	}
}

func (i *claimUserWatch) report(result *filetree.Result, destructive bool) {
	if i.look(); i.name != "" {
		addProblem(result, destructive, "pod %s used the claim while it was being filled, and may have seen or changed part of the data", i.name)
	}
}

func addProblem(result *filetree.Result, lost bool, format string, args ...any) {
	result.Problems = append(result.Problems, filetree.Problem{Path: ".", Message: fmt.Sprintf(format, args...), Lost: lost})
	if lost {
		result.Lost++
	} else {
		result.Warnings++
	}
}
