package csisnapshot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The timeouts, where a Config has none.
const (
	DefaultCutTimeout   = 10 * time.Minute
	DefaultReadyTimeout = 4 * time.Hour
)

// Config is what a Taker needs.
type Config struct {
	Cluster *kube.Cluster
	Catalog *kube.Catalog
	// Owner's run must hold its Lease until every snapshot is discarded or kept.
	Owner Owner
	// Repository is a label's value, which tells the place where the run's record goes from every other.
	Repository string
	// CutTimeout limits the wait for the storage to cut a snapshot, and ReadyTimeout the wait until it can be read.
	CutTimeout, ReadyTimeout time.Duration
	Log                      *slog.Logger
}

// Taker takes the snapshots of one run. It is safe for concurrent use, and must be closed.
type Taker struct {
	client
	config   Config
	disks    *provision.Volumes
	sweeping sync.WaitGroup
	giveUp   context.CancelFunc
	// sparedSome says that other runs had temporary objects, and Leases, at the start.
	sparedSome bool
	unrecorded []repository.Run
}

// Start returns a Taker, and begins to remove what dead runs and earlier attempts at this one left.
func Start(ctx context.Context, config Config) *Taker {
	config.CutTimeout, config.ReadyTimeout = cmp.Or(config.CutTimeout, DefaultCutTimeout), cmp.Or(config.ReadyTimeout, DefaultReadyTimeout)
	t := &Taker{client: client{config.Cluster}, config: config, disks: &provision.Volumes{Cluster: config.Cluster}}
	// Litter is found before this attempt makes anything, since its objects will have the same marks.
	litter, spared, err := t.findLitter(ctx, true)
	t.sparedSome = spared
	ctx, t.giveUp = context.WithCancel(ctx)
	t.sweeping.Go(func() { t.sweep(ctx, litter, err) })
	if len(familiesIn(config.Catalog)) > 0 {
		t.sweeping.Go(func() { t.sweep(ctx, nil, t.reclaimStrays(ctx, config.Owner.Namespace)) })
	}
	return t
}

// Close waits until the litter is gone. Call it after closing the movers: some of theirs may have held
// its claims, and they remove the Leases of dead runs, whose snapshots only then count as litter.
func (t *Taker) Close(ctx context.Context) {
	defer t.giveUp()
	// Litter that a broken driver holds on to must not hold up the backup's record for long.
	timeout := time.AfterFunc(removalTimeout, t.giveUp)
	t.sweeping.Wait()
	timeout.Stop()
	if t.sparedSome {
		ctx, cancel := outliving(ctx)
		defer cancel()
		litter, _, err := t.findLitter(ctx, false)
		t.sweep(ctx, litter, err)
	}
}

func (t *Taker) sweep(ctx context.Context, litter []leftover, findErr error) {
	if err := errors.Join(findErr, t.removeAll(ctx, litter)); err != nil {
		t.config.Log.Warn("cannot remove the snapshots that an interrupted run left", "cause", err.Error())
	}
}

// Volume is a bound claim of a CSI driver.
type Volume struct {
	Claim *corev1.PersistentVolumeClaim
	PV    *corev1.PersistentVolume
	// Class is the volume's StorageClass, if that was read.
	Class *storagev1.StorageClass
	// MetadataClass is the VolumeSnapshotClass of a block volume, also where that is part of a group.
	MetadataClass string
}

// Request asks for one VolumeSnapshot, or one VolumeGroupSnapshot.
type Request struct {
	// Volumes are of one namespace and driver.
	Volumes []Volume
	Class   string
	// Group holds the labels that select a group's claims. Without it there must be one volume.
	Group map[string]string
}

// Snapshot is a Request on its way. Call Cut and Ready, and then Discard, or else Detach, Keep and Confirm.
type Snapshot struct {
	taker   *Taker
	request Request
	family  family
	ref     ref

	// mayExist is false until the snapshot was asked for, and not refused.
	mayExist bool
	// content and kept are set by Ready. kept follows the order of the request's volumes.
	content ref
	kept    []v1alpha1.KeptSnapshot
	// handles are those of all of a group's members, asked for or not.
	handles []string
}

// New prepares a snapshot. It makes no request.
func (t *Taker) New(request Request) *Snapshot {
	f := singles
	if request.Group != nil {
		f, _ = groupsIn(t.config.Catalog) // a group's class was chosen from this API
	}
	return &Snapshot{taker: t, request: request, family: f, ref: f.snapshots.named(request.Volumes[0].Claim.Namespace, newName())}
}

func (s *Snapshot) object() runtime.Object {
	meta := s.taker.config.Owner.meta(s.ref, componentOwner)
	if s.family.isGroup() {
		return &groupv1.VolumeGroupSnapshot{ObjectMeta: meta, Spec: groupv1.VolumeGroupSnapshotSpec{
			VolumeGroupSnapshotClassName: &s.request.Class,
			Source:                       groupv1.VolumeGroupSnapshotSource{Selector: &metav1.LabelSelector{MatchLabels: s.request.Group}},
		}}
	}
	return &snapshotv1.VolumeSnapshot{ObjectMeta: meta, Spec: snapshotv1.VolumeSnapshotSpec{
		VolumeSnapshotClassName: &s.request.Class,
		Source:                  snapshotv1.VolumeSnapshotSource{PersistentVolumeClaimName: &s.request.Volumes[0].Claim.Name},
	}}
}

// Cut returns once later writes can no longer reach the snapshot.
func (s *Snapshot) Cut(ctx context.Context) error {
	created, err := s.taker.create(ctx, s.ref, s.object())
	s.mayExist = !apierrors.IsForbidden(err)
	if err != nil {
		return err
	}
	// The content shows the cut first, and only the snapshot shows the controller's errors.
	watching, stop := context.WithCancel(ctx)
	defer stop()
	contentErr := make(chan error, 1)
	go func() {
		content := s.family.contentOf(created)
		err := s.taker.Await(watching, content.collection(""), content.name, func(obj kube.Object) (bool, error) { return isCut(obj), nil })
		if contentErr <- err; err == nil {
			stop()
		}
	}()
	_, err = s.taker.await(watching, s.ref, goal{state: "cut", reached: isCut, timeout: s.taker.config.CutTimeout, setting: option.CSISnapshotTimeout.String()})
	stop()
	if <-contentErr == nil {
		return nil
	}
	return err
}

// Ready waits until the snapshot can be read, and says where that of each volume is.
func (s *Snapshot) Ready(ctx context.Context) ([]v1alpha1.KeptSnapshot, error) {
	t := s.taker
	snapshot, err := s.awaitReady(ctx)
	if err != nil {
		return nil, err
	}
	s.content = s.family.contentOf(snapshot)
	content, err := s.mark(ctx, marking(t.config.Owner.meta(s.content, componentOwner), ""))
	if err != nil {
		return nil, err
	}
	if _, err := t.markMembers(ctx, s.family, snapshot, t.config.Owner); err != nil {
		return nil, err
	}
	for _, volume := range s.request.Volumes {
		kept := s.locate(content, volume.PV.Spec.CSI.VolumeHandle)
		if kept.Handle == "" {
			return nil, fmt.Errorf("%s holds no snapshot of volume %s; did claim %s change during the backup?", s.ref, volume.PV.Name, volume.Claim.Name)
		}
		s.kept = append(s.kept, kept)
	}
	for _, member := range membersOf(content) {
		s.handles = append(s.handles, member.handle)
	}
	return s.kept, nil
}

func (s *Snapshot) awaitReady(ctx context.Context) (kube.Object, error) {
	t := s.taker
	waiting, fail := context.WithCancelCause(ctx)
	var judging sync.WaitGroup
	defer judging.Wait()
	defer fail(nil)
	judged := false
	snapshot, err := t.await(waiting, s.ref, goal{
		state: "ready", timeout: t.config.ReadyTimeout, setting: option.ItemOperationTimeout.String(), bearErrors: true,
		reached: func(snapshot kube.Object) bool {
			if !judged && !isReady(snapshot) && snapshot.Get("status.error.message").Exists() {
				judged = true
				judging.Go(func() {
					if err := t.awaitLastingError(waiting, s.family.contentOf(snapshot), t.config.CutTimeout/2); err != nil {
						fail(err)
					}
				})
			}
			return isReady(snapshot)
		},
	})
	if err != nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return snapshot, err
}

func (s *Snapshot) mark(ctx context.Context, patch contentPatch) (kube.Object, error) {
	content, err := s.taker.amend(ctx, s.content, patch)
	if err == nil && (!content.Exists() || content.Deleting()) {
		err = fmt.Errorf("%s %w", s.content, ErrLost)
	}
	return content, err
}

// locate leaves Handle empty if the content has no snapshot of that volume.
func (s *Snapshot) locate(content kube.Object, volumeHandle string) v1alpha1.KeptSnapshot {
	kept := v1alpha1.KeptSnapshot{Driver: content.Get("spec.driver").Str}
	if node := content.Label(nodeLabel); node != "" {
		kept.Labels = map[string]string{nodeLabel: node}
	}
	kept.Annotations = secretAnnotations(content.Annotations(), s.family, singles)
	if !s.family.isGroup() {
		if content.Get("spec.source.volumeHandle").Str == volumeHandle {
			kept.Handle, kept.Content, kept.RestoreSize = content.Get(singles.handle).Str, content.Name, content.Get("status.restoreSize").Int()
		}
		return kept
	}
	kept.GroupHandle, kept.GroupContent = content.Get(s.family.handle).Str, content.Name
	for _, member := range membersOf(content) {
		if member.volume == volumeHandle {
			kept.Handle, kept.RestoreSize = member.handle, member.size
		}
	}
	return kept
}

// secretAnnotations returns those that name the driver's Secret, as another family spells them.
func secretAnnotations(all map[string]string, from, to family) (secret map[string]string) {
	for key, value := range all {
		if part, found := strings.CutPrefix(key, from.domain+"deletion-secret-"); found {
			if secret == nil {
				secret = map[string]string{}
			}
			secret[to.domain+"deletion-secret-"+part] = value
		}
	}
	return secret
}

// Discard removes the snapshot from the cluster and the storage system, whatever its class's
// deletionPolicy and however far it has come. It works after ctx was cancelled.
func (s *Snapshot) Discard(ctx context.Context) error {
	if !s.mayExist {
		return nil
	}
	ctx, cancel := outliving(ctx)
	defer cancel()
	t := s.taker
	snapshot, err := t.find(ctx, s.ref)
	switch {
	case err != nil:
		return err
	case snapshot.Exists():
		return t.discard(ctx, s.family, snapshot, t.config.Owner)
	case s.content.name != "":
		return t.destroy(ctx, s.family, s.content)
	}
	return nil
}
