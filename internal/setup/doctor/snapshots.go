package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/apimachinery/pkg/util/wait"

	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	pollInterval = 250 * time.Millisecond
	copiedLive   = "are copied live, and so not as of one moment"
)

func (d *doctor) checkSnapshots(ctx context.Context) {
	crds := d.of(SnapshotCRDs, "")
	api, err := localvolume.FindSnapshotAPI(d.cluster.Typed.Discovery())
	if err != nil {
		crds.unknown(err)
		return
	}
	if !api.Snapshots {
		crds.warn("If your storage takes snapshots, install the CRDs and the controller of external-snapshotter.", "they are missing: volumes "+copiedLive)
		return
	}
	crds.ok("they are served")
	choices, err := csisnapshot.Survey(ctx, d.cluster)
	if err != nil {
		d.of(SnapshotClass, "").unknown(err)
		return
	}
	needed := false
	for _, choice := range choices {
		d.checkClass(choice)
		needed = needed || choice.Class != ""
	}
	if needed {
		d.checkController(ctx)
	} else {
		d.of(SnapshotController, "").skip("no driver has a class to take snapshots with")
	}
}

func (d *doctor) checkClass(choice csisnapshot.DriverChoice) {
	switch found := d.of(SnapshotClass, choice.Driver); {
	case len(choice.Warnings) > 0:
		found.warn("Give exactly one of them the label velero.io/csi-volumesnapshot-class=true.", "%s", strings.Join(choice.Warnings, "; "))
	case choice.Class == "":
		found.warn("If the driver takes snapshots, make a VolumeSnapshotClass for it.", "%s: its volumes "+copiedLive, choice.Rule)
	default:
		found.ok("%s, by %s", choice.Class, choice.Rule)
	}
}

func (d *doctor) checkController(ctx context.Context) {
	found := d.of(SnapshotController, "")
	switch err := d.askController(ctx); {
	case err == nil:
		found.ok("it answers")
	case wait.Interrupted(err):
		found.fail(fmt.Sprintf("Install or start external-snapshotter's snapshot controller, or back up with %s=false.", option.SnapshotVolumes),
			"none answered within %s, so every snapshot would time out", d.Timeout)
	default:
		found.skip(err.Error())
	}
}

// askController tests whether a snapshot controller is running. It creates a VolumeSnapshot of a content that does not
// exist, and waits for an error in its status. Looking for the controller's pod would not do: managed clusters hide it.
func (d *doctor) askController(ctx context.Context) (err error) {
	if err := mover.EnsureNamespace(ctx, d.cluster.Typed, d.Env.Namespace); err != nil {
		return err
	}
	name := probePrefix + rand.String(10)
	collection := fmt.Sprintf("/apis/%s/namespaces/%s/%s", localvolume.Snapshots.GroupVersion(), d.Env.Namespace, localvolume.Snapshots.Resource)
	body := fmt.Appendf(nil, `{"apiVersion":%q,"kind":"VolumeSnapshot","metadata":{"name":%q,"labels":{%q:"true"}},"spec":{"source":{"volumeSnapshotContentName":%[2]q}}}`,
		localvolume.Snapshots.GroupVersion(), name, mark.Temporary)
	if _, err := d.cluster.Create(ctx, collection, body, kube.WriteOptions{Manager: mark.Product}); err != nil {
		return fmt.Errorf("make a VolumeSnapshot: %w", err)
	}
	defer func() {
		ctx, cancel := run.CleanupContext(ctx)
		defer cancel()
		err = errors.Join(err, d.cluster.Delete(ctx, collection+"/"+name))
	}()
	return wait.PollUntilContextTimeout(ctx, pollInterval, d.Timeout, true, func(context.Context) (bool, error) {
		probe, err := d.cluster.Get(ctx, collection+"/"+name)
		return err == nil && probe.Get("status").Exists(), err
	})
}
