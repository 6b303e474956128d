package recovery

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// present is what the cluster has already. The zero value is an empty cluster.
type present struct {
	// installation is as in Configuration, and release is Helm's, if it is one.
	installation, release string
	locations             map[string]*v1alpha1.BackupStorageLocation
	schedules             map[string]bool
	priorityClasses       map[string]bool
	// secrets have the names of their keys.
	secrets map[string]map[string]bool
}

func survey(ctx context.Context, cluster *kube.Cluster, namespace string) (present, error) {
	p := present{
		locations: map[string]*v1alpha1.BackupStorageLocation{}, schedules: map[string]bool{},
		priorityClasses: map[string]bool{}, secrets: map[string]map[string]bool{},
	}
	installed, err := install.FindSettings(ctx, cluster.Typed, namespace)
	if err != nil {
		return p, err
	}
	if installed != nil {
		p.installation, p.release = string(installed.Deployment.UID), installed.Release()
	}
	if err := p.readCustomResources(ctx, cluster, namespace); err != nil {
		return p, err
	}
	classes, err := cluster.Typed.SchedulingV1().PriorityClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return p, fmt.Errorf("list the PriorityClasses: %w", err)
	}
	for _, class := range classes.Items {
		p.priorityClasses[class.Name] = true
	}
	secrets, err := cluster.Typed.CoreV1().Secrets(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return p, fmt.Errorf("list the Secrets: %w", err)
	}
	for _, secret := range secrets.Items {
		p.secrets[secret.Name] = map[string]bool{}
		for key := range secret.Data {
			p.secrets[secret.Name][key] = true
		}
	}
	return p, nil
}

func (p present) readCustomResources(ctx context.Context, cluster *kube.Cluster, namespace string) error {
	client, err := dynamic.NewForConfig(cluster.REST)
	if err != nil {
		return err
	}
	locations, err := location.List(ctx, client, namespace)
	if err != nil {
		return err
	}
	for _, l := range locations {
		p.locations[l.Name] = &l
	}
	schedules, err := client.Resource(v1alpha1.GroupVersion.WithResource("schedules")).Namespace(namespace).List(ctx, metav1.ListOptions{})
	if err != nil {
		return kube.IgnoreNotFound(err)
	}
	for _, s := range schedules.Items {
		p.schedules[s.GetName()] = true
	}
	return nil
}
