package controller

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	runtimemetrics "sigs.k8s.io/controller-runtime/pkg/metrics"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/metrics"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
)

func (o *reconcilers) serveMetrics(m manager.Manager) error {
	if o.Options.Metrics == nil {
		return nil
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(prometheus.Gatherers{o.Metrics.Gatherer(), runtimemetrics.Registry}, promhttp.HandlerOpts{}))
	return m.Add(&manager.Server{
		Name: "metrics", Listener: o.Options.Metrics, ShutdownTimeout: new(time.Second),
		Server: &http.Server{Handler: mux, ReadHeaderTimeout: shared.RequestTimeout},
	})
}

func (o *reconcilers) stateOnceElected(elected <-chan struct{}) func(context.Context) (*metrics.State, error) {
	return func(ctx context.Context) (*metrics.State, error) {
		select {
		case <-elected:
			return o.state(ctx)
		default:
			return nil, nil
		}
	}
}

// state names a tenant's Schedule NAMESPACE/NAME.
func (o *reconcilers) state(ctx context.Context) (*metrics.State, error) {
	var locations v1alpha1.BackupStorageLocationList
	backups, backupsErr := o.Backups(ctx)
	restores, restoresErr := o.Restores(ctx)
	schedules, schedulesErr := o.Schedules(ctx)
	if err := cmp.Or(backupsErr, restoresErr, schedulesErr, o.Cached(ctx, &locations)); err != nil {
		return nil, err
	}
	series := func(namespace, label string) string { return catalog.Label(namespace + "/" + label) }
	for i := range schedules {
		if s := &schedules[i]; !o.AtHome(s) {
			s.Name = series(s.Namespace, catalog.Label(s.Name))
		}
	}
	for i := range backups {
		if b := &backups[i]; !o.AtHome(b) && catalog.ScheduleOf(b) == "" {
			tenant.SetSeries(b, metrics.Tenants)
		} else if !o.AtHome(b) {
			tenant.SetSeries(b, series(b.Namespace, catalog.ScheduleOf(b)))
		}
	}
	return &metrics.State{
		Now: time.Now(), Backups: backups, Restores: restores, Schedules: schedules, Locations: locations.Items,
		Own: o.Ownership(locations.Items), UncoveredClaims: o.coverage.Uncovered(), UnreadableRecords: o.locations.UnreadableRecords(),
	}, nil
}
