package backup

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/sets"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/anomaly"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// mostInStatus bounds the sharp changes in a status. The report has them all.
const mostInStatus = 10

// series is what the backup before this one has handed on: that of the same Schedule, or else with the same selection.
type series struct {
	history    anomaly.History
	reselected bool
}

// readSeries needs the cluster's UID. Trouble with it costs the history, and never the backup.
func (r *execution) readSeries(ctx context.Context) {
	b, schedule := r.backup, catalog.ScheduleOf(r.backup)
	owner := cmp.Or(b.Status.Tenant, &v1alpha1.TenantRun{})
	sift := func(other gjson.Result) bool {
		labels := other.Get("metadata.labels").Map()
		stub := v1alpha1.Backup{}
		stub.Labels = map[string]string{v1alpha1.ScheduleLabel: labels[v1alpha1.ScheduleLabel].Str, catalog.VeleroScheduleLabel: labels[catalog.VeleroScheduleLabel].Str}
		return catalog.ScheduleOf(&stub) == schedule && other.Get("status.clusterName").Str == b.Status.ClusterName &&
			other.Get("status.directory").Str == b.Status.Directory && other.Get("status.tenant.namespaceUID").Str == string(owner.NamespaceUID) &&
			(schedule != "" || slices.EqualFunc(other.Get("spec.includedNamespaces").Array(), b.Spec.IncludedNamespaces, func(a gjson.Result, b string) bool { return a.Str == b }))
	}
	var found *repository.BackupRecord
	// A cluster that has taken another's place carries on that one's series, until it has its own.
	err := r.env.Repo.LatestFigures(ctx, sift, func(record repository.BackupRecord) bool {
		if record.Backup.UID == b.UID || schedule == "" && !selectsAlike(record.Backup.Spec, b.Spec) {
			return true
		}
		own := record.Backup.Status.ClusterUID == b.Status.ClusterUID
		if own || found == nil && schedule != "" {
			found = &record
		}
		return !own
	})
	if err == nil && found != nil {
		r.series.reselected = !selectsAlike(found.Backup.Spec, b.Spec)
		err = json.Unmarshal(found.Figures, &r.series.history)
	}
	if err != nil {
		r.series = series{}
		r.journal.Warn("cannot compare with the backup before", "cause", err.Error())
	}
}

func selectsAlike(a, b v1alpha1.BackupSpec) bool {
	selecting := func(s v1alpha1.BackupSpec) v1alpha1.BackupSpec {
		return v1alpha1.BackupSpec{
			Selection: s.Selection, ScopedResources: s.ScopedResources, ResourcePolicy: s.ResourcePolicy, SkipVolumeData: s.SkipVolumeData, ExcludedPaths: s.ExcludedPaths,
		}
	}
	return equality.Semantic.DeepEqual(selecting(a), selecting(b))
}

// sourceOf returns "" for a volume that lives and dies with its pod.
func sourceOf(v v1alpha1.VolumeResult) string {
	switch {
	case v.Pod != "":
		return ""
	case v.Claim == "":
		return "directory"
	}
	return volumeSource(v.Namespace, v.Claim)
}

const dumpPrefix = "dump "

func volumeSource(namespace, claim string) string { return "volume " + namespace + "/" + claim }

func namespaceSource(name string) string { return "namespace " + name }

// earlier returns the snapshot that a volume is to be compared with, if any.
func (s series) earlier(v v1alpha1.VolumeResult) repository.SnapshotID {
	return repository.SnapshotID(s.history.Sources[sourceOf(v)].Snapshot)
}

// isLasting is false for objects that come and go by themselves, and for those that a controller would make again.
func isLasting(resource kube.Resource, obj kube.Object) bool {
	return resource.Namespaced && resource.Group != v1alpha1.Group &&
		resource.GroupResource() != kube.Events && resource.GroupResource() != kube.EventsAPI && !obj.Meta("ownerReferences.0").Exists()
}

// judgeChanges puts the sharp changes in the report and the status, and returns the figures for the record.
func (r *execution) judgeChanges() (json.RawMessage, error) {
	history, changes := r.series.history.Next(r.observed())
	for _, change := range changes {
		r.journal.Warn("sharp change", "source", change.Source, "change", change.Message, "lastBefore", change.LastBefore.Name)
	}
	r.report.SharpChanges, r.backup.Status.SharpChanges, r.backup.Status.Undecided = changes, forStatus(changes), history.Undecided()
	figures, err := json.Marshal(history)
	if err != nil {
		return nil, fmt.Errorf("encode the backup's figures: %w", err)
	}
	return figures, nil
}

// forStatus starts with one change for each backup that is to be held.
func forStatus(changes []v1alpha1.SharpChange) []v1alpha1.SharpChange {
	var first, rest []v1alpha1.SharpChange
	for _, change := range changes {
		if slices.ContainsFunc(first, func(c v1alpha1.SharpChange) bool { return c.LastBefore.UID == change.LastBefore.UID }) {
			rest = append(rest, change)
		} else {
			first = append(first, change)
		}
	}
	return append(first, rest...)[:min(len(changes), mostInStatus)]
}

func (r *execution) observed() anomaly.Run {
	run := anomaly.Run{
		Backup: v1alpha1.BackupRef{Name: r.backup.Name, UID: string(r.backup.UID), Started: *r.backup.Status.StartTimestamp},
		Seen:   map[string]anomaly.Observation{}, Unseen: map[string]bool{}, LeftOut: map[string]bool{}, Reselected: r.series.reselected,
	}
	for _, v := range r.report.Volumes {
		switch source := sourceOf(v); {
		case source == "" || r.ownedClaims[source]:
		case v.Snapshot != "" && (v.Outcome == v1alpha1.OutcomeCaptured || v.Reason == v1alpha1.ReasonTorn || v.Reason == v1alpha1.ReasonIncomplete):
			run.Seen[source] = anomaly.Observation{Size: anomaly.Size{Files: v.Files, Bytes: v.Bytes}, Snapshot: v.Snapshot, Turnover: v.Turnover}
		default:
			run.Unseen[source] = true
		}
	}
	r.observeDumps(run)
	r.observeObjects(run)
	r.noteLeftOut(run.LeftOut)
	return run
}

// observeDumps takes the largest of a workload's, as its pods change their names, number and roles.
func (r *execution) observeDumps(run anomaly.Run) {
	for _, d := range r.report.Dumps {
		source := dumpPrefix + d.Namespace + "/" + cmp.Or(d.Workload.Name, d.Pod)
		if d.Outcome == v1alpha1.OutcomeFailed {
			run.Unseen[source] = true
			delete(run.Seen, source)
		} else if d.Snapshot != "" && !run.Unseen[source] {
			run.Seen[source] = anomaly.Observation{Size: anomaly.Size{Bytes: max(d.Bytes, run.Seen[source].Bytes)}}
		}
	}
	// A database that does not run has no dump, and has lost nothing.
	for source, s := range r.series.history.Sources {
		if strings.HasPrefix(source, dumpPrefix) {
			run.LeftOut[source] = true
			run.Unseen[source] = s.In == nil || run.Backup.Started.Sub(s.In.Started.Time) < catalog.AutoHoldPeriod
		}
	}
}

// observeObjects does not take for gone what was counted before, and cannot be listed now.
func (r *execution) observeObjects(run anomaly.Run) {
	failed := sets.New[string]()
	for _, o := range r.report.Objects {
		if o.Outcome == v1alpha1.OutcomeFailed {
			failed.Insert(o.Resource)
		}
	}
	unlisted := sets.List(failed)
	for namespace, count := range r.lasting {
		source := namespaceSource(namespace)
		if before := r.series.history.Sources[source]; count >= before.Objects || sets.New(before.Unlisted...).IsSuperset(failed) {
			run.Seen[source] = anomaly.Observation{Size: anomaly.Size{Objects: count}, Unlisted: unlisted}
		} else {
			run.Unseen[source] = true
		}
	}
}

// noteLeftOut adds the claims and namespaces that were labelled to be left out, with the claims in those.
func (r *execution) noteLeftOut(leftOut map[string]bool) {
	for _, o := range r.report.Objects {
		switch {
		case o.Reason != v1alpha1.ReasonExcludeLabel:
		case o.Resource == kube.Claims.String():
			leftOut[volumeSource(o.Namespace, o.Name)] = true
		case o.Resource == kube.Namespaces.String():
			leftOut[namespaceSource(o.Name)] = true
			for source := range r.series.history.Sources {
				leftOut[source] = leftOut[source] || strings.HasPrefix(source, volumeSource(o.Name, ""))
			}
		}
	}
}
