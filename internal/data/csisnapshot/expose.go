package csisnapshot

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	quantity "k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// Exposure brings one volume's snapshot into Cofferdam's namespace. Call Open and Claim, and Remove in any case.
type Exposure struct {
	origin *Origin
	owner  Owner
	volume Volume
	kept   v1alpha1.KeptSnapshot
	class  string
	disks  *provision.Volumes
}

// Expose prepares to read the snapshot, which must be Ready, of the request's i-th volume. It makes no request.
func (s *Snapshot) Expose(i int) *Exposure {
	owner := s.taker.config.Owner
	e := &Exposure{origin: newOrigin(s.taker.client, owner.Namespace, newName(), s.kept[i]), owner: owner, volume: s.request.Volumes[i], kept: s.kept[i], disks: s.taker.disks}
	if !s.family.isGroup() {
		e.class = s.request.Class
	}
	return e
}

// Open makes the VolumeSnapshot, which takes no space.
func (e *Exposure) Open(ctx context.Context) error {
	return e.origin.open(ctx, e.kept, e.class, e.owner)
}

func (e *Exposure) claim() ref { return claims.named(e.owner.Namespace, e.origin.snapshot.name) }

// Claim makes a claim like the original from the snapshot, on the original's node if it has one. The claim may not be bound yet.
// Where its class has a spare volume, Claim waits for up to timeout until a new one is made.
func (e *Exposure) Claim(ctx context.Context, homes Homes, timeout time.Duration) (*corev1.PersistentVolumeClaim, error) {
	pv := e.volume.PV
	node := homes.Of(pv)
	spare, err := e.disks.Spare(ctx, pv.Spec.StorageClassName)
	if err != nil && !apierrors.IsForbidden(err) {
		return nil, err
	}
	size := max(e.origin.Size, pv.Spec.Capacity.Storage().Value())
	claim := &corev1.PersistentVolumeClaim{ObjectMeta: e.owner.meta(e.claim(), componentAlias), Spec: corev1.PersistentVolumeClaimSpec{
		StorageClassName: &pv.Spec.StorageClassName, AccessModes: e.volume.Claim.Spec.AccessModes, VolumeMode: pv.Spec.VolumeMode,
		DataSource: e.origin.DataSource,
		Resources:  corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: *quantity.NewQuantity(size, quantity.BinarySI)}},
	}}
	original, err := json.Marshal(pv)
	if err != nil {
		return nil, err
	}
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, originalAnnotation, provision.Location(kube.ParseObject(string(original))))
	if spare != "" {
		maps.Copy(claim.Annotations, provision.Demand(e.kept.Driver))
		node = cmp.Or(node, homes.anyFor(pv))
	}
	if node != "" {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, kube.SelectedNodeAnnotation, node)
	}
	created, err := e.origin.create(ctx, e.claim(), claim)
	for began := time.Now(); err == nil && spare != "" && created.Get("status.phase").Str != string(corev1.ClaimBound); {
		if time.Since(began) > timeout {
			return nil, fmt.Errorf("driver %s made no volume for %s in %s (%s)", e.kept.Driver, e.claim(), timeout, option.MoverStartTimeout)
		}
		if err = cmp.Or(e.disks.Bind(ctx, created), kube.Sleep(ctx, time.Second/2)); err == nil {
			created, err = e.origin.Get(ctx, e.claim().path())
		}
	}
	if err != nil {
		return nil, err
	}
	return kube.Decode[corev1.PersistentVolumeClaim](created)
}

// Verify makes sure that what was read is the snapshot, and neither the original's own storage nor a
// spare volume that appeared after Claim had looked.
func (e *Exposure) Verify(ctx context.Context) error {
	claim, err := e.origin.find(ctx, e.claim())
	if err != nil {
		return err
	}
	name := claim.Get("spec.volumeName").Str
	if name == "" {
		return fmt.Errorf("%s has no volume", e.claim())
	}
	volume, err := e.origin.find(ctx, volumes.named("", name))
	if err == nil && isOriginal(volume, claim) {
		return fmt.Errorf("its StorageClass gave %s the storage of the original: copy this claim live", e.claim())
	}
	if err == nil && !provision.MadeFor(volume, claim) {
		err = fmt.Errorf("%s was bound to PersistentVolume %s, which was waiting, and not to a copy of the snapshot; "+
			"give such volumes a claimRef or a StorageClass of their own", e.claim(), name)
	}
	return err
}

func isOriginal(volume, claim kube.Object) bool {
	return volume.Exists() && provision.Location(volume) == claim.Annotation(originalAnnotation)
}

// Remove deletes the claim, its volume and the VolumeSnapshot. It works after ctx was cancelled.
func (e *Exposure) Remove(ctx context.Context) error {
	ctx, cancel := outliving(ctx)
	defer cancel()
	return errors.Join(e.origin.removeClaim(ctx, e.claim()), e.origin.Remove(ctx))
}

// Homes finds the node of a node-local volume, which is where its snapshots can be read.
type Homes struct {
	// byLabel maps key=value to the one node that has that label, and to "" if several have.
	byLabel map[string]string
	nodes   []kube.Object
}

// FindHomes lists the nodes.
func FindHomes(ctx context.Context, cluster *kube.Cluster) (Homes, error) {
	all, err := cluster.ListAll(ctx, nodes.collection(""))
	if err != nil {
		return Homes{}, fmt.Errorf("list the nodes: %w", err)
	}
	return newHomes(all), nil
}

func newHomes(all []kube.Object) Homes {
	h := Homes{byLabel: map[string]string{}, nodes: all}
	for _, node := range all {
		for key, value := range node.Labels() {
			if _, shared := h.byLabel[key+"="+value]; shared {
				h.byLabel[key+"="+value] = ""
			} else {
				h.byLabel[key+"="+value] = node.Name
			}
		}
	}
	return h
}

// Of returns the node that a volume is tied to, or "".
func (h Homes) Of(pv *corev1.PersistentVolume) string {
	affinity := pv.Spec.NodeAffinity
	if affinity == nil || affinity.Required == nil || len(affinity.Required.NodeSelectorTerms) != 1 {
		return ""
	}
	for _, need := range affinity.Required.NodeSelectorTerms[0].MatchExpressions {
		// A zone may have one node today, but its snapshots do not live on that node.
		zonal := strings.HasSuffix(need.Key, "zone") || strings.HasSuffix(need.Key, "region")
		if need.Operator == corev1.NodeSelectorOpIn && len(need.Values) == 1 && !zonal {
			if node := h.byLabel[need.Key+"="+need.Values[0]]; node != "" {
				return node
			}
		}
	}
	return ""
}

// anyFor returns a working node from which a volume can be reached, or "".
func (h Homes) anyFor(pv *corev1.PersistentVolume) string {
	terms := make([]corev1.NodeSelectorTerm, 1)
	if affinity := pv.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
		terms = affinity.Required.NodeSelectorTerms
	}
	for _, node := range h.nodes {
		if _, ready := node.Condition("Ready", "True"); !ready || node.Get("spec.unschedulable").Bool() {
			continue
		}
		for _, term := range terms {
			if !slices.ContainsFunc(term.MatchExpressions, func(need corev1.NodeSelectorRequirement) bool {
				return need.Operator == corev1.NodeSelectorOpIn && !slices.Contains(need.Values, node.Label(need.Key))
			}) {
				return node.Name
			}
		}
	}
	return ""
}
