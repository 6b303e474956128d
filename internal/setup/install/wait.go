package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	pollInterval = 250 * time.Millisecond
	// toleratedRestarts allows for a pod that starts before its permissions are in force.
	toleratedRestarts = 2
)

// Faults that waiting does not mend.
var (
	errWontStart   = errors.New("cannot start")
	errUnavailable = errors.New("is unavailable")
)

// Wait returns once every node can take claims. It gives up early on a pod that cannot start.
func (p *Plan) Wait(ctx context.Context, timeout time.Duration) error {
	return await(ctx, "local storage", p.Namespace, timeout, p.checkReady)
}

func await(ctx context.Context, what, namespace string, timeout time.Duration, check func(context.Context) error) error {
	deadline := time.Now().Add(timeout)
	for {
		err := check(ctx)
		if err == nil || errors.Is(err, errWontStart) || errors.Is(err, errUnavailable) {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s is installed, but not ready after %s: %w; see kubectl -n %s describe pods", what, timeout, err, namespace)
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return err
		}
	}
}

func (p *Plan) selector() metav1.ListOptions {
	return metav1.ListOptions{LabelSelector: nodelocal.DriverLabel + "=" + p.LocalStorage.driver()}
}

func (p *Plan) checkReady(ctx context.Context) error {
	pods, err := p.client.CoreV1().Pods(p.Namespace).List(ctx, p.selector())
	if err != nil {
		return err
	}
	current := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
		return pod.Annotations[revisionAnnotation] != p.revision() || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed
	})
	var nodes []string
	var waiting error
	for _, pod := range current {
		if err := checkContainers(&pod); err != nil {
			return err
		}
		if pod.Status.Phase != corev1.PodRunning {
			waiting = fmt.Errorf("pod %s on node %q is %s", pod.Name, pod.Spec.NodeName, pod.Status.Phase)
		}
		if pod.Spec.ServiceAccountName == p.LocalStorage.objectName(nodeComponent) {
			nodes = append(nodes, pod.Spec.NodeName)
		}
	}
	if waiting != nil {
		return waiting
	}
	if err := p.checkRollout(ctx, len(nodes)); err != nil {
		return err
	}
	return p.checkNodes(ctx, nodes)
}

func checkContainers(pod *corev1.Pod) error {
	for _, container := range pod.Status.ContainerStatuses {
		waiting, why := container.State.Waiting, ""
		switch {
		case waiting == nil:
			continue
		case slices.Contains([]string{"ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "CreateContainerConfigError"}, waiting.Reason):
			why = waiting.Reason + ": " + waiting.Message
		case container.RestartCount >= toleratedRestarts && container.LastTerminationState.Terminated != nil:
			why = strings.TrimSpace(container.LastTerminationState.Terminated.Message)
		default:
			continue
		}
		return fmt.Errorf("container %s (image %s) of pod %s on node %s %w: %s", container.Name, container.Image, pod.Name, pod.Spec.NodeName, errWontStart, why)
	}
	return nil
}

func (p *Plan) checkRollout(ctx context.Context, nodePods int) error {
	apps := p.client.AppsV1()
	nodes, err := apps.DaemonSets(p.Namespace).Get(ctx, p.LocalStorage.objectName(nodeComponent), metav1.GetOptions{})
	if err != nil {
		return err
	}
	status := nodes.Status
	if ready, wanted := min(status.NumberReady, status.UpdatedNumberScheduled, int32(nodePods)), status.DesiredNumberScheduled; status.ObservedGeneration < nodes.Generation || ready < max(wanted, 1) {
		return fmt.Errorf("the driver is ready on %d of %d nodes", ready, wanted)
	}
	controller, err := apps.Deployments(p.Namespace).Get(ctx, p.LocalStorage.objectName(controllerComponent), metav1.GetOptions{})
	if err != nil {
		return err
	}
	if s := controller.Status; s.ObservedGeneration < controller.Generation || s.AvailableReplicas == 0 || s.UpdatedReplicas < s.Replicas {
		return errors.New("the controller is not ready")
	}
	return nil
}

// checkNodes looks for what the scheduler and the kubelets need before a claim can be served.
func (p *Plan) checkNodes(ctx context.Context, nodes []string) error {
	storage := p.client.StorageV1()
	capacities, err := storage.CSIStorageCapacities(p.Namespace).List(ctx, p.selector())
	if err != nil {
		return err
	}
	registrations, err := storage.CSINodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	published, registered := map[string]bool{}, map[string]bool{}
	for _, capacity := range capacities.Items {
		if capacity.StorageClassName == p.LocalStorage.ClassName() {
			published[capacity.Labels[nodelocal.NodeLabel]] = true
		}
	}
	for _, node := range registrations.Items {
		registered[node.Name] = slices.ContainsFunc(node.Spec.Drivers, func(d storagev1.CSINodeDriver) bool { return d.Name == p.LocalStorage.driver() })
	}
	for _, node := range nodes {
		if !registered[node] {
			return fmt.Errorf("the kubelet of node %s has not registered the driver (is %s %s right?)", node, option.KubeletDir, p.LocalStorage.KubeletDir)
		}
		if !published[nodelocal.LabelValue(node)] {
			return fmt.Errorf("node %s has not published its free space", node)
		}
	}
	return nil
}
