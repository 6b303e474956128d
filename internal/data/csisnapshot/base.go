package csisnapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// A base is a snapshot that stays after it was copied, so that the next backup can ask its driver what has changed since.
// It is a content without a VolumeSnapshot, and counts only while the repository has the backup that copied it.

// unrecordedGrace is how long a base is spared although its backup has no record, which may be on its way.
const unrecordedGrace = 20 * time.Minute

// baseRecord is the value of baseAnnotation.
type baseRecord struct {
	// Content is the UID of the content that this was written on. A copy that another tool made is not ours.
	Content types.UID      `json:"content"`
	Run     repository.Run `json:"run"`
	CutAt   time.Time      `json:"cutAt"`
	KeptAt  time.Time      `json:"keptAt"`
	// Volumes are several for a group.
	Volumes []baseVolume `json:"volumes"`
}

// baseVolume ties one volume's snapshot to its copy in the repository.
type baseVolume struct {
	volumeIdentity
	Snapshot v1alpha1.KeptSnapshot `json:"snapshot"`
	Copy     repository.SnapshotID `json:"copy"`
}

type volumeIdentity struct {
	Claim  types.UID `json:"claim"`
	Volume types.UID `json:"volume"`
	Handle string    `json:"handle"`
}

func (v Volume) identity() volumeIdentity {
	return volumeIdentity{v.Claim.UID, v.PV.UID, v.PV.Spec.CSI.VolumeHandle}
}

type base struct {
	leftover
	baseRecord
}

// intact reports whether the content still stands for the snapshot that was copied.
func (b base) intact() bool {
	first := stored{KeptSnapshot: b.Volumes[0].Snapshot}
	return !b.object.Deleting() && b.object.Get(b.family.handle).Str == first.handle()
}

// KeepAsBase makes a detached snapshot a base. copies has the repository's copy of each of the request's volumes, or "" for one that needs no base.
func (s *Snapshot) KeepAsBase(ctx context.Context, run repository.Run, cutAt time.Time, copies []repository.SnapshotID) error {
	t := s.taker
	content, err := t.find(ctx, s.content)
	if err = s.checkKept(content, err); err != nil {
		return err
	}
	record := baseRecord{Content: content.UID(), Run: run, CutAt: cutAt, KeptAt: time.Now()}
	patch := deleting(s.family, content, t.config.Owner.meta(s.content, componentBase))
	for i, v := range s.request.Volumes {
		if copies[i] != "" {
			record.Volumes = append(record.Volumes, baseVolume{v.identity(), s.kept[i], copies[i]})
			// Kubernetes then removes the base with its volumes, even if no backup ever runs again.
			patch.Metadata.OwnerReferences = append(patch.Metadata.OwnerReferences, metav1.OwnerReference{APIVersion: "v1", Kind: volumes.Kind, Name: v.PV.Name, UID: v.PV.UID})
		}
	}
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	patch.Metadata.Annotations[baseAnnotation] = string(text)
	patch.Metadata.Labels[mark.Temporary], patch.Metadata.Labels[repositoryLabel] = nil, &t.config.Repository
	_, err = s.mark(ctx, patch)
	return err
}

// listBases returns the bases that have some labels, newest first.
func (c client) listBases(ctx context.Context, catalog *kube.Catalog, labels ...string) (bases []base, err error) {
	selector := strings.Join(append(labels, mark.Component+"="+componentBase), ",")
	for _, f := range familiesIn(catalog) {
		contents, err := c.ListLabelled(ctx, f.contents.collection(""), selector)
		if err != nil {
			return nil, fmt.Errorf("list the base snapshots: %w", err)
		}
		for _, content := range contents {
			b := base{leftover: leftover{f.contents.named("", content.Name), f, content}}
			if json.Unmarshal([]byte(content.Annotation(baseAnnotation)), &b.baseRecord) == nil && b.Content == content.UID() && len(b.Volumes) > 0 {
				bases = append(bases, b)
			}
		}
	}
	slices.SortFunc(bases, func(a, b base) int { return b.CutAt.Compare(a.CutAt) })
	return bases, nil
}

// Recorded reports whether the repository has a run's backup.
type Recorded func(context.Context, repository.Run) (bool, error)

// once asks about each run only once. It is not safe for concurrent use.
func (r Recorded) once() Recorded {
	known := map[repository.Run]bool{}
	return func(ctx context.Context, run repository.Run) (recorded bool, err error) {
		recorded, asked := known[run]
		if !asked {
			if recorded, err = r(ctx, run); err == nil {
				known[run] = recorded
			}
		}
		return recorded, err
	}
}

// TidyBases removes the bases of a repository that no backup can use: all but the newest of each claim, and those whose claim
// or backup is gone. finished is a run that has just written its record.
func TidyBases(ctx context.Context, cluster *kube.Cluster, catalog *kube.Catalog, place string, finished repository.Run, recorded Recorded) error {
	c, recorded := client{cluster}, recorded.once()
	bases, err := c.listBases(ctx, catalog, repositoryLabel+"="+place)
	if err != nil {
		return err
	}
	var useless []leftover
	var others []base
	served := map[types.UID]bool{}
	for _, b := range bases {
		if b.object.Deleting() { // Its driver may be down, and no backup should wait for that.
			continue
		}
		isRecorded := b.Run == finished
		if !slices.ContainsFunc(b.Volumes, func(v baseVolume) bool { return !served[v.Claim] }) {
			useless = append(useless, b.leftover)
			continue
		}
		if !isRecorded {
			if isRecorded, err = recorded(ctx, b.Run); err != nil {
				continue // In doubt it stays.
			}
		}
		switch {
		case !isRecorded && b.Run.Name != finished.Name && time.Since(b.KeptAt) < unrecordedGrace:
		case !isRecorded:
			useless = append(useless, b.leftover)
		default:
			for _, v := range b.Volumes {
				served[v.Claim] = true
			}
			if b.Run != finished {
				others = append(others, b)
			}
		}
	}
	unclaimed, err := c.unclaimed(ctx, others)
	return errors.Join(err, c.removeAll(ctx, append(useless, unclaimed...)))
}

// unclaimed returns the bases whose claims are all gone. A volume that is retained outlives its claim, and so would its base.
func (c client) unclaimed(ctx context.Context, bases []base) (found []leftover, err error) {
	if len(bases) == 0 {
		return nil, nil
	}
	bound := boundClaims{}
	if err := c.List(ctx, volumes.collection(""), bound); err != nil {
		return nil, fmt.Errorf("list %s: %w", volumes, err)
	}
	for _, b := range bases {
		if !slices.ContainsFunc(b.Volumes, func(v baseVolume) bool { return bound[v.Volume] == v.Claim }) {
			found = append(found, b.leftover)
		}
	}
	return found, nil
}

// boundClaims has the UID of the claim of each bound volume, by the volume's UID.
type boundClaims map[types.UID]types.UID

// Restart implements kube.PageSink.
func (b boundClaims) Restart() { clear(b) }

// Page implements kube.PageSink.
func (b boundClaims) Page(objects []kube.Object) error {
	for _, volume := range objects {
		if volume.Get("status.phase").Str == string(corev1.VolumeBound) {
			b[volume.UID()] = types.UID(strings.Clone(volume.Get("spec.claimRef.uid").Str))
		}
	}
	return nil
}

// BaseFilter picks bases by those of its fields that are set.
type BaseFilter struct {
	// Home is the namespace of the runs that kept them, and Runner one run's mark.Runner.
	Home, Runner string
	// Repository is that of a Config.
	Repository string
	Driver     string
	// Claims picks the bases that have a snapshot of one of them.
	Claims []types.UID
}

func (f BaseFilter) picks(b base) bool {
	return (f.Driver == "" || b.object.Get("spec.driver").Str == f.Driver) &&
		(f.Claims == nil || slices.ContainsFunc(b.Volumes, func(v baseVolume) bool { return slices.Contains(f.Claims, v.Claim) }))
}

// RemoveBases removes bases with their data, and names them. A driver that is down deletes its own when it is back.
func RemoveBases(ctx context.Context, cluster *kube.Cluster, filter BaseFilter) (removed []string, err error) {
	catalog, err := cluster.Discover(ctx)
	if err != nil {
		return nil, err
	}
	var labels []string
	for key, value := range map[string]string{homeLabel: filter.Home, mark.Runner: filter.Runner, repositoryLabel: filter.Repository} {
		if value != "" {
			labels = append(labels, key+"="+value)
		}
	}
	c := client{cluster}
	bases, err := c.listBases(ctx, catalog, labels...)
	if err != nil {
		return nil, err
	}
	var chosen []leftover
	for _, b := range bases {
		if filter.picks(b) {
			chosen, removed = append(chosen, b.leftover), append(removed, strings.ToLower(b.Kind)+"/"+b.name)
		}
	}
	return removed, c.removeAll(ctx, chosen)
}
