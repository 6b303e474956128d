package mover

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// LastRound is the volumes of some pods on one node, which are to be brought to one instant. See package lastround.
type LastRound struct {
	// Volumes has those that were copied live, each with its Snapshot, and those that Cut takes. None is a block device.
	Volumes []Volume
	// Cut, if set, cuts new snapshots. Unwatched says that some are of volumes that are not in Volumes.
	Cut       func(context.Context) error
	Unwatched bool
	// Writers are the pods, each with the names of its volumes that are concerned.
	Writers  map[*corev1.Pod][]string
	MaxPause time.Duration
	// Turn, if set, has the slot for the mover.
	Turn  Turn
	Label string
}

// VolumeIn returns the names under which a pod has a claim.
func VolumeIn(pod *corev1.Pod, claim string) (names []string) {
	for i := range pod.Spec.Volumes {
		if podindex.ClaimOf(pod, &pod.Spec.Volumes[i]) == claim {
			names = append(names, pod.Spec.Volumes[i].Name)
		}
	}
	return names
}

// Writers returns the names of a pod's containers that can write to one of the named volumes.
func Writers(pod *corev1.Pod, volumes []string) (names []string) {
	writable := func(name string) bool {
		return slices.Contains(volumes, name) && !slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool {
			return v.Name == name && v.PersistentVolumeClaim != nil && v.PersistentVolumeClaim.ReadOnly
		})
	}
	containers := slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers)
	for _, debug := range pod.Spec.EphemeralContainers {
		containers = append(containers, corev1.Container(debug.EphemeralContainerCommon))
	}
	for _, c := range containers {
		if slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return !m.ReadOnly && writable(m.Name) }) ||
			slices.ContainsFunc(c.VolumeDevices, func(d corev1.VolumeDevice) bool { return writable(d.Name) }) {
			names = append(names, c.Name)
		}
	}
	return names
}

// runningIDs returns the runtime's IDs of those of the named containers that run.
func runningIDs(pod *corev1.Pod, containers []string) (ids []string) {
	for _, status := range slices.Concat(containerStatuses(pod), pod.Status.EphemeralContainerStatuses) {
		if _, id, _ := strings.Cut(status.ContainerID, "://"); status.State.Running != nil && slices.Contains(containers, status.Name) {
			ids = append(ids, id)
		}
	}
	return ids
}

// ErrNotMounted means that no pod of a last round has the volumes mounted, so that none can be writing.
var ErrNotMounted = errors.New("no pod that can write to it runs")

// ErrNoPause means that a last round needed a pause, and admission allows none.
var ErrNoPause = errors.New(NoPause)

// TakeLastRound runs the one mover that may pause containers. It may call Cut several times; the last call counts.
func (r *Runner) TakeLastRound(ctx context.Context, round LastRound) (agent.RoundResult, error) {
	ctx, cancel := r.whileHeld(ctx)
	defer cancel(nil)
	o := order{cut: round.Cut, turn: round.Turn.id}
	o.work = work{Operation: agent.LastRound, Label: round.Label, Subject: mark.Digest(string(agent.LastRound), round.Label)}
	for pod := range round.Writers {
		o.place = place{node: pod.Spec.NodeName, tolerations: pod.Spec.Tolerations}
	}
	r.awaitInherited(ctx, o.work, true)
	slot := r.scheduler.request(round.Turn, o.place.node)
	defer slot.release()
	if err := slot.wait(ctx); err != nil {
		return agent.RoundResult{}, err
	}
	return retry(ctx, r.log().With("volume", round.Label), func() (agent.RoundResult, error) { return r.attemptRound(ctx, round, o) })
}

func (r *Runner) attemptRound(ctx context.Context, round LastRound, o order) (agent.RoundResult, error) {
	pods, containers, err := r.readWriters(ctx, round)
	if err == nil {
		err = r.completeOrder(ctx, &o, round, pods, containers)
	}
	if err != nil {
		return agent.RoundResult{}, err
	}
	// A second look at one live copy, with no pause to follow it, would find what the first did.
	if r.confine(ctx, o).NoHostPaths && round.Cut == nil && len(round.Volumes) == 1 {
		return agent.RoundResult{}, ErrNoPause
	}
	finished, err := r.move(ctx, o)
	if err == nil && finished.Round.Cause == NoPause {
		return agent.RoundResult{}, ErrNoPause
	}
	// A mover checks by itself that the volumes which it copies stay mounted and unchanged.
	if err != nil || finished.Round.Consistency != "" && round.Cut == nil {
		return finished.Round, err
	}
	_, now, err := r.readWriters(ctx, round)
	if slices.ContainsFunc(now, func(id string) bool { return !slices.Contains(containers, id) }) {
		err = transientf("a container started during the last round")
	}
	return finished.Round, err
}

// readWriters returns those of the pods that have their volumes mounted now, and the IDs of their containers that may be writing.
func (r *Runner) readWriters(ctx context.Context, round LastRound) (pods []*corev1.Pod, containers []string, err error) {
	for listed, volumes := range round.Writers {
		// A StatefulSet's new pod has the name of the old.
		pod, err := r.client.CoreV1().Pods(listed.Namespace).Get(ctx, listed.Name, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return nil, nil, unlessRefused(err)
		}
		if err == nil && pod.Spec.NodeName == listed.Spec.NodeName && hasMounted(pod) {
			pods, containers = append(pods, pod), append(containers, runningIDs(pod, Writers(pod, volumes))...)
		}
	}
	return pods, containers, nil
}

func (r *Runner) completeOrder(ctx context.Context, o *order, round LastRound, pods []*corev1.Pod, containers []string) error {
	if len(pods) == 0 {
		return ErrNotMounted
	}
	task := &agent.RoundTask{Cuts: round.Cut != nil, Unwatched: round.Unwatched, MaxPause: round.MaxPause, Containers: containers}
	o.task = agent.Task{Operation: agent.LastRound, Run: r.config.Run, Round: task}
	for _, v := range round.Volumes {
		at, err := r.placeAmong(ctx, pods, v)
		if err != nil {
			return err
		}
		o.roundPlaces = append(o.roundPlaces, at)
		task.Volumes = append(task.Volumes, agent.RoundVolume{PodUID: string(at.podUID), Base: v.Snapshot, Source: v.Source, Exclude: v.Exclude, Earlier: v.Earlier})
		if v.Snapshot != "" && o.store == nil {
			if o.store, err = r.storeOf(ctx, v.Repo); err != nil {
				return err
			}
		}
	}
	return r.checkNode(ctx, o.place.node)
}

func (r *Runner) placeAmong(ctx context.Context, pods []*corev1.Pod, v Volume) (place, error) {
	if v.Claim == nil {
		return placeInPod(r.config.KubeletDir, v.Pod, v.PodVolume)
	}
	volume, err := r.boundVolume(ctx, v.Claim)
	if err != nil {
		return place{}, err
	}
	pod := first(pods, func(pod *corev1.Pod) bool { return usesClaim(pod, v.Claim.Name) })
	if volume == nil || pod == nil {
		return place{}, fmt.Errorf("claim %s is no longer mounted", v.Claim.Name)
	}
	return placeOf(r.config.KubeletDir, pod, volume)
}

// serveCuts answers the requests of agent.RoundTask.
func serveCuts(ctx context.Context, stream io.ReadWriter, cut func(context.Context) error) error {
	requests := bufio.NewScanner(stream)
	for requests.Scan() {
		var failure string
		if err := cut(ctx); err != nil {
			failure = oneLine(err.Error())
		}
		if _, err := fmt.Fprintln(stream, failure); err != nil {
			return err
		}
	}
	return requests.Err()
}

// addRound gives the mover of a last round its volumes, and what it needs to pause their writers if it may have that.
func addRound(spec *corev1.PodSpec, job string, o order) {
	for i, at := range o.roundPlaces {
		// Reflinks must be made on the volume itself. They have no names.
		readOnly := o.task.Round.Volumes[i].Base == "" || o.confinement.NoHostPaths
		at.mountAt(spec, corev1.VolumeMount{Name: "volume-" + strconv.Itoa(i), MountPath: agent.RoundPath(i), ReadOnly: readOnly}, o.confinement, aliasName(job, i))
	}
	addVolume(spec, corev1.VolumeMount{Name: "scratch", MountPath: agent.ScratchDir}, corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}})
	if !o.confinement.NoHostPaths {
		addPausing(spec)
	}
}

// addPausing gives a mover the node's cgroups, and what ends a pause if the mover does not: a guard in a second container;
// and for when both are killed or hang, the kubelet's restarts, probe and stop hook.
func addPausing(spec *corev1.PodSpec) {
	shared := []corev1.VolumeMount{{Name: "cgroup", MountPath: agent.CgroupDir}, {Name: "pause", MountPath: agent.PauseDir}}
	addVolume(spec, shared[0], corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{Path: "/sys/fs/cgroup", Type: new(corev1.HostPathDirectory)}})
	addVolume(spec, shared[1], corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{Medium: corev1.StorageMediumMemory}})

	run := func(command string) *corev1.ExecAction {
		return &corev1.ExecAction{Command: []string{"/proc/1/exe", "mover", command}}
	}
	guard := spec.Containers[0].DeepCopy()
	guard.Name, guard.Args, guard.VolumeMounts = "guard", []string{"mover", agent.CommandGuard}, shared
	guard.SecurityContext.Capabilities.Add = nil
	guard.Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("16Mi")}
	guard.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: run(agent.CommandCheck)}, PeriodSeconds: 1, TimeoutSeconds: 10}
	guard.Lifecycle = &corev1.Lifecycle{PreStop: &corev1.LifecycleHandler{Exec: run(agent.CommandThaw)}}
	spec.Containers, spec.RestartPolicy = append(spec.Containers, *guard), corev1.RestartPolicyOnFailure
}
