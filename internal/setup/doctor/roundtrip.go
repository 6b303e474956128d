package doctor

import (
	"context"
	"slices"

	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
)

// checkRoundTrips backs up and restores a small claim of each StorageClass.
func (d *doctor) checkRoundTrips(ctx context.Context) {
	found, t := d.of(RoundTrip, ""), d.movers
	if d.noPods != "" || t.env.Image == "" {
		found.skip("movers cannot run")
		return
	}
	list, err := d.cluster.Typed.StorageV1().StorageClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		found.unknown(err)
		return
	}
	classes := slices.DeleteFunc(list.Items, func(class storagev1.StorageClass) bool {
		return len(d.StorageClasses) > 0 && !slices.Contains(d.StorageClasses, class.Name)
	})
	for _, name := range d.StorageClasses {
		if !slices.ContainsFunc(classes, func(class storagev1.StorageClass) bool { return class.Name == name }) {
			d.of(RoundTrip, name).fail("See `kubectl get storageclasses`.", "there is no such StorageClass")
		}
	}
	if len(classes) == 0 {
		found.skip("there is no StorageClass to try")
		return
	}
	t.env.Cluster, t.env.Progress = d.cluster, nil
	// A cloud takes longer over a new disk than a mover takes to start.
	trips, litter, err := drill.RoundTrip(ctx, t.env, classes, t.dataPath, 3*d.Timeout)
	d.report.RoundTrips = trips
	for _, trip := range trips {
		switch found := d.of(RoundTrip, trip.Class); {
		case trip.Failed():
			found.fail("Mend the cause, or keep applications off this class.", "%s", trip.Message)
		case trip.Provision == drill.NotTried:
			found.skip(trip.Message)
		default:
			found.ok("a new claim was backed up, and came back the same")
		}
	}
	for _, warning := range litter {
		found.warn("Remove it by hand, once you know that nothing else uses it.", "%s", warning)
	}
	if err != nil {
		found.fail("Run doctor as a cluster administrator.", "%v", err)
	}
}
