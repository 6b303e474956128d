package mover

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
)

// Rehearsal asks admission about the pods that a run would make, and stores nothing. A pod passes
// where admission cannot be asked, as in a namespace that does not exist yet. It is safe for concurrent use.
type Rehearsal struct {
	runner *Runner
	// holders has the answer for each namespace and set of workload labels.
	holders sync.Map
}

// Rehearse needs neither config's Repo nor its Image.
func Rehearse(client kubernetes.Interface, config Config) *Rehearsal {
	config = config.withDefaults()
	return &Rehearsal{runner: &Runner{config: config, client: client, id: lease.RunID(config.Run), labels: config.fitter(client)}}
}

// Mover tries the pod of a mover that reads, or of one that writes.
func (r *Rehearsal) Mover(ctx context.Context, writes bool) error {
	config := r.runner.config
	if config.Image == "" { // a policy on images would refuse any that stood in
		return nil
	}
	o := order{task: agent.Task{Operation: agent.Backup}, place: place{path: config.KubeletDir + "/pods"}}
	if writes {
		o.task.Operation = agent.Restore
	}
	job, err := r.runner.newJob(o, booking{})
	if err != nil {
		return err
	}
	if err := r.runner.labels.Fit(ctx, podlabel.PodOf(job), nil); err != nil {
		return fmt.Errorf("the cluster refuses the mover's pod in namespace %s: %w", config.Namespace, err)
	}
	return nil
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
