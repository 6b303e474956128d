// Package operator is the service in operator mode. It finds the operator, asks it for things through
// custom resources, and opens the repositories of its locations.
package operator

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service/remote"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

const (
	// findTimeout is how long a cluster may take to say whether it has an operator.
	findTimeout    = 15 * time.Second
	requestTimeout = time.Minute
)

// ErrNotInstalled says that the cluster answered, and has no operator.
var ErrNotInstalled = errors.New("the operator is not installed")

// Client reads and writes the objects of one installation.
type Client struct {
	Cluster   *kube.Cluster
	Namespace string

	Backups   Runs[*v1alpha1.Backup]
	Restores  Runs[*v1alpha1.Restore]
	Schedules Objects[*v1alpha1.Schedule]
	Locations Objects[*v1alpha1.BackupStorageLocation]
	Tenants   Objects[*v1alpha1.Tenant]
	// IsTenant says that Namespace is a team's, which the operator serves from another.
	IsTenant bool
	// IsOperator says that this is the operator's own process, which reaches the stores as pods do.
	IsOperator bool

	everywhere client.Client
	// connection is to the operator's server, and nil until one was tried.
	connection *remote.Client
	connectErr error
}

// New returns the operator that a namespace is taken to have. It sends no request.
func New(cluster *kube.Cluster, namespace string) (*Client, error) {
	everywhere, err := newClient(cluster.REST)
	if err != nil {
		return nil, err
	}
	c := client.NewNamespacedClient(everywhere, namespace)
	return &Client{
		Cluster: cluster, Namespace: namespace, everywhere: everywhere,
		Backups: Runs[*v1alpha1.Backup]{
			Objects: objectsOf[v1alpha1.Backup, v1alpha1.BackupList](c, v1alpha1.BackupKind, "backup"),
			view: func(b *v1alpha1.Backup) runView {
				return runView{b.Status.RunStatus, b.Status.RecordUID}
			},
			sameSpec: func(a, b *v1alpha1.Backup) bool { return equal(a.Spec, b.Spec) },
		},
		Restores: Runs[*v1alpha1.Restore]{
			Objects: objectsOf[v1alpha1.Restore, v1alpha1.RestoreList](c, v1alpha1.RestoreKind, "restore"),
			view: func(r *v1alpha1.Restore) runView {
				return runView{r.Status.RunStatus, r.Status.RecordUID}
			},
			sameSpec: func(a, b *v1alpha1.Restore) bool { return equal(a.Spec, b.Spec) },
		},
		Schedules: objectsOf[v1alpha1.Schedule, v1alpha1.ScheduleList](c, v1alpha1.ScheduleKind, "schedule"),
		Locations: objectsOf[v1alpha1.BackupStorageLocation, v1alpha1.BackupStorageLocationList](c, v1alpha1.BackupStorageLocationKind, "backup location"),
		Tenants:   objectsOf[v1alpha1.Tenant, v1alpha1.TenantList](c, v1alpha1.TenantKind, "tenant"),
	}, nil
}

// newClient knows its kinds, and so needs no discovery.
func newClient(config *rest.Config) (client.Client, error) {
	scheme := runtime.NewScheme()
	if err := v1alpha1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	mapper := meta.NewDefaultRESTMapper(nil)
	for _, kind := range []string{v1alpha1.BackupKind, v1alpha1.RestoreKind, v1alpha1.ScheduleKind, v1alpha1.BackupStorageLocationKind, v1alpha1.TenantKind} {
		mapper.Add(v1alpha1.GroupVersion.WithKind(kind), meta.RESTScopeNamespace)
		mapper.Add(v1alpha1.GroupVersion.WithKind(kind+"List"), meta.RESTScopeNamespace) // A namespaced client asks for a list's scope too.
	}
	config = rest.CopyConfig(config)
	config.Timeout = requestTimeout
	c, err := client.New(config, client.Options{Scheme: scheme, Mapper: mapper, FieldValidation: metav1.FieldValidationStrict, Log: klog.Background()})
	if err != nil {
		return nil, fmt.Errorf("use the kubeconfig: %w", err)
	}
	return c, nil
}

// Find returns the operator that is in a namespace or serves it, or ErrNotInstalled. Any other is a usage error,
// and a cluster that does not answer or refuses is an error too: neither may be taken for "none".
func Find(ctx context.Context, cluster *kube.Cluster, namespace string) (*Client, error) {
	o, err := New(cluster, namespace)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, findTimeout)
	defer cancel()
	var locations v1alpha1.BackupStorageLocationList
	switch err := o.everywhere.List(ctx, &locations, client.InNamespace(namespace), client.Limit(1)); {
	case apierrors.IsNotFound(err):
		return nil, ErrNotInstalled
	case len(locations.Items) > 0, (err == nil || apierrors.IsForbidden(err)) && o.findAsTenant(ctx):
		return o, nil
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("cannot tell whether the operator is installed: %w; a team gives its own namespace with -n, once an administrator has installed with %s", err, option.SelfService)
	case err != nil:
		return nil, fmt.Errorf("cannot tell whether the operator is installed: %w", err)
	}
	switch _, err := cluster.Typed.AppsV1().Deployments(namespace).Get(ctx, install.OperatorName, metav1.GetOptions{}); {
	case err == nil:
		return o, nil
	case !apierrors.IsNotFound(err):
		return nil, fmt.Errorf("cannot tell whether the operator is installed: %w", err)
	default:
		return nil, o.elsewhere(ctx)
	}
}

// findAsTenant reports whether an operator serves the namespace from another, even if it does not answer now.
func (o *Client) findAsTenant(ctx context.Context) bool {
	connection, err := o.server(ctx)
	if o.IsTenant = connection.Home != "" && connection.Home != o.Namespace || remote.IsTenantsServerAway(err); o.IsTenant {
		o.Locations.refusal = badinput.Errorf("this is for administrators, and -n names a tenant's namespace, %s: they give Cofferdam's own", o.Namespace)
		o.Tenants.refusal = o.Locations.refusal
	}
	return o.IsTenant
}

// server connects once. It returns a client even with an error.
func (o *Client) server(ctx context.Context) (*remote.Client, error) {
	if o.connection == nil {
		o.connection, o.connectErr = remote.Connect(ctx, o.Cluster, o.Namespace)
	}
	return o.connection, o.connectErr
}

// elsewhere looks for the operator in other namespaces. A user who may not list those gets ErrNotInstalled.
func (o *Client) elsewhere(ctx context.Context) error {
	var locations v1alpha1.BackupStorageLocationList
	if err := o.everywhere.List(ctx, &locations); err != nil && !apierrors.IsForbidden(err) {
		return fmt.Errorf("cannot tell whether the operator is installed: %w", err)
	}
	if len(locations.Items) == 0 {
		return ErrNotInstalled
	}
	var namespaces []string
	for _, l := range locations.Items {
		namespaces = append(namespaces, l.Namespace)
	}
	return badinput.Errorf("the operator is not in namespace %q but in %s: give that with -n, which names Cofferdam's own namespace unless it was installed with %s",
		o.Namespace, badinput.Enumerate(namespaces), option.SelfService)
}

// Down reports whether the operator is known to have no working pod.
func (o *Client) Down(ctx context.Context) bool {
	if o.IsTenant { // Admission tells it.
		return false
	}
	deployment, err := o.Cluster.Typed.AppsV1().Deployments(o.Namespace).Get(ctx, install.OperatorName, metav1.GetOptions{})
	return apierrors.IsNotFound(err) || err == nil && deployment.Status.AvailableReplicas == 0
}
