// Package volumes gives each restored claim a disk, and fills it from the backup.
package volumes

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/engine/restore/objects"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Restorer gives each claim a disk and its data.
type Restorer struct {
	*attempt.Attempt
	objects *objects.Restorer

	// Checks is set in a drill.
	Checks fillChecks
	// All has a volume for each selected claim.
	All     List
	ByClaim map[*objects.Item]*Volume
	// EmptyDirs are those of the pods that are restored.
	EmptyDirs List
	storage   *storage
	Movers    *mover.Runner
	// MoverMayBeWriting says that a mover could not be stopped.
	MoverMayBeWriting bool
}

// fillChecks are a drill's part in filling volumes.
type fillChecks interface {
	// BeforeFilling may add conditions to the movers' orders.
	BeforeFilling(ctx context.Context, groups []mover.Group)
	// AfterFilling runs while movers can still be started.
	AfterFilling(ctx context.Context, filled List) error
}

// New takes charge of the claims among the objects.
func New(among *objects.Restorer) *Restorer {
	r := &Restorer{Attempt: among.Attempt, objects: among, ByClaim: map[*objects.Item]*Volume{}}
	among.FillPods = r.fillPods
	among.BindClaim = func(it *objects.Item, claim *unstructured.Unstructured) error {
		return r.ByClaim[it].bind(claim, r.BackupName())
	}
	return r
}

// CleanUp removes the movers, and the objects that stood for kept snapshots.
func (r *Restorer) CleanUp(ctx context.Context) {
	r.CloseMovers()
	r.withdrawSnapshots(ctx)
}

// Results returns the outcome of each volume.
func (r *Restorer) Results() []v1alpha1.VolumeResult {
	results := r.podVolumeResults()
	for _, v := range r.All {
		if v.Result.Outcome == "" {
			v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete, "the restore ended before it was filled")
		}
		results = append(results, v.Result)
	}
	return results
}

// Volume is the plan for one claim's storage and data.
type Volume struct {
	Item   *objects.Item
	Saved  v1alpha1.VolumeResult
	Result v1alpha1.VolumeResult
	// wanted is the claim as it would be created, and live the one that the target has, if any.
	wanted, Live *corev1.PersistentVolumeClaim
	// oldName names the PersistentVolume that it had. old is that volume, if the backup has it.
	oldName string
	Old     *corev1.PersistentVolume

	// Pod is the one that will use the claim. It is nil if none will, or if nothing is to be filled.
	Pod *corev1.Pod
	// sharers are the pods of all the workloads that will use it.
	sharers []*corev1.Pod

	// going says that the target has a claim of that name which is being deleted.
	going bool

	// Fill asks for a mover that copies the data from repo.
	Fill bool
	Repo *repository.Repository
	// FromDump says that the mover copies only paths, and leaves the database to its dump.
	FromDump bool
	paths    []string
	// AwaitsDump says that it has all but that.
	AwaitsDump bool
	// BrokenOff says that a mover began to fill it, and did not finish.
	BrokenOff bool
	// Clone asks for a new disk that is made from a kept snapshot, for which origin stands meanwhile.
	Clone  bool
	origin *csisnapshot.Origin
	binding
}

// Set gives the volume its outcome, after which nothing fills it.
func (v *Volume) Set(outcome v1alpha1.Outcome, reason v1alpha1.Reason, message string) {
	v.Result.Outcome, v.Result.Reason, v.Result.Message, v.Fill, v.Clone = outcome, reason, message, false, false
}

// Fail gives the volume the outcome Failed.
func (v *Volume) Fail(format string, args ...any) {
	v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonVolumeFailed, fmt.Sprintf(format, args...))
}

// bind edits a claim that is about to be created.
func (v *Volume) bind(claim *unstructured.Unstructured, backup string) error {
	switch {
	case v.volumeName != "":
		if err := unstructured.SetNestedField(claim.Object, v.volumeName, "spec", "volumeName"); err != nil {
			return err
		}
	case v.oldName != "" || v.Provisioned: // a claim that was waiting for its source goes on waiting
		transform.WithoutSource(claim, !v.Provisioned)
		_, v.interim = claim.GetAnnotations()[transform.InterimAnnotation]
	}
	if v.size != nil {
		if err := unstructured.SetNestedField(claim.Object, v.size.String(), "spec", "resources", "requests", "storage"); err != nil {
			return err
		}
	}
	if !v.Fill && !v.Clone {
		return nil
	}
	if err := v.pointAtOrigin(claim); err != nil {
		return err
	}
	return unstructured.SetNestedField(claim.Object, backup, "metadata", "annotations", transform.UnfilledAnnotation)
}

// Plan decides, for each claim, whether it gets data and which disk it gets.
func (r *Restorer) Plan(ctx context.Context) error {
	r.planEmptyDirs()
	if err := r.ReadClaims(ctx); err != nil {
		return err
	}
	oldVolumes, err := r.readOldVolumes(ctx)
	if err != nil {
		return err
	}
	r.storage = &storage{Restorer: r, lackedDrivers: map[string]bool{}, csiDrivers: map[string]bool{}}
	for _, v := range r.All {
		if v.Old = oldVolumes[v.oldName]; v.Result.Outcome != "" {
			continue
		}
		if err := r.storage.considerOldDisk(ctx, v); err != nil {
			return err
		}
		r.chooseData(v)
	}
	if err := r.checkClaimsAreFree(ctx); err != nil {
		return err
	}
	claimed := map[string]bool{}
	for _, v := range r.All {
		claimed[v.oldName] = true
		if err := r.storage.plan(ctx, v); err != nil {
			return err
		}
		if v.Result.Outcome == v1alpha1.OutcomeFailed {
			v.recreate, v.release = false, nil
		}
		if old := r.objects.Contents.Find(kube.PersistentVolumes, selection.Key{Name: v.oldName}); old != nil && !v.recreate {
			old.Skip(v.oldVolumeRule())
		}
	}
	for _, it := range r.objects.Contents.PendingOf(kube.PersistentVolumes) {
		old := oldVolumes[it.Key.Name]
		if !claimed[it.Key.Name] && old != nil && old.Annotations[kube.ProvisionedByAnnotation] != "" && !r.Restore.Spec.ReattachVolumes {
			it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, fmt.Sprintf("it is a provisioned disk whose claim is not being restored; %s restores it", option.ReattachVolumes))
		}
	}
	if err := r.storage.requireSomeDriver(); err != nil {
		return err
	}
	return r.SettleClaimlessVolumes(ctx)
}

// whyNoData says what the backup did instead of capturing a claim's data.
func (v *Volume) whyNoData() string {
	return cmp.Or(v.Saved.Message, v.Saved.Rule, string(v.Saved.Reason), "it did not take the claim's data")
}

// FailUncaptured fails a volume whose capture had failed. wayOut ends the message.
func (v *Volume) FailUncaptured(wayOut string) {
	if v.Saved.Reason == v1alpha1.ReasonUnsupported {
		v.Set(v1alpha1.OutcomeFailed, v1alpha1.ReasonUnsupported, fmt.Sprintf("its data cannot be read by Cofferdam (%s)%s", v.whyNoData(), wayOut))
		return
	}
	v.Fail("the backup failed to capture its data (%s)%s", v.whyNoData(), wayOut)
}

// SkipUncaptured skips a volume whose data the backup left out.
func (v *Volume) SkipUncaptured() {
	v.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNoData, fmt.Sprintf("the backup has no data for it (%s)", v.whyNoData()))
}

// Unfilled reports whether a restore created a claim, and has not finished filling it.
func Unfilled(claim *corev1.PersistentVolumeClaim) bool {
	return claim.Annotations[transform.UnfilledAnnotation] != ""
}

func (v *Volume) oldVolumeRule() transform.Skip {
	switch {
	case v.Live != nil:
		return transform.Skip{Reason: v1alpha1.ReasonClaimExists, Message: "its claim exists"}
	case v.volumeName == v.oldName:
		return transform.Skip{Reason: v1alpha1.ReasonNotRequested, Message: "the cluster has a volume of this name, which its claim gets"}
	}
	return transform.Skip{Reason: v1alpha1.ReasonProvisionedAnew, Message: fmt.Sprintf("its claim gets another volume; %s restores this one", option.ReattachVolumes)}
}

// ReadClaims starts a volume for each selected claim, and looks for the claim in the target.
func (r *Restorer) ReadClaims(ctx context.Context) error {
	claims := r.objects.Contents.Where(func(it *objects.Item) bool { return it.Is(kube.Claims) })
	for _, it := range claims {
		v := &Volume{Item: it, Saved: r.Saved[path.Join(it.Key.Namespace, it.Key.Name)]}
		v.FromDump = r.isFromDump(v.Saved)
		r.All, r.ByClaim[it] = append(r.All, v), v
	}
	return r.objects.Each(ctx, claims, func(ctx context.Context, it *objects.Item, saved kube.Object) error {
		v := r.ByClaim[it]
		v.oldName = saved.Get("spec.volumeName").Str
		d, err := r.objects.Prepare(it, saved)
		if err == nil {
			v.wanted = &corev1.PersistentVolumeClaim{}
			err = runtime.DefaultUnstructuredConverter.FromUnstructured(d.Obj.Object, v.wanted)
		}
		v.Result = v1alpha1.VolumeResult{Namespace: it.Result.Namespace, Claim: it.Result.Name, Block: v.Saved.Block}
		switch {
		case !it.Pending() && r.Restore.Spec.InPlace == nil:
			v.Set(it.Result.Outcome, it.Result.Reason, it.Result.Message+r.ExtractHint(v.Saved))
			return nil
		case err != nil:
			it.Fail(v1alpha1.ReasonModifierFailed, "it was not created: %v", err)
			v.Fail("its claim could not be prepared: %v", err)
			return nil
		case r.objects.AbsentNamespaces[it.Result.Namespace]:
			return nil
		}
		live, err := r.Cluster.Get(ctx, it.Path())
		switch {
		case apierrors.IsNotFound(err) || (err == nil && live.Deleting()):
			v.going = err == nil
			return nil
		case apierrors.IsForbidden(err):
			return fmt.Errorf("missing RBAC: %w", err)
		case err != nil:
			return fmt.Errorf("look for claim %s: %w", v.Result, err)
		}
		v.Live, err = kube.Decode[corev1.PersistentVolumeClaim](live)
		return err
	})
}

func (r *Restorer) readOldVolumes(ctx context.Context) (map[string]*corev1.PersistentVolume, error) {
	var mu sync.Mutex
	volumes := map[string]*corev1.PersistentVolume{}
	return volumes, r.objects.Each(ctx, r.objects.Contents.PendingOf(kube.PersistentVolumes), func(_ context.Context, it *objects.Item, saved kube.Object) error {
		old, err := kube.Decode[corev1.PersistentVolume](saved)
		old.ManagedFields = nil
		mu.Lock()
		defer mu.Unlock()
		volumes[it.Key.Name] = old
		return err
	})
}

// whyDeclined names the option that turns down a volume's data, if one does.
func (r *Restorer) whyDeclined(saved v1alpha1.VolumeResult) string {
	switch spec := r.Restore.Spec; {
	case spec.SkipVolumeData:
		return fmt.Sprintf("%s was given", option.SkipVolumeData)
	case !RestoresSnapshots(spec) && saved.Method != v1alpha1.VolumeMethodLiveCopy:
		return fmt.Sprintf("%s=false restores only live copies", option.RestoreVolumes)
	}
	return ""
}

// chooseData sets fill or clone, or gives the volume its outcome.
func (r *Restorer) chooseData(v *Volume) {
	switch declined := r.whyDeclined(v.Saved); {
	case v.Live != nil && !Unfilled(v.Live) && v.Live.Annotations[transform.AwaitsDumpAnnotation] != "" && (v.FromDump || declined != ""):
		if v.AwaitsDump = declined == ""; v.AwaitsDump {
			v.Set(v1alpha1.OutcomeFilled, "", "")
			v.noteGaps()
			if backup := v.Live.Annotations[transform.AwaitsDumpAnnotation]; backup != r.BackupName() {
				v.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonClaimExists, "")
				v.Result.Warnings = append(v.Result.Warnings, "its files were left as a restore of backup "+backup+" had made them")
			}
		} else {
			v.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, declined)
		}
	case v.Live != nil && !Unfilled(v.Live):
		if v.Saved.Snapshot == "" && !v.IsKept() || declined != "" {
			v.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonClaimExists, "the claim exists, and there is no data to restore")
			return
		}
		if r.Resumed && !v.Live.CreationTimestamp.Before(&r.Restore.CreationTimestamp) {
			v.Set(v1alpha1.OutcomeUnchanged, v1alpha1.ReasonClaimExists, "the claim was made after this restore first began, and is not marked as unfilled")
			return
		}
		wayOut := fmt.Sprintf("%s replaces it", option.InPlace)
		if v.IsKept() {
			wayOut = "only a new claim can be made from a kept snapshot"
		}
		v.Set(v1alpha1.OutcomeLeft, v1alpha1.ReasonClaimExists, "the claim exists, so its data was left as it is; "+wayOut)
	case v.untouched && (declined != "" || v.Saved.Snapshot == "" || v.Saved.Block):
		v.keepOldData() // any other is looked at, and filled if it is empty
	case declined != "":
		v.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotRequested, declined)
	case v.Saved.Snapshot != "":
		v.Fill = true
	case v.IsKept():
		v.Clone = true
	case v.Live != nil:
		v.Fail("an earlier restore left it unfilled, and this backup has no data for it; %s accepts it as it is", option.SkipVolumeData)
	case v.Saved.Outcome == v1alpha1.OutcomeFailed:
		v.FailUncaptured(fmt.Sprintf("; %s restores the claim empty", option.SkipVolumeData))
	default:
		v.SkipUncaptured()
	}
}

// RestoresSnapshots is false under Velero's restorePVs: false.
func RestoresSnapshots(spec v1alpha1.RestoreSpec) bool {
	return spec.RestorePVs == nil || *spec.RestorePVs
}
