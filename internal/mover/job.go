package mover

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	batchclient "k8s.io/client-go/kubernetes/typed/batch/v1"

	"cofferdam.dev/cofferdam/internal/mover/agent"
	"cofferdam.dev/cofferdam/internal/mover/mark"
)

const (
	moverContainer = "mover"
	// finishedJobTTL is how long the result, and the key, of an abandoned mover are kept.
	finishedJobTTL = 10 * time.Minute
	moverGrace     = 10 * time.Second
)

// order is everything that shapes one mover.
type order struct {
	task  agent.Task
	claim *corev1.PersistentVolumeClaim // nil for a probe
	place place
	// progressed, if set, is called each time that the mover reports progress.
	progressed func()
}

func (o order) writes() bool { return o.task.Operation == agent.Restore }

func (o order) movesData() bool { return o.writes() || o.task.Operation == agent.Backup }

func (o order) claimName() string {
	if o.claim == nil {
		return ""
	}
	return o.claim.Namespace + "/" + o.claim.Name
}

// refusal classifies an admission error. A privileged mover may be refused where others pass.
func (o order) refusal(err error) error {
	if o.place.block {
		return err
	}
	return setupError{err}
}

func (r *Runner) jobs() batchclient.JobInterface { return r.client.BatchV1().Jobs(r.config.Namespace) }

func (r *Runner) relayed() bool { return r.repo.Location.IsDirectory() }

func (r *Runner) cacheFor(o order) *resource.Quantity {
	if !o.movesData() {
		return &resource.Quantity{}
	}
	return new(r.config.DataPath.Cache.Limit.DeepCopy())
}

func (r *Runner) newJob(o order, booked booking) (*batchv1.Job, error) {
	name := r.newName(mark.Mover)
	bookedJSON, err := json.Marshal(booked)
	if err != nil {
		return nil, err
	}
	meta := r.meta(r.config.Namespace, name, mark.Mover)
	meta.Annotations[mark.Booking] = string(bookedJSON)
	meta.Annotations[mark.Claim] = o.claimName()
	return &batchv1.Job{ObjectMeta: meta, Spec: batchv1.JobSpec{
		Suspend:                 new(true),
		BackoffLimit:            new(int32(0)),
		PodReplacementPolicy:    new(batchv1.Failed),
		ActiveDeadlineSeconds:   new(int64(agent.MoverPatience.Seconds())),
		TTLSecondsAfterFinished: new(int32(finishedJobTTL.Seconds())),
		Template:                corev1.PodTemplateSpec{ObjectMeta: r.podMeta("", "", mark.Mover), Spec: r.moverPod(name, o)},
	}}, nil
}

// newSecret holds the mover's task. It has the Job's name, and goes when the Job does.
func (r *Runner) newSecret(job *batchv1.Job, o order) (*corev1.Secret, error) {
	task := o.task
	task.Block, task.PodUID = o.place.block, string(o.place.podUID)
	if task.Operation != agent.Look {
		repo := r.repo
		repo.ReadOnly = task.Operation != agent.Backup
		if r.cacheFor(o).IsZero() {
			repo.Cache.Limit = resource.Quantity{}
		} else {
			repo.CacheDir = agent.CacheDir
		}
		task.Repository, task.Relayed = &repo, r.relayed()
	}
	data, err := json.Marshal(task)
	if err != nil {
		return nil, fmt.Errorf("encode the mover's task: %w", err)
	}
	meta := r.meta(job.Namespace, job.Name, mark.Mover)
	meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "batch/v1", Kind: "Job", Name: job.Name, UID: job.UID}}
	return &corev1.Secret{ObjectMeta: meta, Immutable: new(true), Data: map[string][]byte{agent.TaskFile: data}}, nil
}

func (r *Runner) moverPod(secret string, o order) corev1.PodSpec {
	settings := r.config.DataPath.Mover
	spec := corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(moverGrace.Seconds())),
		PriorityClassName:             settings.PriorityClassName,
		ImagePullSecrets:              references(settings.ImagePullSecrets),
		Tolerations:                   slices.Concat(settings.Tolerations, o.place.tolerations),
		Containers: []corev1.Container{{
			Name:                     moverContainer,
			Image:                    r.config.Image,
			ImagePullPolicy:          corev1.PullIfNotPresent,
			Args:                     []string{"mover", agent.CommandRun},
			Env:                      moverEnv(settings.Resources),
			Resources:                *settings.Resources.DeepCopy(),
			SecurityContext:          moverSecurity(o),
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}
	addVolume(&spec, corev1.VolumeMount{Name: "task", MountPath: agent.TaskDir, ReadOnly: true},
		corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: secret, DefaultMode: new(int32(0o400))}})
	if o.place.node == "" {
		spec.NodeSelector = map[string]string{corev1.LabelOSStable: "linux"}
		return spec
	}
	requireNode(&spec, o.place.node)
	// Neither type creates what is missing: an empty directory must not pass for the volume.
	kind := corev1.HostPathDirectory
	if o.place.block {
		kind = corev1.HostPathBlockDev
	}
	addVolume(&spec, corev1.VolumeMount{Name: "volume", MountPath: agent.VolumePath, ReadOnly: !o.writes()},
		corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: o.place.path, Type: &kind}})
	r.addCache(&spec, *r.cacheFor(o))
	return spec
}

func (r *Runner) addCache(spec *corev1.PodSpec, size resource.Quantity) {
	if size.IsZero() {
		return
	}
	mount := corev1.VolumeMount{Name: "cache", MountPath: agent.CacheDir}
	if class := r.config.DataPath.Cache.StorageClass; class != "" {
		addVolume(spec, mount, corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{
			VolumeClaimTemplate: &corev1.PersistentVolumeClaimTemplate{
				ObjectMeta: r.meta("", "", mark.Mover),
				Spec: corev1.PersistentVolumeClaimSpec{
					AccessModes:      []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce},
					StorageClassName: &class,
					Resources:        corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
				},
			},
		}})
		return
	}
	addVolume(spec, mount, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{SizeLimit: &size}})
	resources := &spec.Containers[0].Resources
	if resources.Requests == nil {
		resources.Requests = corev1.ResourceList{}
	}
	grow := func(list corev1.ResourceList) {
		sum := size.DeepCopy()
		sum.Add(list[corev1.ResourceEphemeralStorage])
		list[corev1.ResourceEphemeralStorage] = sum
	}
	grow(resources.Requests)
	if _, limited := resources.Limits[corev1.ResourceEphemeralStorage]; limited {
		grow(resources.Limits)
	}
}

func moverEnv(resources corev1.ResourceRequirements) []corev1.EnvVar {
	// The root filesystem is read-only, and every runtime provides a small /dev/shm.
	env := []corev1.EnvVar{{Name: "TMPDIR", Value: "/dev/shm"}, {Name: "HOME", Value: "/dev/shm"}}
	if limit := resources.Limits.Memory().Value(); limit > 0 {
		env = append(env, corev1.EnvVar{Name: "GOMEMLIMIT", Value: strconv.FormatInt(limit-limit/5, 10)})
	}
	return env
}

func moverSecurity(o order) *corev1.SecurityContext {
	security := &corev1.SecurityContext{RunAsUser: new(int64(0)), RunAsGroup: new(int64(0)), ReadOnlyRootFilesystem: new(true)}
	if o.place.block {
		// Only a privileged container may open a device that the kubelet did not give it.
		security.Privileged = new(true)
		return security
	}
	security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	security.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"} // may touch another pod's files
	security.Capabilities = &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	// Without SYS_ADMIN, trusted.* extended attributes are silently invisible.
	switch o.task.Operation {
	case agent.Look:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE"}
	case agent.Backup:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER", "SYS_ADMIN"}
	case agent.Restore:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER", "SYS_ADMIN", "CHOWN", "FSETID", "MKNOD", "SETFCAP"}
	case agent.Probe:
	}
	return security
}

func addVolume(spec *corev1.PodSpec, mount corev1.VolumeMount, source corev1.VolumeSource) {
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source})
	spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, mount)
}

func references(names []string) []corev1.LocalObjectReference {
	var references []corev1.LocalObjectReference
	for _, name := range names {
		references = append(references, corev1.LocalObjectReference{Name: name})
	}
	return references
}
