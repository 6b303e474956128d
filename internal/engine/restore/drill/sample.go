package drill

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
)

// sampleLabel has, on a sample's claim and pod, their name.
const sampleLabel = v1alpha1.Group + "/sample"

// startSamples begins the trip of each class.
func (r *roundTrip) startSamples(ctx context.Context, classes []storagev1.StorageClass, wait time.Duration) []Trip {
	trips, volumes := make([]Trip, len(classes)), &provision.Volumes{Cluster: r.env.Cluster}
	var starting errgroup.Group
	pullErr := r.copyPullSecrets(ctx)
	for i, class := range classes {
		// Some provisioners name a directory after the claim alone.
		trip := &trips[i]
		*trip = Trip{Class: class.Name, Provision: NotTried, LiveCopy: NotTried, Snapshot: NotTried, Restore: NotTried, claim: "sample-" + rand.String(8)}
		starting.Go(func() error {
			switch spare, err := volumes.Spare(ctx, class.Name); {
			case class.Provisioner == "kubernetes.io/no-provisioner":
				trip.Message = "it has no provisioner"
			case csisnapshot.HasSecretTemplates(&class):
				trip.Message = "it names Secrets after each claim, and a sample has none: drill a real backup instead"
			case spare != "":
				trip.Message = "its claim could be bound to the spare volume " + spare
			case err != nil || pullErr != nil:
				trip.note(&trip.Provision, cmp.Or(err, pullErr))
			default:
				trip.note(&trip.Provision, r.startSample(ctx, trip, wait))
			}
			return nil
		})
	}
	_ = starting.Wait() // each failure is on its trip
	return trips
}

// copyPullSecrets lets the samples have the movers' image.
func (r *roundTrip) copyPullSecrets(ctx context.Context) error {
	core := r.env.Cluster.Typed.CoreV1()
	for _, name := range r.dataPath.Mover.ImagePullSecrets {
		secret, err := core.Secrets(r.env.Home()).Get(ctx, name, metav1.GetOptions{})
		if err == nil {
			secret.ObjectMeta = metav1.ObjectMeta{Name: name}
			_, err = core.Secrets(r.namespace).Create(ctx, secret, metav1.CreateOptions{})
		}
		if err != nil {
			return fmt.Errorf("copy the pull secret %s: %w", name, err)
		}
	}
	return nil
}

// startSample returns once a pod has written to a new claim.
func (r *roundTrip) startSample(ctx context.Context, trip *Trip, wait time.Duration) error {
	core := r.env.Cluster.Typed.CoreV1()
	meta := metav1.ObjectMeta{Name: trip.claim, Labels: labels.Merge(r.dataPath.Mover.Labels, labels.Set{sampleLabel: trip.claim})}
	_, err := core.PersistentVolumeClaims(r.namespace).Create(ctx, &corev1.PersistentVolumeClaim{ObjectMeta: meta, Spec: corev1.PersistentVolumeClaimSpec{
		AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: &trip.Class,
		Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: resource.MustParse("1Gi")}},
	}}, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	for began := time.Now(); ; {
		pod, err := core.Pods(r.namespace).Get(ctx, meta.Name, metav1.GetOptions{})
		if apierrors.IsNotFound(err) { // a new namespace takes a moment to admit any
			pod, err = core.Pods(r.namespace).Create(ctx, r.samplePod(meta), metav1.CreateOptions{})
		}
		if err == nil && pod.Status.Phase != corev1.PodPending {
			log, _ := core.Pods(r.namespace).GetLogs(meta.Name, &corev1.PodLogOptions{Container: "sample"}).DoRaw(ctx)
			storage, text := readSampleLog(string(log))
			failed := pod.Status.Phase == corev1.PodFailed
			if storage != nil && (failed || text == agent.SampleReady) {
				r.vetSample(ctx, meta.Name, *storage)
			}
			switch {
			case failed:
				return fmt.Errorf("a pod cannot write to a new claim: %s", cmp.Or(text, pod.Status.Message))
			case text == agent.SampleReady:
				return nil
			}
		}
		if time.Since(began) > wait {
			return fmt.Errorf("a pod with a new claim did not start within %s: %w", wait, cmp.Or(err, r.lastWarning(ctx, meta.Name)))
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

// readSampleLog returns what a sample's pod saw of its storage, if it found that empty, and the rest of its log.
func readSampleLog(log string) (storage *agent.Storage, rest string) {
	first, rest, _ := strings.Cut(log, "\n")
	if json.Unmarshal([]byte(first), &storage) != nil {
		return nil, strings.TrimSpace(log)
	}
	return storage, strings.TrimSpace(rest)
}

// vetSample marks a sample's disk as disposable if its storage is new. Otherwise the cleanup spares it, with a warning.
func (r *roundTrip) vetSample(ctx context.Context, name string, storage agent.Storage) {
	cluster := r.env.Cluster
	claim, err := cluster.Typed.CoreV1().PersistentVolumeClaims(r.namespace).Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return
	}
	disk, err := cluster.Get(ctx, kube.PersistentVolumesPath+"/"+claim.Spec.VolumeName)
	if err != nil {
		return
	}
	vetter := diskVetter{cluster: cluster, journal: r.env.OpenJournal(), disks: &provision.Volumes{Cluster: cluster}}
	if vetter.vet(ctx, claim, disk.Name, func() (agent.Storage, error) { return storage, nil }) == nil {
		vetter.markDisposable(ctx, disk.Name, disk.UID())
	}
}

// lastWarning prefers the claim's, of which the pod's are mostly an echo.
func (r *roundTrip) lastWarning(ctx context.Context, name string) error {
	events, err := r.env.Cluster.Typed.CoreV1().Events(r.namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=Warning,involvedObject.name=" + name})
	if err != nil {
		return err
	}
	var ofClaim, ofPod string
	for i := range events.Items {
		if event := &events.Items[i]; event.InvolvedObject.Kind == "Pod" {
			ofPod = event.Message
		} else {
			ofClaim = event.Message
		}
	}
	return errors.New(cmp.Or(ofClaim, ofPod, "no event says why"))
}

// samplePod passes the restricted Pod Security level, as a well-kept application does.
func (r *roundTrip) samplePod(meta metav1.ObjectMeta) *corev1.Pod {
	user := new(int64(65532))
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("50m"), corev1.ResourceMemory: resource.MustParse("64Mi")}
	return &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{
		RestartPolicy: corev1.RestartPolicyNever, AutomountServiceAccountToken: new(false),
		NodeSelector: map[string]string{corev1.LabelOSStable: "linux"}, Tolerations: r.dataPath.Mover.Tolerations,
		ImagePullSecrets: mover.References(r.dataPath.Mover.ImagePullSecrets),
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: user, RunAsGroup: user, FSGroup: user,
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: "sample", Image: r.env.Image, ImagePullPolicy: corev1.PullIfNotPresent, Args: []string{"mover", agent.CommandSample},
			Resources: corev1.ResourceRequirements{Requests: size, Limits: size}, VolumeMounts: []corev1.VolumeMount{{Name: "volume", MountPath: agent.VolumePath}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true), Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
		}},
		Volumes: []corev1.Volume{{Name: "volume", VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: meta.Name}}}},
	}}
}
