package repository

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/snapshot"
)

// SnapshotID names a snapshot, here and for the kopia CLI.
type SnapshotID string

// SourceKind says what a snapshot holds.
type SourceKind string

// The kinds of sources.
const (
	SourceVolume SourceKind = "volume"
	SourceFiles  SourceKind = "files"
	// SourceDump holds what a pod's command printed.
	SourceDump SourceKind = "dump"
	// SourceBackup holds a backup's objects and report.
	SourceBackup SourceKind = "backup"
	// SourceRestore holds a restore's report.
	SourceRestore SourceKind = "restore"
)

// Source is what successive snapshots are taken of.
type Source struct {
	Kind      SourceKind `json:"kind"`
	Cluster   string     `json:"cluster,omitempty"`
	Namespace string     `json:"namespace,omitempty"`
	Name      string     `json:"name,omitempty"`
}

func (s Source) String() string { return path.Join(string(s.Kind), s.Namespace, s.Name) }

// Run is the backup or restore that a snapshot belongs to.
type Run struct {
	// Kind is v1alpha1.BackupKind or v1alpha1.RestoreKind.
	Kind string `json:"kind"`
	UID  string `json:"uid"`
	Name string `json:"name"`
}

// Snapshot is a tree of files at one time.
type Snapshot struct {
	ID     SnapshotID `json:"id"`
	Source Source     `json:"source"`
	Run    Run        `json:"run"`
	Root   Entry      `json:"root"`
	// Plain marks a snapshot that kopia or Velero made, whose Root is the data itself.
	Plain bool `json:"plain,omitempty"`
	// Checkpoint marks the part of a tree that a run has stored so far.
	Checkpoint bool      `json:"checkpoint,omitempty"`
	Start      time.Time `json:"start"`
	End        time.Time `json:"end"`
}

// kopiaUser is the user of every snapshot's source, and the pin that keeps kopia's retention policies off it.
const kopiaUser = "cofferdam"

// Tags on snapshots, as in `kopia snapshot list --tags run-name:shop`.
const (
	tagSourceKind = "tag:source-kind"
	tagCluster    = "tag:cluster"
	tagNamespace  = "tag:namespace"
	tagSourceName = "tag:source-name"
	tagRunKind    = "tag:run-kind"
	tagRunUID     = "tag:run-uid"
	tagRunName    = "tag:run-name"
)

// snapshotManifest is the part of kopia's snapshot manifest that we use.
type snapshotManifest struct {
	Source      snapshot.SourceInfo `json:"source"`
	Description string              `json:"description"`
	Start       time.Time           `json:"startTime"`
	End         time.Time           `json:"endTime"`
	Stats       snapshot.Stats      `json:"stats"`
	Incomplete  string              `json:"incomplete,omitempty"`
	Root        Entry               `json:"rootEntry"`
	Tags        map[string]string   `json:"tags"`
	Pins        []string            `json:"pins"`
}

func (s Source) tags() map[string]string {
	return map[string]string{tagSourceKind: string(s.Kind), tagCluster: s.Cluster, tagNamespace: s.Namespace, tagSourceName: s.Name}
}

func (s Snapshot) manifest() (labels map[string]string, m snapshotManifest) {
	m = snapshotManifest{
		Source: snapshot.SourceInfo{
			UserName: kopiaUser, Host: cmp.Or(s.Source.Cluster, kopiaUser),
			Path: path.Join("/", string(s.Source.Kind), s.Source.Namespace, s.Source.Name),
		},
		Description: s.Run.Kind + " " + s.Run.Name,
		Start:       s.Start.UTC(),
		End:         s.End.UTC(),
		Stats: snapshot.Stats{
			TotalFileSize: s.Root.Size, TotalFileCount: int32(s.Root.below.files), TotalDirectoryCount: int32(s.Root.below.dirs),
		},
		Root: s.Root,
		Tags: s.Source.tags(),
		Pins: []string{kopiaUser},
	}
	if s.Checkpoint {
		m.Incomplete = "checkpoint"
	}
	m.Tags[tagRunKind], m.Tags[tagRunUID], m.Tags[tagRunName] = s.Run.Kind, s.Run.UID, s.Run.Name
	labels = map[string]string{
		manifest.TypeLabelKey: snapshot.ManifestType, snapshot.UsernameLabel: m.Source.UserName,
		snapshot.HostnameLabel: m.Source.Host, snapshot.PathLabel: m.Source.Path,
	}
	maps.Copy(labels, m.Tags)
	return labels, m
}

func (s Snapshot) manifestEntry() (manifestEntry, error) {
	labels, m := s.manifest()
	data, err := json.Marshal(m)
	return manifestEntry{ID: manifest.ID(s.ID), Labels: labels, Data: jsonText(data)}, err
}

func parseSnapshot(stored *manifestEntry) (Snapshot, error) {
	var m snapshotManifest
	if err := json.Unmarshal([]byte(stored.Data), &m); err != nil {
		return Snapshot{}, corruptf("snapshot %s: %w", stored.ID, err)
	}
	return Snapshot{
		ID:     SnapshotID(stored.ID),
		Source: Source{SourceKind(m.Tags[tagSourceKind]), m.Tags[tagCluster], m.Tags[tagNamespace], m.Tags[tagSourceName]},
		Run:    Run{m.Tags[tagRunKind], m.Tags[tagRunUID], m.Tags[tagRunName]},
		Root:   m.Root, Plain: m.Tags[tagSourceKind] == "", Checkpoint: m.Incomplete != "", Start: m.Start, End: m.End,
	}, nil
}

// Save stores a snapshot, after all that was written before it. Unless it is a checkpoint, Save first checks that
// everything in its tree exists; ErrCorrupt then means that something taken from a parent does not.
func (w *Writer) Save(ctx context.Context, s Snapshot) (SnapshotID, error) {
	if s.Source.Kind == "" || s.Root.Type != EntryDir || s.Root.Object == (ObjectID{}) {
		return "", errors.New("save a snapshot: it needs a source, and a directory as its root")
	}
	if s.End.IsZero() {
		s.End = w.repo.now()
	}
	if s.Start.IsZero() {
		s.Start = s.End
	}
	s.ID = SnapshotID(newManifestID())
	entry, err := s.manifestEntry()
	if err != nil {
		return "", err
	}
	started := w.repo.now()
	if err := w.catchUp(ctx); err != nil {
		return "", err
	}
	if !s.Checkpoint {
		if err := w.checkTree(ctx, s.Root); err != nil {
			return "", fmt.Errorf("check the snapshot: %w", err)
		}
	}
	if err := w.commit(ctx, manifestChange{add: []manifestEntry{entry}}, nil); err != nil {
		return "", err
	}
	// A pruner that began before the snapshot was visible may have acted by now. Any that begins later sees it.
	if !s.Checkpoint && !w.repo.now.trusts(started) {
		if err := w.repo.checkSnapshots(ctx, s); err != nil {
			return "", errors.Join(err, w.repo.manifests.delete(ctx, []manifest.ID{entry.ID}))
		}
	}
	return s.ID, nil
}

// catchUp makes the Writer's view that of every client. What it has long held back may be hidden by others' newer entries.
func (w *Writer) catchUp(ctx context.Context) error {
	if !w.repo.now.trusts(*w.flushed.Load()) {
		if err := w.Flush(ctx); err != nil {
			return err
		}
	}
	return w.repo.refreshIfStale(ctx)
}

// Snapshot returns a snapshot, also one that another client has just saved.
func (r *Repository) Snapshot(ctx context.Context, id SnapshotID) (Snapshot, error) {
	s, err := r.savedSnapshot(ctx, id)
	if !errors.Is(err, ErrNotFound) {
		return s, err
	}
	// Records hold copies, for the day that a manifest is damaged.
	for _, kind := range recordKinds {
		records, err := r.records(ctx, kind)
		if err != nil {
			return Snapshot{}, err
		}
		for _, rec := range records {
			if i := slices.IndexFunc(rec.Snapshots, func(s Snapshot) bool { return s.ID == id }); i >= 0 {
				return rec.Snapshots[i], nil
			}
		}
	}
	return r.savedSnapshot(ctx, id)
}

// savedSnapshot looks only at the manifests that are known already.
func (r *Repository) savedSnapshot(ctx context.Context, id SnapshotID) (Snapshot, error) {
	stored, err := r.manifests.get(ctx, manifest.ID(id))
	if errors.Is(err, manifest.ErrNotFound) || err == nil && stored.Labels[manifest.TypeLabelKey] != snapshot.ManifestType {
		return Snapshot{}, fmt.Errorf("snapshot %q %w", id, ErrNotFound)
	}
	if err != nil {
		return Snapshot{}, err
	}
	return parseSnapshot(stored)
}

func (r *Repository) snapshotManifests(ctx context.Context, tags map[string]string) ([]*manifestEntry, error) {
	tags[manifest.TypeLabelKey] = snapshot.ManifestType
	return r.manifests.find(ctx, tags)
}

// snapshots returns those that have tags, oldest first.
func (r *Repository) snapshots(ctx context.Context, tags map[string]string) ([]Snapshot, error) {
	found, err := r.snapshotManifests(ctx, tags)
	if err != nil {
		return nil, err
	}
	snapshots := make([]Snapshot, len(found))
	for i, stored := range found {
		if snapshots[i], err = parseSnapshot(stored); err != nil {
			return nil, err
		}
	}
	return snapshots, nil
}

// RunSnapshots returns what a run has saved so far, in any process, checkpoints included, oldest first.
func (r *Repository) RunSnapshots(ctx context.Context, run Run) ([]Snapshot, error) {
	if err := r.Refresh(ctx); err != nil {
		return nil, err
	}
	return r.snapshots(ctx, map[string]string{tagRunKind: run.Kind, tagRunUID: run.UID})
}

// Parents returns what a new snapshot of source can build on: the newest checkpoint,
// if it is newer than any complete snapshot, and then the newest complete one.
func (r *Repository) Parents(ctx context.Context, source Source) ([]Snapshot, error) {
	if err := r.refreshIfStale(ctx); err != nil {
		return nil, err
	}
	found, err := r.snapshotManifests(ctx, source.tags())
	if err != nil {
		return nil, err
	}
	var parents []Snapshot
	for _, stored := range slices.Backward(found) {
		s, err := parseSnapshot(stored)
		if err != nil {
			return nil, err
		}
		if !s.Checkpoint {
			return append(parents, s), nil
		}
		if parents == nil {
			parents = append(parents, s)
		}
	}
	return parents, nil
}
