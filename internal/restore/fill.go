package restore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover"
	"cofferdam.dev/cofferdam/internal/pick"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/transform"
)

func (r *run) toFill() []*volume {
	return slices.DeleteFunc(slices.Clone(r.volumes), func(v *volume) bool { return !v.fill })
}

// startMovers proves that a mover can start and reach the repository, if any will be needed.
func (r *run) startMovers(ctx context.Context) (err error) {
	if r.dryRun || len(r.toFill()) == 0 {
		return nil
	}
	if r.movers, err = r.env.StartMovers(ctx, r.id(), r.restore.Spec.DataPath, r.journal.Logger); err != nil {
		return err
	}
	return r.movers.Probe(ctx)
}

func (r *run) closeMovers() {
	if r.movers == nil {
		return
	}
	if err := r.movers.Close(); err != nil {
		r.warnings = append(r.warnings, "some movers or holders could not be removed: "+err.Error())
	}
	r.movers = nil
}

// fillVolumes puts the data into the claims, and holds back the workloads of those that lack it.
func (r *run) fillVolumes(ctx context.Context) error {
	for _, v := range r.toFill() {
		if err := r.checkClaim(ctx, v); err != nil {
			return err
		}
	}
	groups, err := r.holderGroups(ctx)
	if err != nil {
		return err
	}
	if err := r.move(ctx, groups); err != nil {
		return err
	}
	r.closeMovers()
	for _, v := range r.volumes {
		if v.result.Outcome == v1alpha1.OutcomeFailed {
			r.holdBack(v)
		} else if v.live != nil && v.result.Reason == v1alpha1.ReasonNotRequested {
			r.markFilled(ctx, v) // the user has accepted it as it is
		}
	}
	return nil
}

// checkClaim fails a volume whose claim is not there to be filled, or is in use.
func (r *run) checkClaim(ctx context.Context, v *volume) error {
	switch claim := v.claim; {
	case claim.refusal != nil && claim.live.Load() == nil:
		v.fail("its claim was refused: %v", claim.refusal)
		claim.giveUp() // created later, it would be empty
		return nil
	case claim.result.Outcome == v1alpha1.OutcomeFailed:
		v.fail("its claim failed: %s", claim.result.Message)
		return nil
	case r.dryRun:
		return nil
	}
	resumed := v.live != nil
	live, err := r.cluster.Get(ctx, v.claim.path())
	if err == nil {
		v.live, err = kube.Decode[corev1.PersistentVolumeClaim](live)
	}
	user := ""
	if err == nil && resumed {
		user, err = r.podUsing(ctx, v.live)
	}
	switch {
	case kube.Fatal(ctx, err):
		return err
	case err != nil:
		v.fail("its claim cannot be read: %v", err)
	case v.live.Annotations[transform.UnfilledAnnotation] == "":
		r.chooseData(v) // somebody else created it in the meantime
	case user != "":
		v.fail("an earlier restore left it unfilled, and pod %s uses it now; --in-place stops the workload and fills it", user)
	}
	return nil
}

func (r *run) podUsing(ctx context.Context, claim *corev1.PersistentVolumeClaim) (string, error) {
	pods, err := r.cluster.ListAll(ctx, namespacesPath+"/"+claim.Namespace+"/pods")
	for _, pod := range pods {
		if pod.Label(mover.TemporaryLabel) != "true" && transform.SkipRule(kube.Pods, pod).Reason != v1alpha1.ReasonFinished &&
			slices.Contains(pick.ClaimsUsed(kube.Pods, pod).Names, claim.Name) {
			return pod.Name, nil
		}
	}
	return "", err
}

// holderGroups puts together the claims of each workload pod, so that they end up on a
// node where that pod can run.
func (r *run) holderGroups(ctx context.Context) ([]mover.Group, error) {
	type podKey struct {
		user *item
		// replica tells apart the pods of one StatefulSet, and claims that nothing uses.
		replica string
	}
	var keys []podKey
	var users []*item
	members := map[podKey][]mover.Volume{}
	for _, v := range r.volumes {
		// A claim that gets no data, but has or will have a disk, still decides where its pod can run.
		member := mover.Volume{Claim: v.wanted}
		if v.fill {
			member = mover.Volume{Claim: v.live, Snapshot: repository.SnapshotID(v.saved.Snapshot)}
		} else if v.result.Outcome == v1alpha1.OutcomeFailed || (!v.provisioned && (v.live == nil || v.live.Spec.VolumeName == "")) {
			continue
		}
		key := podKey{replica: v.result.String()}
		if candidates := r.contents.users[v.claim]; len(candidates) > 0 {
			first := max(0, slices.IndexFunc(candidates, func(user *item) bool { return user.is(kube.Pods) }))
			key = podKey{user: candidates[first]}
			if key.user.is(kube.StatefulSets) {
				key.replica = strings.TrimPrefix(v.claim.key.Name, pick.ClaimStem(v.claim.key.Name))
			}
		}
		if members[key] == nil {
			keys = append(keys, key)
		}
		members[key] = append(members[key], member)
	}
	keys = slices.DeleteFunc(keys, func(key podKey) bool {
		return !slices.ContainsFunc(members[key], func(member mover.Volume) bool { return member.Snapshot != "" })
	})
	for _, key := range keys {
		if key.user != nil {
			users = append(users, key.user)
		}
	}
	var mu sync.Mutex
	pods := map[*item]*corev1.Pod{}
	err := r.each(ctx, users, func(ctx context.Context, user *item, saved kube.Object) error {
		pod := r.podOf(ctx, user, saved)
		mu.Lock()
		defer mu.Unlock()
		pods[user] = pod
		return nil
	})
	var groups []mover.Group
	for _, key := range keys {
		groups = append(groups, mover.Group{Pod: pods[key.user], Volumes: members[key]})
	}
	return groups, err
}

// podOf returns the pod that a workload will run, or nil: a workload that cannot be prepared
// is reported when its turn comes.
func (r *run) podOf(ctx context.Context, user *item, saved kube.Object) *corev1.Pod {
	d, err := r.prepare(user, saved)
	if err != nil {
		return nil
	}
	fields, _ := kube.PodTemplatePath(user.kind.name)
	template, _, _ := unstructured.NestedMap(d.obj.Object, fields...)
	pod := &corev1.Pod{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(template, pod) != nil {
		return nil
	}
	pod.Namespace, pod.Name = user.result.Namespace, user.result.Name
	if user.is(kube.Pods) && r.lacksNode(ctx, pod.Spec.NodeName) {
		pod.Spec.NodeName = ""
	}
	return pod
}

// move runs the movers, and gives each volume its outcome.
func (r *run) move(ctx context.Context, groups []mover.Group) error {
	byName := map[pick.Key]*volume{}
	for _, v := range r.toFill() {
		byName[pick.Key{Namespace: v.result.Namespace, Name: v.result.Claim}] = v
		if r.dryRun {
			v.set(v1alpha1.OutcomeFilled, "", "")
			v.result.Files, v.result.Bytes = v.saved.Files, v.saved.Bytes
			v.noteGaps()
		}
	}
	if r.dryRun || len(groups) == 0 {
		return nil
	}
	return r.movers.Restore(ctx, groups, func(outcome mover.Outcome) {
		v := byName[pick.Key{Namespace: outcome.Namespace, Name: outcome.Claim}]
		switch {
		case errors.Is(outcome.Err, filetree.ErrNotEmpty):
			v.fail("%v. Nothing was overwritten: --in-place replaces the data, and --restore-volumes=false keeps it", outcome.Err)
		case outcome.Err != nil:
			v.fail("%v", outcome.Err)
		default:
			v.set(v1alpha1.OutcomeFilled, "", "")
			outcome.Result.Fill(&v.result)
			v.result.Snapshot = v.saved.Snapshot
			if v.result.Outcome == v1alpha1.OutcomeFilled {
				r.markFilled(ctx, v)
				r.keepVolumeSettings(ctx, v)
				v.noteGaps()
			}
		}
	})
}

// noteGaps fails a volume that holds all that the backup has, if that was not everything.
func (v *volume) noteGaps() {
	if v.saved.Outcome == v1alpha1.OutcomeFailed {
		v.set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete,
			fmt.Sprintf("it was filled, but the backup lacks some of its files (%s); restoring again starts its workloads on it", v.saved.Message))
	}
}

func (r *run) markFilled(ctx context.Context, v *volume) {
	if r.dryRun || v.live.Annotations[transform.UnfilledAnnotation] == "" {
		return
	}
	patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:null}}}`, transform.UnfilledAnnotation)
	if _, err := r.cluster.Patch(ctx, v.claim.path(), types.MergePatchType, patch, kube.WriteOptions{Manager: plainManager}); err != nil {
		v.fail("its claim could not be marked as filled: %v", err)
	}
}

// keepVolumeSettings gives a newly provisioned volume the labels of the old one, and its
// protection from deletion.
func (r *run) keepVolumeSettings(ctx context.Context, v *volume) {
	if v.old == nil || !v.provisioned {
		return
	}
	var patch struct {
		Metadata struct {
			Labels map[string]string `json:"labels,omitempty"`
		} `json:"metadata"`
		Spec struct {
			ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"persistentVolumeReclaimPolicy,omitempty"`
		} `json:"spec"`
	}
	if v.old.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRetain {
		patch.Spec.ReclaimPolicy = corev1.PersistentVolumeReclaimRetain
	} else if len(v.old.Labels) == 0 {
		return
	}
	err := func() error {
		claim, err := r.cluster.Get(ctx, v.claim.path())
		if err != nil {
			return err
		}
		path := persistentVolumesPath + "/" + claim.Get("spec.volumeName").Str
		disk, err := r.cluster.Get(ctx, path)
		if err != nil {
			return err
		}
		patch.Metadata.Labels = map[string]string{}
		for key, value := range v.old.Labels {
			if _, set := disk.Labels()[key]; !set && !describesLocation(key) {
				patch.Metadata.Labels[key] = value
			}
		}
		body, err := json.Marshal(patch)
		if err == nil {
			_, err = r.cluster.Patch(ctx, path, types.MergePatchType, body, kube.WriteOptions{Manager: plainManager})
		}
		return err
	}()
	if err != nil {
		v.result.Warnings = append(v.result.Warnings, "the new volume lacks the old one's labels and reclaim policy: "+err.Error())
	}
}

func describesLocation(label string) bool {
	return strings.Contains(label, "kubernetes.io/") || strings.HasPrefix(label, v1alpha1.Group+"/")
}

// holdBack keeps whatever would start a pod on a failed volume out of the cluster.
func (r *run) holdBack(v *volume) {
	seen := map[*item]bool{}
	var hold func(items []*item)
	hold = func(items []*item) {
		for _, it := range items {
			if seen[it] {
				continue
			}
			seen[it] = true
			if it.pending() && it.stage > stageClaims {
				it.fail(v1alpha1.ReasonVolumeFailed, "it was not created, since volume %s failed", v.result)
			}
			hold(it.owners)
		}
	}
	hold(r.contents.users[v.claim])
	hold(v.claim.owners)
}
