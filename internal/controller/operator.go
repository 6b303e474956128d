// Package controller runs the engine from custom resources.
//
// It keeps nothing that it needs in memory alone: the repository says which backups exist, the objects say
// what was asked for, and a ConfigMap holds the log of each unfinished run. So it may be killed at any moment.
package controller

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/metadata"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/config"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	metricsserver "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/locations"
	"cofferdam.dev/cofferdam/internal/controller/metrics"
	"cofferdam.dev/cofferdam/internal/controller/runs"
	"cofferdam.dev/cofferdam/internal/controller/schedules"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
)

// The defaults of Options.
const (
	DefaultConcurrentBackups  = 4
	DefaultConcurrentRestores = 4
)

const (
	name = "cofferdam-operator"
	// shutdownTimeout is how long runs have to thaw applications and stop their movers.
	shutdownTimeout = 50 * time.Second
)

// Options say where and how the operator works.
type Options = shared.Options

// reconcilers are those that the metrics and the watches need to reach.
type reconcilers struct {
	*shared.Operator
	runs      *runs.Reconciler
	locations *locations.Reconciler
	coverage  *schedules.Coverage
}

// Run serves the custom resources until ctx ends or leadership is lost. Unfinished runs stay InProgress for the next leader.
func Run(ctx context.Context, options shared.Options) error {
	options.ConcurrentBackups = cmp.Or(options.ConcurrentBackups, DefaultConcurrentBackups)
	options.ConcurrentRestores = cmp.Or(options.ConcurrentRestores, DefaultConcurrentRestores)
	o := &reconcilers{Operator: shared.New(options)}
	if err := o.connect(ctx); err != nil {
		return err
	}
	m, err := newManager(options)
	if err != nil {
		return fmt.Errorf("start the operator: %w", err)
	}
	if o.Metadata, err = metadata.NewForConfigAndClient(m.GetConfig(), m.GetHTTPClient()); err != nil {
		return fmt.Errorf("start the operator: %w", err)
	}
	life, end := context.WithCancel(ctx)
	defer end()
	o.Life, o.Client, o.Live, o.Events = life, m.GetClient(), m.GetAPIReader(), m.GetEventRecorder(name)
	o.runs, o.locations, o.coverage = runs.New(o.Operator), locations.New(o.Operator), schedules.NewCoverage(o.Operator)
	o.WakeLocation = o.locations.Wake
	o.Metrics = metrics.New(o.stateOnceElected(m.Elected()), options.VeleroMetrics)
	if o.SelfService {
		o.Metrics.Expect(metrics.Tenants)
	}
	err = errors.Join(
		m.AddHealthzCheck("alive", healthz.Ping), m.AddReadyzCheck("alive", healthz.Ping), o.serveMetrics(m),
		m.Add(manager.RunnableFunc(o.giveBackMemory)), o.addControllers(ctx, m), o.serve(ctx, m),
		// The manager gives up its Lease only after this has returned.
		m.Add(manager.RunnableFunc(func(ctx context.Context) error {
			<-ctx.Done()
			end()
			o.Working.Wait()
			o.Repos.CloseAll()
			return nil
		})))
	if err != nil {
		return fmt.Errorf("start the operator: %w", err)
	}
	o.Log.Info("operator started", "namespace", o.Env.Namespace, "cluster", o.Env.ClusterName, "clusterUID", o.ClusterUID)
	return m.Start(ctx)
}

func (o *reconcilers) connect(ctx context.Context) error {
	typed := o.Env.Cluster.Typed
	system, err := typed.CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return fmt.Errorf("identify the cluster: %w", err)
	}
	o.ClusterUID = string(system.UID)
	_, err = typed.Discovery().ServerResourcesForGroupVersion(v1alpha1.APIVersion)
	if apierrors.IsNotFound(err) {
		return badinput.Errorf("the cluster does not serve %s: run `cofferdam install`", v1alpha1.APIVersion)
	}
	if err != nil {
		return fmt.Errorf("look for %s: %w", v1alpha1.APIVersion, err)
	}
	return mover.EnsureNamespace(ctx, typed, o.Env.Namespace)
}

func newManager(options shared.Options) (manager.Manager, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), admissionregistrationv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	namespace := options.Env.Namespace
	// Even without self-service, what is made in a team's namespace gets an answer.
	everywhere := func() cache.ByObject {
		return cache.ByObject{Namespaces: map[string]cache.Config{cache.AllNamespaces: {}}}
	}
	return manager.New(options.Env.Cluster.REST, manager.Options{
		Scheme: scheme, Logger: logr.FromSlogHandler(options.Log.Handler()),
		Cache: cache.Options{
			DefaultNamespaces: map[string]cache.Config{namespace: {}}, DefaultTransform: slim,
			ByObject: map[client.Object]cache.ByObject{&v1alpha1.Backup{}: everywhere(), &v1alpha1.Restore{}: everywhere(), &v1alpha1.Schedule{}: everywhere()},
		},
		Client:     client.Options{FieldOwner: name},
		Controller: config.Controller{SkipNameValidation: new(true)},
		Metrics:    metricsserver.Options{BindAddress: "0"}, HealthProbeBindAddress: options.HealthAddress,

		LeaderElection: options.LeaderElect, LeaderElectionID: name, LeaderElectionNamespace: namespace,
		LeaderElectionReleaseOnCancel: true, GracefulShutdownTimeout: new(shutdownTimeout),
	})
}

// slim drops from an object what the cache need not hold.
func slim(object any) (any, error) {
	switch object := object.(type) {
	case *v1alpha1.Backup:
		if object.Status.RecordUID != "" {
			object.Spec = v1alpha1.BackupSpec{}
		}
	case *metav1.PartialObjectMetadata:
		object.Annotations = nil // kubectl keeps a copy of a Secret's data there.
	}
	if object, hasMeta := object.(metav1.Object); hasMeta {
		object.SetManagedFields(nil)
	}
	return object, nil
}

// giveBackMemory keeps an idle operator small: Go would hold on to a run's buffers for minutes.
func (o *reconcilers) giveBackMemory(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-o.Garbage:
		}
		if kube.Sleep(ctx, settleTime) == nil && o.runs.Idle() {
			o.Activity.Settle()
			o.Repos.DropCaches()
			debug.FreeOSMemory() // This only moves pooled buffers aside,
			debug.FreeOSMemory() // and this frees them.
		}
	}
}

// settleTime lets a burst of work end before its garbage is collected.
const settleTime = 2 * time.Second
