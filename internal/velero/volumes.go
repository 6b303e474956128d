package velero

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
)

const restoreWithVelero = "restore it with Velero, and back the result up with Cofferdam"

// volumeFinder works out what became of each volume, from the archive's objects and the side files.
type volumeFinder struct {
	*volumeFacts
	backup *description
	side   *sideFiles
	// found is keyed by VolumeResult.String.
	found map[string]v1alpha1.VolumeResult
}

// findVolumes returns a result for each claim, and for each other volume that Velero copied.
// Their Snapshot IDs refer to Velero's kopia repositories, and have not been checked.
func findVolumes(d *description, side *sideFiles, c *volumeFacts, missing []v1alpha1.ObjectResult) []v1alpha1.VolumeResult {
	f := &volumeFinder{volumeFacts: c, backup: d, side: side, found: map[string]v1alpha1.VolumeResult{}}
	// The first source that mentions a volume decides its result, unless only a later
	// one has its data. Velero's own restore uses the same order.
	f.fromPodVolumeBackups()
	f.fromDataUploads()
	f.fromKeptSnapshots()
	f.fromVolumeInfos()
	f.fromCloudSnapshots()
	f.withoutData()
	f.ofMissingClaims(missing)
	return slices.SortedFunc(maps.Values(f.found), func(a, b v1alpha1.VolumeResult) int { return cmp.Compare(a.String(), b.String()) })
}

func (f *volumeFinder) add(v v1alpha1.VolumeResult) {
	if earlier, known := f.found[v.String()]; known && (earlier.Outcome == v1alpha1.OutcomeCaptured || v.Outcome != v1alpha1.OutcomeCaptured) {
		return
	}
	v.Block = f.claims[objectKey{v.Namespace, v.Claim}].block
	f.found[v.String()] = v
}

func (f *volumeFinder) known(key objectKey) bool {
	_, known := f.found[ofClaim(key).String()]
	return known
}

func ofClaim(key objectKey) v1alpha1.VolumeResult {
	return v1alpha1.VolumeResult{Namespace: truncate(key.namespace), Claim: truncate(key.name)}
}

// ofPod returns the result of a pod's volume, under its claim's name if it has one.
func (f *volumeFinder) ofPod(at podVolume, claim string) v1alpha1.VolumeResult {
	if claim = cmp.Or(claim, f.podClaims[at]); claim != "" {
		return ofClaim(objectKey{at.namespace, claim})
	}
	return v1alpha1.VolumeResult{Namespace: truncate(at.namespace), Pod: truncate(at.pod), Volume: truncate(at.volume)}
}

func failed(v v1alpha1.VolumeResult, reason v1alpha1.Reason, format string, args ...any) v1alpha1.VolumeResult {
	v.Outcome, v.Reason, v.Message, v.Snapshot = v1alpha1.OutcomeFailed, reason, fmt.Sprintf(format, args...), ""
	return v
}

func skipped(v v1alpha1.VolumeResult, reason v1alpha1.Reason, message string) v1alpha1.VolumeResult {
	v.Outcome, v.Reason, v.Message = v1alpha1.OutcomeSkipped, reason, message
	return v
}

// transferred gives the result of a copy to one of Velero's kopia repositories.
func transferred(v v1alpha1.VolumeResult, status transferStatus) v1alpha1.VolumeResult {
	switch {
	case status.Phase != "Completed":
		return failed(v, v1alpha1.ReasonVolumeFailed, "Velero's copy of it did not complete: %s",
			truncate(strings.TrimSuffix(cmp.Or(status.Phase, "it never started")+": "+status.Message, ": ")))
	case status.Snapshot != "":
		v.Outcome, v.Snapshot = v1alpha1.OutcomeCaptured, truncate(status.Snapshot)
		return v
	case strings.HasPrefix(status.Message, "volume was empty"):
		return skipped(v, v1alpha1.ReasonNoData, "the volume was empty, so Velero saved nothing")
	default:
		return failed(v, v1alpha1.ReasonVolumeFailed, "Velero's copy of it names no snapshot")
	}
}

func liveCopy(v v1alpha1.VolumeResult) v1alpha1.VolumeResult {
	v.Method, v.Rule = v1alpha1.VolumeMethodLiveCopy, "Velero's file-system backup"
	return v
}

func fileSystemBackup(v v1alpha1.VolumeResult, uploader string, status transferStatus) v1alpha1.VolumeResult {
	if v = transferred(liveCopy(v), status); v.Snapshot != "" && uploader != "kopia" {
		return failed(v, v1alpha1.ReasonUnsupported, "its data is in a %.40s repository, which Cofferdam cannot read: %s", cmp.Or(uploader, "restic"), restoreWithVelero)
	}
	return v
}

func movedSnapshot(v v1alpha1.VolumeResult, mover string, status transferStatus) v1alpha1.VolumeResult {
	v.Method, v.Rule = v1alpha1.VolumeMethodSnapshotCopy, "Velero's snapshot data movement"
	if mover != "" && mover != "velero" && mover != "velero-fs" {
		return failed(v, v1alpha1.ReasonUnsupported, "its data was moved by %.60q, whose format Cofferdam cannot read: %s", mover, restoreWithVelero)
	}
	return transferred(v, status)
}

func keptSnapshot(v v1alpha1.VolumeResult, kept v1alpha1.KeptSnapshot) v1alpha1.VolumeResult {
	v.Method, v.Rule = v1alpha1.VolumeMethodKeptSnapshot, "Velero's CSI snapshot"
	if kept.Driver == "" || kept.Handle == "" || kept.Handle == "unknown" {
		return failed(v, v1alpha1.ReasonVolumeFailed, "Velero recorded no handle of its CSI snapshot")
	}
	v.Outcome, v.Kept = v1alpha1.OutcomeCaptured, &kept
	return v
}

func cloudNative(v v1alpha1.VolumeResult, handle string) v1alpha1.VolumeResult {
	return failed(v, v1alpha1.ReasonUnsupported, "its data is in the cloud-native snapshot %.200q, which Cofferdam cannot read: %s", handle, restoreWithVelero)
}

func (f *volumeFinder) fromPodVolumeBackups() {
	// Before 1.12, a PodVolumeBackup gave only the UID of its claim.
	byUID := map[string]string{}
	for key, claim := range f.claims {
		byUID[claim.uid] = key.name
	}
	delete(byUID, "")
	for _, b := range f.side.podVolumes {
		at := podVolume{b.Spec.Pod.Namespace, b.Spec.Pod.Name, b.Spec.Volume}
		v := f.ofPod(at, cmp.Or(b.Metadata.Annotations.Claim, byUID[b.Spec.Tags.ClaimUID]))
		f.add(fileSystemBackup(v, b.Spec.Uploader, b.Status))
	}
	for at := range f.restic {
		f.add(fileSystemBackup(f.ofPod(at, ""), "", transferStatus{Phase: "Completed", Snapshot: resticAnnotation}))
	}
}

func (f *volumeFinder) fromDataUploads() {
	for _, upload := range f.uploads {
		// A backup of Velero's own namespace holds the uploads of other backups too.
		if upload.backupUID == string(f.backup.UID) || f.claims[upload.claim].upload == upload.name {
			v := ofClaim(upload.claim)
			v.SnapshotClass = upload.class
			f.add(movedSnapshot(v, upload.mover, upload.status))
		}
	}
}

func (f *volumeFinder) fromKeptSnapshots() {
	failures := map[objectKey]bool{}
	for _, info := range f.side.volumes {
		failures[objectKey{info.Namespace, info.Claim}] = info.outcome() == v1alpha1.OutcomeFailed
	}
	for key, claim := range f.claims {
		snapshot, stored := f.snapshots[objectKey{key.namespace, claim.snapshot}]
		if !stored || claim.upload != "" {
			continue
		}
		v := ofClaim(key)
		v.SnapshotClass = snapshot.class
		kept := snapshot.kept
		if content := f.contents[kept.Content]; content.Handle != "" {
			kept = content
		}
		if failures[key] {
			f.add(failed(v, v1alpha1.ReasonVolumeFailed, "Velero's CSI snapshot of it failed: %s", cmp.Or(snapshot.failure, "see the backup's log")))
		} else {
			f.add(keptSnapshot(v, kept))
		}
	}
}

// fromVolumeInfos covers the claims of which the objects themselves said nothing.
func (f *volumeFinder) fromVolumeInfos() {
	for _, info := range f.side.volumes {
		key := objectKey{info.Namespace, info.Claim}
		if info.Claim == "" || info.Skipped || f.known(key) {
			continue
		}
		v, status := ofClaim(key), transferStatus{Phase: "Completed", Snapshot: cmp.Or(info.PodVolume.Snapshot, info.Movement.Snapshot)}
		switch {
		case info.Method == "PodVolumeBackup":
			if info.outcome() == v1alpha1.OutcomeFailed {
				status.Phase = "Failed"
			}
			f.add(fileSystemBackup(v, info.PodVolume.Uploader, status))
		case info.outcome() == v1alpha1.OutcomeFailed:
			f.add(failed(v, v1alpha1.ReasonVolumeFailed, "Velero failed to save its data: see the backup's log"))
		case info.Method == "CSISnapshot" && info.Moved:
			f.add(movedSnapshot(v, info.Movement.Mover, status))
		case info.Method == "CSISnapshot":
			f.add(keptSnapshot(v, v1alpha1.KeptSnapshot{
				Driver: truncate(info.CSI.Driver), Handle: truncate(info.CSI.Handle), Content: truncate(info.CSI.Content), RestoreSize: info.CSI.Size,
			}))
		case info.Method == "NativeSnapshot":
			f.add(cloudNative(v, info.Cloud.Handle))
		default:
			f.add(failed(v, v1alpha1.ReasonUnsupported, "Velero saved it by the method %.60q, which Cofferdam does not know: %s", info.Method, restoreWithVelero))
		}
	}
}

func (f *volumeFinder) fromCloudSnapshots() {
	claimOf := map[string]objectKey{}
	for key, claim := range f.claims {
		claimOf[claim.volume] = key
	}
	for _, snapshot := range f.side.cloud {
		v := v1alpha1.VolumeResult{Volume: truncate(snapshot.Spec.Volume)}
		if key, claimed := claimOf[snapshot.Spec.Volume]; claimed {
			v = ofClaim(key)
		}
		f.add(cloudNative(v, snapshot.Status.Handle))
	}
}

// withoutData adds the remaining claims: as skipped if Velero left them out on
// purpose, and as failed if their data should be there.
func (f *volumeFinder) withoutData() {
	reasons, asked := map[objectKey]skipReasons{}, map[objectKey]string{}
	for _, info := range f.side.volumes {
		if info.Skipped {
			reasons[objectKey{info.Namespace, info.Claim}] = skipReasons(info.SkippedReason)
		}
	}
	for at := range f.optedIn {
		asked[objectKey{at.namespace, f.podClaims[at]}] = at.pod
	}
	for key, claim := range f.claims {
		switch v, why := ofClaim(key), reasons[key]; {
		case f.known(key):
		case claim.volume == "":
			f.add(skipped(v, v1alpha1.ReasonNotBound, "the claim had no volume yet, and so no data"))
		case claim.upload != "" || claim.snapshot != "":
			f.add(failed(v, v1alpha1.ReasonVolumeFailed, "Velero took a snapshot of it, and the backup does not say where that went"))
		case why.copyFailed():
			f.add(failed(liveCopy(v), v1alpha1.ReasonVolumeFailed, "Velero could not make its file-system backup%s", why.suffix()))
		case asked[key] != "" && !why.byPolicy():
			f.add(failed(liveCopy(v), v1alpha1.ReasonVolumeFailed, "pod %s asked for a file-system backup of it, and Velero recorded none%s", asked[key], why.suffix()))
		case f.backup.phase() != v1alpha1.PhaseCompleted && !why.byPolicy() && !why.optedOut():
			f.add(failed(v, v1alpha1.ReasonVolumeFailed, "Velero saved nothing of it, in a backup that had errors%s", why.suffix()))
		default:
			f.add(skipped(v, v1alpha1.ReasonNoData, "Velero saved nothing of it"+why.suffix()))
		}
	}
}

// ofMissingClaims covers the claims that Velero listed and did not store, as it does when their snapshot fails.
func (f *volumeFinder) ofMissingClaims(missing []v1alpha1.ObjectResult) {
	for _, object := range missing {
		if object.Resource == kube.Claims.String() {
			f.add(failed(ofClaim(objectKey{object.Namespace, object.Name}), v1alpha1.ReasonVolumeFailed, "Velero failed to back it up: see the backup's log"))
		}
	}
}

// skipReasons is Velero's list of "METHOD: REASON;" for a skipped volume. Only the
// text tells a deliberate skip from a failure.
type skipReasons string

func (r skipReasons) byPolicy() bool { return strings.Contains(string(r), "resource polic") }

func (r skipReasons) optedOut() bool { return strings.Contains(string(r), "podvolume: opted out") }

// copyFailed reports whether Velero chose a file-system backup, and then did not start it.
func (r skipReasons) copyFailed() bool {
	return strings.Contains(string(r), "podvolume: ") && !r.optedOut() && !r.byPolicy()
}

func (r skipReasons) suffix() string {
	return strings.TrimSuffix(": "+truncate(strings.TrimSuffix(string(r), ";")), ": ")
}
