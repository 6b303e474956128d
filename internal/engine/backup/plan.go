package backup

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

const claimStateRule = "the claim's state"

// plan says what a backup does with volumes and hooks. A dry run prints it, and a real run applies it.
type plan struct {
	volumes []*volume
	pods    *podindex.Index
	// known has every pod of the index.
	known  []*corev1.Pod
	groups []*group
	// halfWritten lists the claims that a restore had marked when they were listed.
	halfWritten []selection.Key
}

// volume is a claim, or a pod's volume that has none.
type volume struct {
	// result is what is expected, and later what happened. Outcome is empty until it is decided.
	result  v1alpha1.VolumeResult
	verdict policy.Verdict

	claim *corev1.PersistentVolumeClaim
	// pv is nil if it is missing or may not be read.
	pv  *corev1.PersistentVolume
	pod *corev1.Pod
	// plannedSnapshot is set if the volume is snapshotted.
	plannedSnapshot *plannedSnapshot
	rank            int
	// exclude has the globs of the paths to leave out.
	exclude          []string
	consistencyGroup *consistencyGroup
	// found is what its first live copy saw, and plannedWarnings counts the warnings from before that.
	found           filetree.Stability
	plannedWarnings int
	// hooked says that one of its pods has a pre hook and a post hook. A pre hook alone can flush an application, but not hold it.
	hooked bool
	// reached is what it has in common with the rest of its consistency group, if anything.
	reached v1alpha1.Consistency
	// resumed says that result is that of an earlier attempt.
	resumed bool
}

// plannedSnapshot is one VolumeSnapshot or VolumeGroupSnapshot to take.
type plannedSnapshot struct {
	request csisnapshot.Request
	// volumes are in the request's order.
	volumes []*volume
}

func (v *volume) uid() types.UID {
	if v.claim == nil {
		return v.pod.UID
	}
	return v.claim.UID
}

// users returns the pods that have the volume and have not finished.
func (v *volume) users(pods *podindex.Index) []*corev1.Pod {
	if v.claim == nil {
		return []*corev1.Pod{v.pod}
	}
	return slices.DeleteFunc(pods.ByClaim(v.claim.Namespace, v.claim.Name), podindex.Finished)
}

func (v *volume) take(method v1alpha1.VolumeMethod, rule string) {
	v.result.Outcome, v.result.Method, v.result.Rule = v1alpha1.OutcomeCaptured, method, rule
}

func (v *volume) skip(reason v1alpha1.Reason, rule, message string) {
	v.result.Outcome, v.result.Reason, v.result.Rule, v.result.Message = v1alpha1.OutcomeSkipped, reason, rule, message
}

func (v *volume) fail(reason v1alpha1.Reason, message string) {
	v.result.Outcome, v.result.Reason, v.result.Message = v1alpha1.OutcomeFailed, reason, message
	v.result.Quiesced, v.result.Kept = false, nil
}

func (v *volume) warn(warnings ...string) { v.result.Warnings = append(v.result.Warnings, warnings...) }

func (v *volume) undecided() bool { return v.result.Outcome == "" }

func (v *volume) captured() bool { return v.result.Outcome == v1alpha1.OutcomeCaptured }

// planVolumes decides how each volume is captured, and which hooks run around it. It only reads.
func (c *objectCapture) planVolumes(ctx context.Context) (*plan, error) {
	p := &plan{}
	for _, claim := range c.claims {
		p.volumes = append(p.volumes, &volume{claim: claim, result: v1alpha1.VolumeResult{Namespace: claim.Namespace, Claim: claim.Name}})
	}
	if c.backup.Spec.SkipVolumeData {
		c.skipAll(p)
		return p, nil
	}
	if err := c.readVolumes(ctx); err != nil {
		return nil, err
	}
	wanted := map[selection.Key]bool{}
	for _, v := range p.volumes {
		v.pv = c.volumes[v.claim.Spec.VolumeName]
		v.verdict, _ = c.rules.ByPolicy(v.claim, v.pv)
		v.settleByState()
		if v.claim.Labels[mark.Overwriting] != "" {
			p.halfWritten = append(p.halfWritten, claimKey(v))
		}
	}
	if err := c.settleOverwritten(ctx, p.volumes); err != nil {
		return nil, err
	}
	for _, v := range p.volumes {
		if v.undecided() {
			wanted[selection.Key{Namespace: v.claim.Namespace, Name: v.claim.Name}] = true
		}
	}
	pods, err := c.decodePods(ctx, wanted)
	if err != nil {
		return nil, err
	}
	p.pods, p.known = pods.index, pods.all
	for _, v := range p.volumes {
		if v.undecided() && v.verdict.Mode == 0 {
			v.verdict = c.rules.ByPods(v.claim.Name, p.pods.ByClaim(v.claim.Namespace, v.claim.Name))
		}
		v.settleByVerdict()
	}
	if err := c.planSnapshots(ctx, p.volumes); err != nil {
		return nil, err
	}
	for _, pod := range pods.all {
		c.report.Warnings = append(c.report.Warnings, policy.AnnotationWarnings(pod)...)
	}
	for _, pod := range pods.asking {
		p.volumes = append(p.volumes, c.podVolumes(pod)...)
	}
	for _, v := range p.volumes {
		v.planExclusions(c.backup.Spec.ExcludedPaths)
	}
	p.groups = c.formGroups(p.volumes, pods)
	for _, g := range p.groups {
		c.formConsistencyGroups(g, p.pods)
	}
	c.report.Warnings = append(c.report.Warnings, idleHooks(c.backup.Spec.Hooks, p.hooks())...)
	return p, nil
}

func (c *objectCapture) skipAll(p *plan) {
	flag := option.SkipVolumeData.String()
	for _, v := range p.volumes {
		v.skip(v1alpha1.ReasonNotRequested, flag, flag+" was given")
	}
	if len(c.backup.Spec.Hooks.Resources) > 0 {
		c.report.Warnings = append(c.report.Warnings, "no hook is run, since "+flag+" was given")
	}
}

// settleByState decides the claims that no method could serve, unless a policy skips them anyway.
func (v *volume) settleByState() {
	switch claim := v.claim; {
	case v.verdict.Mode == policy.Skip:
		v.settleByVerdict()
		return
	case claim.Annotations[transform.UnfilledAnnotation] != "":
		v.fail(v1alpha1.ReasonIncomplete, "a restore has not finished filling the claim: resume it, or remove the annotation "+transform.UnfilledAnnotation)
	case claim.Annotations[transform.AwaitsDumpAnnotation] != "":
		v.fail(v1alpha1.ReasonIncomplete, "a restore has not loaded the dump of its database: resume it, or remove the annotation "+transform.AwaitsDumpAnnotation)
	case claim.Status.Phase == corev1.ClaimLost:
		v.fail(v1alpha1.ReasonUnavailable, "the claim has lost its volume "+claim.Spec.VolumeName)
	case claim.Spec.VolumeName == "", v.namesOthersVolume():
		v.skip(v1alpha1.ReasonNotBound, claimStateRule, "the claim has no volume yet, and so no data")
	default:
		return
	}
	v.result.Rule = claimStateRule
}

// namesOthersVolume is true of a claim that asks for a volume which another claim has. Anyone can write such a claim.
func (v *volume) namesOthersVolume() bool {
	if v.pv == nil || v.pv.Spec.ClaimRef == nil || v.claim.Status.Phase == corev1.ClaimBound {
		return false
	}
	return v.pv.Spec.ClaimRef.Namespace != v.claim.Namespace || v.pv.Spec.ClaimRef.Name != v.claim.Name
}

// settleByVerdict decides all but the volumes that may be snapshotted.
func (v *volume) settleByVerdict() {
	if !v.undecided() {
		return
	}
	switch rule := v.verdict.Rule; v.verdict.Mode {
	case policy.CopyLive:
		v.take(v1alpha1.VolumeMethodLiveCopy, rule)
	case policy.Skip:
		v.skip(v1alpha1.ReasonPolicy, rule, rule+" skips it")
	case policy.OptedOut:
		v.skip(v1alpha1.ReasonOptedOut, rule, rule+" lists it")
	case policy.Custom:
		v.result.Rule = rule
		v.fail(v1alpha1.ReasonUnsupported, rule+" has the action custom, which leaves the volume to a plugin, and Cofferdam has none: use skip, snapshot or fs-backup")
	case policy.NotCopyable:
		v.skip(v1alpha1.ReasonUnsupported, rule, "a volume of this type is never copied")
		v.warn("it is not copied, although " + rule + " lists it: hostPath, secret, configMap, projected, downwardAPI and image volumes never are")
	}
}

// podVolumes returns those of a pod's volumes that have no claim, and that something asks for.
func (c *objectCapture) podVolumes(pod *corev1.Pod) (volumes []*volume) {
	for i := range pod.Spec.Volumes {
		source := &pod.Spec.Volumes[i]
		if podindex.ClaimOf(pod, source) != "" {
			continue
		}
		verdict, asked := c.rules.ForPodVolume(pod, source)
		if !asked {
			continue
		}
		v := &volume{pod: pod, verdict: verdict, result: v1alpha1.VolumeResult{Namespace: pod.Namespace, Pod: pod.Name, Volume: source.Name}}
		switch rule := verdict.Rule; {
		case verdict.Mode == policy.Snapshot:
			v.skip(v1alpha1.ReasonUnsupported, rule, "only a claim can be snapshotted")
			v.warn("it is not captured: " + rule + " asks for a snapshot, which only a claim can have")
		case verdict.Mode == policy.CopyLive && pod.Status.Phase != corev1.PodRunning:
			v.skip(v1alpha1.ReasonNoData, rule, fmt.Sprintf("its pod is %s, not Running", pod.Status.Phase))
		case verdict.Mode == policy.CopyLive && !mover.UsesVolume(pod, source.Name):
			v.skip(v1alpha1.ReasonNoData, rule, "no container mounts it")
		default:
			v.settleByVerdict()
		}
		volumes = append(volumes, v)
	}
	return volumes
}

func (p *plan) uses(method v1alpha1.VolumeMethod) bool {
	return slices.ContainsFunc(p.volumes, func(v *volume) bool { return v.result.Method == method })
}

func (p *plan) results() []v1alpha1.VolumeResult {
	var results []v1alpha1.VolumeResult
	for _, v := range p.volumes {
		failIfTorn(&v.result)
		results = append(results, v.result)
	}
	return results
}

// preview returns what applying the plan would report, as far as that can be known beforehand.
func (p *plan) preview() ([]v1alpha1.VolumeResult, []v1alpha1.HookResult) {
	for _, g := range p.groups {
		if _, err := hook.Refusal(g.hooks); err != nil {
			g.failByHook(err)
		}
	}
	return p.results(), hook.Preview(p.hooks())
}

func (v *volume) block() bool {
	return v.claim != nil && kube.IsBlock(v.claim.Spec.VolumeMode)
}
