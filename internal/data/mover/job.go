package mover

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	moverContainer = "mover"
	// finishedJobTTL is how long the result, and the key, of an abandoned mover are kept.
	finishedJobTTL = 10 * time.Minute
	moverGrace     = 10 * time.Second
)

func (r *Runner) jobs() batchclient.JobInterface { return r.client.BatchV1().Jobs(r.config.Namespace) }

func (r *Runner) moverPods() coreclient.PodInterface {
	return r.client.CoreV1().Pods(r.config.Namespace)
}

func (r *Runner) cacheFor(o order) *resource.Quantity {
	if !o.movesData() || r.config.DataPath.Cache.Limit == nil {
		return &resource.Quantity{}
	}
	return new(r.config.DataPath.Cache.Limit.DeepCopy())
}

// newJob returns a Job that is suspended.
func (r *Runner) newJob(o order, booked booking) (*batchv1.Job, error) {
	name := r.newName(mark.Mover)
	bookedJSON, err := json.Marshal(booked)
	if err != nil {
		return nil, err
	}
	workJSON, err := json.Marshal(o.work)
	if err != nil {
		return nil, err
	}
	pod := corev1.PodTemplateSpec{ObjectMeta: r.podMeta("", "", mark.Mover), Spec: r.moverPod(name, o)}
	pod.Labels[mark.Job], pod.Annotations[mark.Job], pod.Annotations[mark.Claim] = name, name, o.work.Label
	pod.Annotations[mark.Booking], pod.Annotations[mark.Work] = string(bookedJSON), string(workJSON)
	if !o.confinement.baseline() { // GKE Autopilot would keep such a pod for nodes of its own
		pod.Annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "false"
	}
	if o.account != nil {
		if err := signInWith(&pod, o.account); err != nil {
			return nil, err
		}
	}
	job := r.jobAround(name, pod)
	job.Spec.Suspend = new(true)
	return job, nil
}

// jobAround returns the Job for a mover's pod, which carries all that it takes to make one.
func (r *Runner) jobAround(name string, pod corev1.PodTemplateSpec) *batchv1.Job {
	meta := r.meta(r.config.Namespace, name, mark.Mover)
	for _, key := range []string{mark.Booking, mark.Claim, mark.Work} {
		meta.Annotations[key] = pod.Annotations[key]
	}
	pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: mark.Gate}}
	return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{
		// The usual selector names the Job's UID, so no later Job could adopt its pod.
		ManualSelector:          new(true),
		Selector:                &metav1.LabelSelector{MatchLabels: r.podLabels(name)},
		BackoffLimit:            new(int32(0)),
		PodReplacementPolicy:    new(batchv1.Failed),
		ActiveDeadlineSeconds:   new(int64(agent.MoverExpiry.Seconds())),
		TTLSecondsAfterFinished: new(int32(finishedJobTTL.Seconds())),
		Template:                pod,
	}}
}

// newSecret holds the mover's task. It has the Job's name, and goes when the Job does.
func (r *Runner) newSecret(ctx context.Context, job *batchv1.Job, o order) (*corev1.Secret, error) {
	task := o.task
	task.Block, task.PodUID, task.OwnClaim = o.place.block, string(o.place.podUID), o.place.claim != nil || o.confinement.NoHostPaths
	if o.task.Round != nil && o.confinement.NoHostPaths {
		round := *task.Round
		task.Round, round.NoPause = &round, NoPause
	}
	if o.store != nil {
		// Each mover gets credentials that are fresh, or none.
		repo, err := r.config.repositoryForPods(ctx, o.store.repo)
		if err != nil {
			return nil, transientError{err}
		}
		repo.Proxy = o.store.proxy
		if o.account != nil {
			repo.Credentials = repository.Credentials{}
		}
		repo.ReadOnly = task.Operation != agent.Backup && task.Operation != agent.LastRound
		if r.cacheFor(o).IsZero() {
			repo.Cache.Limit = nil
		} else {
			repo.CacheDir = agent.CacheDir
		}
		repo.IndexDir = agent.IndexDir
		task.Repository, task.Relayed, task.Patient = &repo, o.relayed(), o.store.opened.Load() && !o.relayed()
	}
	data, err := json.Marshal(task)
	if err != nil {
		return nil, fmt.Errorf("encode the mover's task: %w", err)
	}
	meta := r.meta(job.Namespace, job.Name, mark.Mover)
	meta.OwnerReferences = []metav1.OwnerReference{secretOwner(job)}
	return &corev1.Secret{ObjectMeta: meta, Immutable: new(true), Data: map[string][]byte{agent.TaskFile: data}}, nil
}

func secretOwner(job *batchv1.Job) metav1.OwnerReference {
	return metav1.OwnerReference{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}
}
