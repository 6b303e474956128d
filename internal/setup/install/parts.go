package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
)

// PodVariable holds the name of the operator's pod, inside it.
const PodVariable = "COFFERDAM_POD"

// The names of Parts. All but MoversPart are also the component labels of their pods.
const (
	OperatorPart          = "operator"
	MoversPart            = "movers"
	StorageNodePart       = "local-storage-" + nodeComponent
	StorageControllerPart = "local-storage-" + controllerComponent
)

var partOrder = []string{OperatorPart, MoversPart, StorageControllerPart, StorageNodePart}

// Part is one part of an installation, at one version. During an upgrade there are two of a name.
type Part struct {
	Name string `json:"name"`
	// Driver tells apart the parts of local storage.
	Driver string `json:"driver,omitempty"`
	// Version is empty if no pod with this image has told it.
	Version string `json:"version"`
	Image   string `json:"image"`
	// Pods counts those that run.
	Pods int `json:"pods"`
}

// Title names the part.
func (p Part) Title() string {
	if p.Driver == "" || p.Driver == DefaultDriverName {
		return p.Name
	}
	return p.Name + "/" + p.Driver
}

func (p Part) String() string {
	text := fmt.Sprintf("%s, image %s", cmp.Or(p.Version, "unknown version"), p.Image)
	switch {
	case p.Name == MoversPart, p.Pods == 1:
		return text
	case p.Pods == 0:
		return text + ", not running"
	}
	return fmt.Sprintf("%s, in %d pods", text, p.Pods)
}

// TellVersion notes on the operator's pod which version it runs. Outside a pod it does nothing.
func TellVersion(ctx context.Context, client kubernetes.Interface, namespace, pod, version string) error {
	if pod == "" {
		return nil
	}
	patch, err := json.Marshal(dict{"metadata": dict{"annotations": dict{v1alpha1.VersionAnnotation: version}}})
	if err == nil {
		_, err = client.CoreV1().Pods(namespace).Patch(ctx, pod, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// FindParts returns what is installed in a namespace: what runs, and what should. It takes one round trip.
func FindParts(ctx context.Context, client kubernetes.Interface, namespace string) ([]Part, error) {
	var (
		found partSurvey
		group errgroup.Group
		apps  = client.AppsV1()
		parts = metav1.ListOptions{LabelSelector: fmt.Sprintf("%s=%s,%s in (%s)", mark.ManagedBy, mark.Product, mark.Component, strings.Join(partOrder, ","))}
	)
	// Helm puts its own name in the managed-by label of the objects that it makes, but not of their pods.
	workloads := metav1.ListOptions{LabelSelector: fmt.Sprintf("%s in (%s)", mark.Component, strings.Join(partOrder, ","))}
	group.Go(func() (err error) { found.pods, err = client.CoreV1().Pods(namespace).List(ctx, parts); return err })
	group.Go(func() (err error) {
		found.deployments, err = apps.Deployments(namespace).List(ctx, workloads)
		return err
	})
	group.Go(func() (err error) {
		found.daemonSets, err = apps.DaemonSets(namespace).List(ctx, workloads)
		return err
	})
	group.Go(func() (err error) {
		found.leases, err = client.CoordinationV1().Leases(namespace).List(ctx, metav1.ListOptions{LabelSelector: nodelocal.DriverLabel})
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, err
	}
	return found.parts(), nil
}

type partSurvey struct {
	pods        *corev1.PodList
	deployments *appsv1.DeploymentList
	daemonSets  *appsv1.DaemonSetList
	leases      *coordinationv1.LeaseList
}

func partOf(labels map[string]string, spec corev1.PodSpec) Part {
	return Part{Name: labels[mark.Component], Driver: labels[nodelocal.DriverLabel], Image: spec.Containers[0].Image}
}

// imageID is empty unless the pod runs. Unlike a tag, it always stands for one program.
func imageID(pod *corev1.Pod) string {
	for _, status := range pod.Status.ContainerStatuses {
		if status.Name == pod.Spec.Containers[0].Name && status.State.Running != nil && pod.DeletionTimestamp == nil {
			return status.ImageID
		}
	}
	return ""
}

// versions are by the ID of the image. The nodes' pods may write no object, so their version is that of a pod with their image.
func (s partSurvey) versions() map[string]string {
	versions := map[string]string{}
	for _, lease := range s.leases.Items {
		controllers := slices.DeleteFunc(slices.Clone(s.pods.Items), func(pod corev1.Pod) bool {
			return pod.Labels[mark.Component] != StorageControllerPart || pod.Labels[nodelocal.DriverLabel] != lease.Name
		})
		if len(controllers) == 1 { // Of two, either may have written it.
			versions[imageID(&controllers[0])] = lease.Annotations[v1alpha1.VersionAnnotation]
		}
	}
	for _, pod := range s.pods.Items {
		if told := pod.Annotations[v1alpha1.VersionAnnotation]; told != "" {
			versions[imageID(&pod)] = told
		}
	}
	return versions
}

func (s partSurvey) parts() (parts []Part) {
	versions, running := s.versions(), map[Part]int{}
	for _, pod := range s.pods.Items {
		if part := partOf(pod.Labels, pod.Spec); imageID(&pod) != "" {
			part.Version = versions[imageID(&pod)]
			running[part]++
		}
	}
	for part, pods := range running {
		part.Pods = pods
		parts = append(parts, part)
	}
	for _, wanted := range s.wanted() {
		if !slices.ContainsFunc(parts, func(p Part) bool { return p.Title() == wanted.Title() && p.Image == wanted.Image }) {
			if at := slices.IndexFunc(parts, func(p Part) bool { return p.Image == wanted.Image && p.Version != "" }); at >= 0 {
				wanted.Version = parts[at].Version
			}
			parts = append(parts, wanted)
		}
	}
	slices.SortFunc(parts, func(a, b Part) int {
		return cmp.Or(cmp.Compare(a.Driver, b.Driver), slices.Index(partOrder, a.Name)-slices.Index(partOrder, b.Name), cmp.Compare(a.String(), b.String()))
	})
	return parts
}

// wanted returns the parts that the workloads ask for.
func (s partSurvey) wanted() (parts []Part) {
	for _, set := range s.daemonSets.Items {
		parts = append(parts, partOf(set.Labels, set.Spec.Template.Spec))
	}
	for _, deployment := range s.deployments.Items {
		pod := deployment.Spec.Template
		if pod.Labels[mark.ManagedBy] != mark.Product {
			continue
		}
		parts = append(parts, partOf(deployment.Labels, pod.Spec))
		for _, arg := range pod.Spec.Containers[0].Args {
			if image, found := strings.CutPrefix(arg, "--image="); found {
				parts = append(parts, Part{Name: MoversPart, Image: image})
			}
		}
	}
	return parts
}
