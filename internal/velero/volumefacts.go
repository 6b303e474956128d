package velero

import (
	"cmp"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	optInAnnotation = "backup.velero.io/backup-volumes"
	// resticAnnotation, followed by a volume, is how Velero 1.0 named a pod's snapshots.
	resticAnnotation = "snapshot.velero.io/"
	// managedByLabel names the node whose sidecar serves a snapshot.
	managedByLabel = "snapshot.storage.kubernetes.io/managed-by"
	// secretAnnotation is the prefix of the annotations that name the Secret which a snapshot's driver needs.
	secretAnnotation = "snapshot.storage.kubernetes.io/deletion-secret-" //nolint:gosec // Only a key.
)

// volumeFacts is what the objects of an archive say about volumes.
// Their strings are copies, so that the objects can be freed.
type volumeFacts struct {
	budget *budget
	claims map[objectKey]claim
	// podClaims maps a pod's volumes to their claims.
	podClaims map[podVolume]string
	// optedIn are the volumes that pods asked Velero to copy. restic are those that a pod's annotations say restic copied.
	optedIn, restic map[podVolume]bool
	uploads         []dataUpload
	snapshots       map[objectKey]volumeSnapshot
	contents        map[string]v1alpha1.KeptSnapshot
}

type podVolume struct{ namespace, pod, volume string }

type claim struct {
	uid, volume string
	// snapshot and upload name the VolumeSnapshot and the DataUpload that Velero made for the claim.
	snapshot, upload string
	block            bool
}

type dataUpload struct {
	name, backupUID string
	claim           objectKey
	mover, class    string
	status          transferStatus
}

type volumeSnapshot struct {
	class, failure string
	// kept is what Velero noted of the snapshot's content.
	kept v1alpha1.KeptSnapshot
}

func newVolumeFacts(budget *budget) *volumeFacts {
	return &volumeFacts{
		budget: budget, claims: map[objectKey]claim{}, podClaims: map[podVolume]string{}, optedIn: map[podVolume]bool{}, restic: map[podVolume]bool{},
		snapshots: map[objectKey]volumeSnapshot{}, contents: map[string]v1alpha1.KeptSnapshot{},
	}
}

// cloneTruncated returns a shortened copy of text, which does not keep the object that it came from in memory.
func cloneTruncated(text string) string { return strings.Clone(truncate(text)) }

func (c *volumeFacts) take(e entry) error {
	cost := resultCost
	keep := func(text string) string {
		text = cloneTruncated(text)
		cost += len(text)
		return text
	}
	text := func(path string) string { return keep(e.Get(path).Str) }
	note := func(key string) string { return keep(e.Annotation(key)) }
	label := func(key string) string { return keep(e.Label(key)) }
	switch key := (objectKey{e.Namespace, e.Name}); e.resource {
	case kube.Claims:
		c.claims[key] = claim{
			uid: text("metadata.uid"), volume: text("spec.volumeName"), block: text("spec.volumeMode") == "Block",
			snapshot: note(snapshotNameMark), upload: note(dataUploadAnnotation),
		}
	case kube.Pods:
		return c.takePod(e.Object)
	case dataUploads:
		c.uploads = append(c.uploads, dataUpload{
			name: key.String(), backupUID: label("velero.io/backup-uid"),
			claim: objectKey{text("spec.sourceNamespace"), text("spec.sourcePVC")},
			mover: text("spec.datamover"), class: text("spec.csiSnapshot.snapshotClass"),
			status: transferStatus{Phase: text("status.phase"), Snapshot: text("status.snapshotID"), Message: text("status.message")},
		})
	case volumeSnapshots:
		c.snapshots[key] = volumeSnapshot{
			class: text("spec.volumeSnapshotClassName"), failure: text("status.error.message"),
			kept: v1alpha1.KeptSnapshot{
				Driver: note("velero.io/csi-driver-name"), Handle: note("velero.io/csi-volumesnapshot-handle"),
				Content: text("status.boundVolumeSnapshotContentName"),
			},
		}
	case snapshotContents:
		kept := v1alpha1.KeptSnapshot{
			Driver: text("spec.driver"), Handle: cmp.Or(text("status.snapshotHandle"), text("spec.source.snapshotHandle")),
			Content: e.Name, RestoreSize: e.Get("status.restoreSize").Int(), GroupHandle: text("status.volumeGroupSnapshotHandle"),
		}
		kept.Labels, kept.Annotations = pickKeys(label, managedByLabel), pickKeys(note, secretAnnotation+"name", secretAnnotation+"namespace")
		c.contents[e.Name] = kept
	default:
		return nil
	}
	return c.budget.spend(cost)
}

// pickKeys returns the labels or annotations of these keys, or nil if none is set.
func pickKeys(get func(key string) string, keys ...string) (marks map[string]string) {
	for _, key := range keys {
		value := get(key)
		if value == "" {
			continue
		}
		if marks == nil {
			marks = map[string]string{}
		}
		marks[key] = value
	}
	return marks
}

// takePod records a pod's claims and volume annotations. costOf has already charged the budget for its volumes.
func (c *volumeFacts) takePod(pod kube.Object) error {
	at := func(volume string) podVolume { return podVolume{pod.Namespace, pod.Name, cloneTruncated(volume)} }
	for _, volume := range pod.Get("spec.volumes").ForEach {
		name := volume.Get("name").Str
		if claim := volume.Get("persistentVolumeClaim.claimName").Str; claim != "" {
			c.podClaims[at(name)] = cloneTruncated(claim)
		} else if volume.Get("ephemeral").IsObject() {
			c.podClaims[at(name)] = cloneTruncated(pod.Name + "-" + name)
		}
	}
	for name := range strings.SplitSeq(pod.Annotation(optInAnnotation), ",") {
		if c.podClaims[at(name)] != "" {
			c.optedIn[at(name)] = true
		}
	}
	for key := range pod.Meta("annotations").ForEach {
		if volume, found := strings.CutPrefix(key.Str, resticAnnotation); found && !c.restic[at(volume)] {
			if err := c.budget.spend(resultCost + len(pod.Name) + len(volume)); err != nil {
				return err
			}
			c.restic[at(volume)] = true
		}
	}
	return nil
}
