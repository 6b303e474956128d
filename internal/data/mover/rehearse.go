package mover

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

// Rehearsal asks admission about the pods that a run would make, and stores nothing. A pod passes
// where admission cannot be asked, as in a namespace that does not exist yet. It is safe for concurrent use.
type Rehearsal struct {
	runner *Runner
	// holders has the answer for each namespace and set of workload labels.
	holders sync.Map
	// movers has it for each kind of mover.
	movers sync.Map
}

// Rehearse needs neither config's Repo nor its Image.
func Rehearse(client kubernetes.Interface, config Config) *Rehearsal {
	config = config.withDefaults()
	return &Rehearsal{runner: &Runner{config: config, client: client, id: lease.RunID(config.Run), labels: config.fitter(client)}}
}

// Trial describes a mover to try.
type Trial struct {
	Operation agent.Operation
	// Snapshot is for the mover that reads a snapshot's temporary claim.
	Snapshot bool
	Block    bool
	// Pod and PodVolume name a volume that is no claim.
	Pod       *corev1.Pod
	PodVolume string
	// Volume is the claim's, if it has one yet. InUse says that a pod has it mounted.
	Volume *corev1.PersistentVolume
	InUse  bool
}

// Mover tries the pod, the Job and any alias of a mover, and returns what it would have to do without.
func (r *Rehearsal) Mover(ctx context.Context, t Trial) (Confinement, error) {
	config := r.runner.config
	if config.Image == "" { // a policy on images would refuse any that stood in
		return Confinement{}, nil
	}
	o, err := t.order(config)
	if err != nil {
		return Confinement{}, err
	}
	type answer struct {
		confinement Confinement
		err         error
	}
	// One volume of each type stands for the rest.
	key := fmt.Sprint(o.kind(), t.Pod != nil, pluginOf(&cmp.Or(t.Volume, trialVolume(t.Block)).Spec.PersistentVolumeSource))
	ask, _ := r.movers.LoadOrStore(key, sync.OnceValue(func() answer {
		if o.confinement, err = r.runner.askAdmission(ctx, o); err != nil {
			return answer{err: fmt.Errorf("the cluster refuses the mover's pod in namespace %s: %w", config.Namespace, err)}
		}
		job := &batchv1.Job{ObjectMeta: r.runner.meta(config.Namespace, r.runner.newName(mark.Mover), mark.Mover)}
		return answer{o.confinement, r.runner.createAliases(ctx, job, o, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})}
	}))
	found := ask.(func() answer)()
	if found.err == nil && found.confinement.NoHostPaths {
		found.err = o.place.checkReach()
	}
	return found.confinement, found.err
}

func (t Trial) order(config Config) (o order, err error) {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "trial"}, Spec: corev1.PodSpec{NodeName: "trial"}}
	o.task.Operation = t.Operation
	switch {
	case t.Snapshot:
		o.place = place{block: t.Block, claim: &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Name: "trial"}}}
	case t.Pod != nil:
		o.place, err = placeInPod(config.KubeletDir, t.Pod, t.PodVolume)
		o.place.node = cmp.Or(o.place.node, pod.Spec.NodeName)
	default:
		o.place, err = placeOf(config.KubeletDir, pod, cmp.Or(t.Volume, trialVolume(t.Block)))
		o.place.vacated = !t.InUse
	}
	if t.Operation == agent.LastRound {
		o.place, o.roundPlaces = place{node: o.place.node}, []place{o.place}
		o.task.Round = &agent.RoundTask{Volumes: make([]agent.RoundVolume, 1)}
	}
	return o, err
}

// trialVolume stands for one that is yet to be provisioned.
func trialVolume(block bool) *corev1.PersistentVolume {
	volume := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "trial"}, Spec: corev1.PersistentVolumeSpec{
		AccessModes:            []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
		Capacity:               corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")},
		PersistentVolumeSource: corev1.PersistentVolumeSource{CSI: &corev1.CSIPersistentVolumeSource{Driver: "trial", VolumeHandle: "trial"}},
	}}
	if block {
		volume.Spec.VolumeMode = new(corev1.PersistentVolumeBlock)
	}
	return volume
}

// Holder tries the holder of a claim. workload may be nil.
func (r *Rehearsal) Holder(ctx context.Context, claim *corev1.PersistentVolumeClaim, workload *corev1.Pod) error {
	h := holding{claims: []*corev1.PersistentVolumeClaim{claim}, workload: workload}
	answer, _ := r.holders.LoadOrStore(fmt.Sprint(claim.Namespace, h.labels()), sync.OnceValue(func() (refusal error) {
		for _, size := range holderSizes(workload) {
			pod := r.runner.newHolder(h)
			container := &pod.Spec.Containers[0]
			if container.Image == "" && workload != nil && len(workload.Spec.Containers) > 0 {
				container.Image = workload.Spec.Containers[0].Image
			}
			container.Image, container.Resources = cmp.Or(container.Image, mark.Product), size
			err := r.runner.labels.Fit(ctx, pod, h.labels())
			if err == nil {
				return nil
			}
			refusal = cmp.Or(refusal, fmt.Errorf("the cluster refuses a holder pod in %s: %w", claim.Namespace, err))
		}
		return refusal
	}))
	return answer.(func() error)()
}
