package dumps

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// checkUnused returns why a claim that an earlier restore left waiting for the dump may hold data by now.
// Its annotation proves nothing: the user may have gone on with the database as it was.
func (l *Loader) checkUnused(ctx context.Context, d *load) error {
	for _, v := range d.volumes.Where(awaitedEarlier) {
		if backup := v.Live.Annotations[transform.AwaitsDumpAnnotation]; backup != l.BackupName() {
			return fmt.Errorf("claim %s was restored from backup %s", v.Result, backup)
		}
		if err := l.checkNoClients(ctx, v.Live); err != nil {
			return err
		}
	}
	return nil
}

func awaitedEarlier(v *volumes.Volume) bool { return v.AwaitsDump && v.Live != nil }

func (l *Loader) checkNoClients(ctx context.Context, claim *corev1.PersistentVolumeClaim) error {
	core := l.Cluster.Typed.CoreV1()
	pods, err := core.Pods(claim.Namespace).List(ctx, metav1.ListOptions{LabelSelector: mover.TemporaryLabel + "!=true"})
	if err != nil {
		return err
	}
	uses := func(pod corev1.Pod, name string) bool { return slices.Contains(podindex.Claims(&pod), name) }
	i := slices.IndexFunc(pods.Items, func(pod corev1.Pod) bool { return uses(pod, claim.Name) })
	if i < 0 {
		if l.Resumed && !claim.CreationTimestamp.Before(&l.Restore.CreationTimestamp) && claim.Annotations[transform.DumpLoadAnnotation] == "" {
			return nil // this restore was interrupted before it started the database
		}
		return errors.New("a pod that is gone may have used its claim")
	}
	for _, pod := range pods.Items {
		if !slices.ContainsFunc(l.volumes.All, func(v *volumes.Volume) bool {
			return awaitedEarlier(v) && v.Live.Namespace == pod.Namespace && uses(pod, v.Live.Name)
		}) {
			return fmt.Errorf("pod %s may be a client", pod.Name)
		}
	}
	services, err := core.Services(claim.Namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	for _, service := range services.Items {
		if selector := service.Spec.Selector; len(selector) > 0 && labels.SelectorFromSet(selector).Matches(labels.Set(pods.Items[i].Labels)) {
			return fmt.Errorf("clients can reach it through Service %s", service.Name)
		}
	}
	return nil
}
