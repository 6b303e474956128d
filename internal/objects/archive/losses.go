package archive

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Losses lists the damaged parts that were skipped or rebuilt while a backup was read.
type Losses struct {
	// Objects are the parts of which some or all objects were left out.
	Objects []Part `json:"objects,omitempty"`
	// Notes describe what was rebuilt or replaced: the report, the list of resources or a claim.
	Notes []string `json:"notes,omitempty"`
}

// Losses returns the damage met so far. A caller that reads objects or the report must show it to the user.
func (b *Backup) Losses() Losses {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.scope != nil {
		return Losses{b.scope.narrowLosses(b.losses.Objects), slices.Clone(b.losses.Notes)}
	}
	return Losses{slices.Clone(b.losses.Objects), slices.Clone(b.losses.Notes)}
}

func (b *Backup) recordLoss(part Part) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !slices.Contains(b.losses.Objects, part) {
		b.losses.Objects = append(b.losses.Objects, part)
	}
}

func (b *Backup) note(lost, consequence string) string {
	b.mu.Lock()
	defer b.mu.Unlock()
	text := fmt.Sprintf("backup %s has lost %s, so %s; `cofferdam backup verify %[1]s` names the damage", b.Record.Backup.Name, lost, consequence)
	if !slices.Contains(b.losses.Notes, text) {
		b.losses.Notes = append(b.losses.Notes, text)
	}
	return text
}

// covers reports whether objects of a resource in a namespace were left out.
func (l Losses) covers(resource, namespace string) bool {
	return slices.ContainsFunc(l.Objects, func(p Part) bool {
		return p.Resource == "" || p.Resource == resource && (p.Namespace == "" || p.Namespace == namespace)
	})
}

func isDamage(err error) bool { return errors.Is(err, repository.ErrCorrupt) }

// salvageStream reads a damaged file chunk by chunk from the offset from, and visits each object whose line is whole.
func (b *Backup) salvageStream(ctx context.Context, part Part, file repository.Entry, from int64, visit func(kube.Object) error) error {
	lists, err := b.repo.Chunks(ctx, []repository.Entry{file})
	if isDamage(err) {
		b.recordLoss(part)
		return nil
	}
	if err != nil {
		return err
	}
	var line []byte
	// broken says that the start of the current line was lost.
	broken := false
	for _, chunk := range lists[0] {
		if chunk.Offset+chunk.Length <= from {
			continue
		}
		var text []byte
		err := b.repo.ScatterChunks(ctx, []repository.Chunk{chunk}, func(_ int, data []byte) error {
			text = slices.Clone(data[max(from-chunk.Offset, 0):])
			return nil
		})
		if isDamage(err) {
			b.recordLoss(part)
			line, broken = nil, true
		} else if err != nil {
			return err
		}
		for piece := range bytes.Lines(text) {
			if line = append(line, piece...); piece[len(piece)-1] != '\n' {
				break
			}
			if !broken {
				if err := visit(kube.ParseObject(string(line))); err != nil {
					return err
				}
			}
			line, broken = nil, false
		}
	}
	return nil
}

// rebuildResources replaces a damaged resources.json, using the files' names and one object of each resource.
func (b *Backup) rebuildResources(ctx context.Context) error {
	b.note("its list of resources", "their short names are not known")
	errFound := errors.New("found")
	for _, name := range slices.Sorted(maps.Keys(b.streams)) {
		id := schema.ParseGroupResource(name)
		resource := kube.Resource{Group: id.Group, Plural: id.Resource}
		for _, s := range b.streams[name] {
			if resource.Namespaced = s.namespace != ""; !slices.Contains(resource.Versions, s.version) {
				resource.Versions = append(resource.Versions, s.version)
			}
		}
		slices.SortFunc(resource.Versions, func(a, b string) int { return version.CompareKubeAwareVersionStrings(b, a) })
		err := b.readStreams(ctx, name, b.streams[name], func(obj kube.Object) error {
			resource.Kind = strings.Clone(obj.Get("kind").Str)
			return errFound
		})
		if errors.Is(err, errFound) {
			resource.Singular = strings.ToLower(resource.Kind)
			b.resources = append(b.resources, resource)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// rebuildReport replaces a damaged report.json, using the volume snapshots in the backup's record.
// The record counts, but does not name, the volumes that failed or stayed in a CSI snapshot. If
// there are any, each volume that could be one of them is reported as failed.
func (b *Backup) rebuildReport(ctx context.Context) (*v1alpha1.Report, error) {
	report := &v1alpha1.Report{Warnings: []string{b.note("its report", "only the volumes with data in the repository are known")}}
	counts, stored := b.Record.Backup.Status.Volumes, map[string]bool{}
	for _, snapshot := range b.Record.Snapshots {
		if snapshot.ID == b.Record.Contents {
			continue
		}
		if snapshot.Source.Kind == repository.SourceDump {
			report.Dumps = append(report.Dumps, dumpOf(snapshot))
			continue
		}
		summary, err := filetree.Summary(ctx, b.repo, snapshot)
		if err != nil {
			return nil, err
		}
		volume := volumeOf(snapshot.Source)
		if summary.Fill(&volume); counts[v1alpha1.OutcomeFailed] > 0 {
			volume.Outcome, volume.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete
			volume.Message = "the backup's report is lost, and this may be a volume that was not captured whole"
		}
		if volume.Outcome == v1alpha1.OutcomeCaptured && slices.ContainsFunc(b.Record.Snapshots, func(s repository.Snapshot) bool {
			return s.Source.Kind == repository.SourceDump && s.Source.Namespace == volume.Namespace
		}) {
			volume.Outcome, volume.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete
			volume.Message = "the backup's report is lost, which told whether a dump stands in for its files"
		}
		report.Volumes, stored[volume.String()] = append(report.Volumes, volume), true
	}
	if counts[v1alpha1.OutcomeFailed] == 0 && counts[v1alpha1.OutcomeCaptured] <= len(stored) {
		return report, nil
	}
	return report, b.eachObjectOf(ctx, kube.Claims, func(claim kube.Object) error {
		volume := v1alpha1.VolumeResult{
			Namespace: claim.Namespace, Claim: claim.Name, Outcome: v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonIncomplete,
			Message: "the backup's report is lost, which told whether it was skipped, failed or is in a kept snapshot",
		}
		if !stored[volume.String()] {
			report.Volumes = append(report.Volumes, volume)
		}
		return nil
	})
}

func volumeOf(source repository.Source) v1alpha1.VolumeResult {
	volume := v1alpha1.VolumeResult{Outcome: v1alpha1.OutcomeCaptured}
	if source.Kind != repository.SourceVolume {
		return volume
	}
	volume.Namespace = source.Namespace
	if pod, name, ofPod := strings.Cut(source.Name, "/"); ofPod {
		volume.Pod, volume.Volume = pod, name
	} else {
		volume.Claim = source.Name
	}
	return volume
}

func (b *Backup) eachObjectOf(ctx context.Context, name schema.GroupResource, visit func(kube.Object) error) error {
	if err := b.readIndex(ctx); err != nil {
		return err
	}
	i := slices.IndexFunc(b.resources, func(r kube.Resource) bool { return r.GroupResource() == name })
	if i < 0 {
		return nil
	}
	return b.Read(ctx, b.resources[i], b.resources[i].Versions[0], nil, visit)
}
