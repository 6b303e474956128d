package policy

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/option"
)

// Velero's pod annotations that list the volumes to include in, or exclude from, a live copy.
const (
	OptInAnnotation  = "backup.velero.io/backup-volumes"
	OptOutAnnotation = "backup.velero.io/backup-volumes-excludes"
)

// CaptureMode is how a volume's data should be captured.
type CaptureMode int

// The capture modes.
const (
	// Skip means that a policy leaves the data out.
	Skip CaptureMode = iota + 1
	// Custom means that a policy leaves the data to a Velero plugin.
	Custom
	CopyLive
	// Snapshot requires a CSI snapshot, and does not fall back to a live copy.
	Snapshot
	SnapshotOrCopyLive
	// SnapshotOrSkip is for a claim that a pod opted out of a live copy, and that no pod opted in.
	SnapshotOrSkip
	// OptedOut is for a volume that was opted out of a live copy, and may not be snapshotted either.
	OptedOut
	// NotCopyable is for a volume that a pod opted in, but whose type is never copied.
	NotCopyable
)

// Verdict is a CaptureMode, and what chose it.
type Verdict struct {
	Mode CaptureMode
	Rule string
	// SnapshotClass is the policy's, if it names one.
	SnapshotClass string
}

// VolumeRules decide how each volume of one backup is captured.
type VolumeRules struct {
	policies []volumePolicy
	// optOut says that pods' volumes are copied live unless they are excluded.
	optOut, snapshots bool
}

// NewVolumeRules joins a backup's settings with its document, which may be nil.
func NewVolumeRules(capture v1alpha1.VolumeCapture, document *Document) VolumeRules {
	rules := VolumeRules{optOut: ptr.Deref(capture.DefaultVolumesToFsBackup, false), snapshots: ptr.Deref(capture.SnapshotVolumes, true)}
	if document != nil {
		rules.policies = document.volumes
	}
	return rules
}

// ValidateCapture rejects, as bad input, settings that cannot work.
func ValidateCapture(capture v1alpha1.VolumeCapture) error {
	if timeout := capture.CSISnapshotTimeout; timeout != nil && timeout.Duration < 0 {
		return badinput.Errorf("%s is negative: %s", option.CSISnapshotTimeout, timeout.Duration)
	}
	if pause := capture.MaxPause; pause != nil && pause.Duration < 0 {
		return badinput.Errorf("%s is negative: %s", option.MaxPause, pause.Duration)
	}
	if key := capture.VolumeGroupSnapshotLabelKey; key != "" && len(validation.IsQualifiedName(key)) > 0 {
		return badinput.Errorf("%s: %q cannot be the key of a label", option.VolumeGroupLabelKey, key)
	}
	seen := map[string]bool{}
	for _, pair := range capture.SnapshotClasses {
		driver, class := strings.ToLower(strings.TrimSpace(pair.Driver)), strings.ToLower(strings.TrimSpace(pair.Class))
		switch {
		case len(validation.IsDNS1123Subdomain(driver)) > 0:
			return badinput.Errorf("%s: %q cannot be the name of a CSI driver", option.SnapshotClass, pair.Driver)
		case len(validation.IsDNS1123Subdomain(class)) > 0:
			return badinput.Errorf("%s: %q cannot be the name of a VolumeSnapshotClass", option.SnapshotClass, pair.Class)
		case seen[driver]:
			return badinput.Errorf("%s: driver %s is given twice", option.SnapshotClass, driver)
		}
		seen[driver] = true
	}
	return nil
}

// HasPolicies reports whether there is any volume policy.
func (r VolumeRules) HasPolicies() bool { return len(r.policies) > 0 }

// Warnings names the parts of the policies that have no effect.
func (r VolumeRules) Warnings() (warnings []string) {
	for _, p := range r.policies {
		warnings = append(warnings, p.warnings...)
	}
	return warnings
}

func (r VolumeRules) match(f volumeFacts) (Verdict, bool) {
	for i := range r.policies {
		if r.policies[i].conditions.match(f) {
			return r.policies[i].verdict, true
		}
	}
	return Verdict{}, false
}

// ByPolicy returns the verdict of the first policy that matches a claim. pv may be nil.
func (r VolumeRules) ByPolicy(claim *corev1.PersistentVolumeClaim, pv *corev1.PersistentVolume) (Verdict, bool) {
	return r.match(claimFacts(claim, pv))
}

// ByPods returns the verdict on a claim that no policy matches, given the pods that name it.
func (r VolumeRules) ByPods(claim string, pods []*corev1.Pod) Verdict {
	var optedOut Verdict
	for _, pod := range pods {
		for i := range pod.Spec.Volumes {
			if volume := &pod.Spec.Volumes[i]; podindex.ClaimOf(pod, volume) == claim {
				switch verdict := r.byAnnotations(pod, volume.Name); verdict.Mode {
				case CopyLive:
					return verdict
				case OptedOut:
					optedOut = verdict
				}
			}
		}
	}
	switch {
	case optedOut.Mode == OptedOut && r.snapshots:
		return Verdict{Mode: SnapshotOrSkip, Rule: optedOut.Rule}
	case optedOut.Mode == OptedOut:
		return optedOut
	case r.snapshots:
		return Verdict{Mode: SnapshotOrCopyLive, Rule: "the default"}
	}
	return Verdict{Mode: CopyLive, Rule: fmt.Sprintf("%s=false", option.SnapshotVolumes)}
}

// byAnnotations applies a pod's opt-in and opt-out annotations. It returns CopyLive, OptedOut or the zero Verdict.
func (r VolumeRules) byAnnotations(pod *corev1.Pod, volume string) Verdict {
	switch {
	case r.optOut && slices.Contains(listed(pod, OptOutAnnotation), volume):
		return Verdict{Mode: OptedOut, Rule: "the opt-out annotation of pod " + pod.Name}
	case slices.Contains(listed(pod, OptInAnnotation), volume):
		return Verdict{Mode: CopyLive, Rule: "the opt-in annotation of pod " + pod.Name}
	case r.optOut:
		return Verdict{Mode: CopyLive, Rule: option.DefaultVolumesToFsBackup.String()}
	}
	return Verdict{}
}

func listed(pod *corev1.Pod, annotation string) (names []string) {
	for name := range strings.SplitSeq(pod.Annotations[annotation], ",") {
		if name = strings.ToLower(strings.TrimSpace(name)); name != "" {
			names = append(names, name)
		}
	}
	return names
}

// neverCopied are the volume types whose content belongs to the node, an image or an API object.
var neverCopied = []string{"hostPath", "secret", "configMap", "projected", "downwardAPI", "image"}

// MayCopy reports whether a pod's volume of this type could be copied without an annotation that asks for it.
func (r VolumeRules) MayCopy(volumeType string) bool {
	return volumeType != "persistentVolumeClaim" && volumeType != "ephemeral" && !slices.Contains(neverCopied, volumeType) &&
		(r.optOut || slices.ContainsFunc(r.policies, func(p volumePolicy) bool { return p.verdict.Mode == CopyLive }))
}

// ForPodVolume returns the verdict on a volume that has no claim, or false if nothing asks for its data.
func (r VolumeRules) ForPodVolume(pod *corev1.Pod, volume *corev1.Volume) (Verdict, bool) {
	asked := r.byAnnotations(pod, volume.Name)
	if slices.Contains(neverCopied, typeOf(&volume.VolumeSource)) {
		return Verdict{Mode: NotCopyable, Rule: asked.Rule}, asked.Mode == CopyLive && asked.Rule != option.DefaultVolumesToFsBackup.String()
	}
	if verdict, matched := r.match(podVolumeFacts(&volume.VolumeSource)); matched {
		return verdict, verdict.Mode == CopyLive || asked.Mode != 0
	}
	return asked, asked.Mode != 0
}

// Annotated reports whether a pod with these annotations opts in or out.
func Annotated(annotations map[string]string) bool {
	return annotations[OptInAnnotation] != "" || annotations[OptOutAnnotation] != ""
}

// AnnotationWarnings names the volumes that a pod's annotations list and the pod lacks.
func AnnotationWarnings(pod *corev1.Pod) (warnings []string) {
	var names []string
	for i := range pod.Spec.Volumes {
		names = append(names, pod.Spec.Volumes[i].Name)
	}
	for _, annotation := range []string{OptInAnnotation, OptOutAnnotation} {
		for _, name := range listed(pod, annotation) {
			if !slices.Contains(names, name) {
				warnings = append(warnings, fmt.Sprintf("pod %s/%s has no volume %.80q, which its annotation %s lists%s",
					pod.Namespace, pod.Name, name, annotation, badinput.Nearest(name, names)))
			}
		}
	}
	return warnings
}
