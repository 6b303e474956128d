package mover

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
)

func (r *Runner) moverPod(job string, o order) corev1.PodSpec {
	settings := r.config.DataPath.Mover
	spec := corev1.PodSpec{
		RestartPolicy:                 corev1.RestartPolicyNever,
		AutomountServiceAccountToken:  new(false),
		EnableServiceLinks:            new(false),
		TerminationGracePeriodSeconds: new(int64(moverGrace.Seconds())),
		PriorityClassName:             settings.PriorityClassName,
		ImagePullSecrets:              References(settings.ImagePullSecrets),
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
		corev1.VolumeSource{Secret: &corev1.SecretVolumeSource{SecretName: job, DefaultMode: new(int32(0o400))}})
	if o.place.node == "" {
		spreadOverNodes(&spec, o.place.within)
	} else {
		requireNode(&spec, o.place.node)
	}
	o.place.mountAt(&spec, corev1.VolumeMount{Name: "volume", MountPath: agent.VolumePath, ReadOnly: !o.writes()}, o.confinement, aliasName(job, 0))
	for i, at := range o.batchPlaces {
		at.mountAt(&spec, corev1.VolumeMount{Name: fmt.Sprint("volume-", i), MountPath: agent.RoundPath(i), ReadOnly: true}, o.confinement, "")
	}
	r.addCache(&spec, *r.cacheFor(o))
	// Without this directory, a mover keeps all of the index in memory.
	if o.store != nil && o.store.repo.HasLargeIndex() {
		addVolume(&spec, corev1.VolumeMount{Name: "index", MountPath: agent.IndexDir}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	}
	if o.task.Operation == agent.LastRound {
		addRound(&spec, job, o)
	}
	return spec
}

// checkCacheClass does without a cache if its claims could take a volume that is not theirs.
func (r *Runner) checkCacheClass(ctx context.Context) error {
	cache := &r.config.DataPath.Cache
	if cache.StorageClass == "" || cache.Bytes() == 0 {
		return nil
	}
	cluster, err := kube.New(r.config.REST)
	if err != nil {
		return err
	}
	spare, err := (&provision.Volumes{Cluster: cluster}).Spare(ctx, cache.StorageClass)
	if spare != "" {
		r.log().Warn("movers get no cache, since its claim could be bound to a spare volume", "class", cache.StorageClass, "volume", spare)
		cache.Limit = nil
	}
	if apierrors.IsForbidden(err) {
		return nil
	}
	return err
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
	if o.place.block && o.place.path != "" && !o.confinement.NoHostPaths { // the kubelet did not give it the device
		security.Privileged = new(true)
		return security
	}
	security.SeccompProfile = &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault}
	if !o.confinement.baseline() {
		security.SELinuxOptions = &corev1.SELinuxOptions{Type: "spc_t"} // may touch another pod's files
	}
	security.Capabilities = &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}}
	// Without SYS_ADMIN, trusted.* extended attributes are silently invisible.
	switch o.task.Operation {
	case agent.Look:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE"}
	case agent.Backup, agent.LastRound, agent.Compare, agent.Preview:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER", "SYS_ADMIN"}
	case agent.Restore:
		security.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER", "SYS_ADMIN", "CHOWN", "FSETID", "MKNOD", "SETFCAP"}
	case agent.Probe:
		return security
	}
	// Where a server squashes root, files are reached as their owners.
	security.Capabilities.Add = append(security.Capabilities.Add, "SETUID", "SETGID")
	if o.confinement.NoSysAdmin {
		security.Capabilities.Add = slices.DeleteFunc(security.Capabilities.Add, func(c corev1.Capability) bool { return c == "SYS_ADMIN" })
	}
	return security
}

func addVolume(spec *corev1.PodSpec, mount corev1.VolumeMount, source corev1.VolumeSource) {
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: mount.Name, VolumeSource: source})
	spec.Containers[0].VolumeMounts = append(spec.Containers[0].VolumeMounts, mount)
}

func addDevice(spec *corev1.PodSpec, device corev1.VolumeDevice, source corev1.VolumeSource) {
	spec.Volumes = append(spec.Volumes, corev1.Volume{Name: device.Name, VolumeSource: source})
	spec.Containers[0].VolumeDevices = append(spec.Containers[0].VolumeDevices, device)
}

// References names pull secrets for a pod.
func References(names []string) []corev1.LocalObjectReference {
	var references []corev1.LocalObjectReference
	for _, name := range names {
		references = append(references, corev1.LocalObjectReference{Name: name})
	}
	return references
}
