package csisnapshot

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Tracker prepares the questions that movers put to drivers' SnapshotMetadata services. It is safe for concurrent use.
type Tracker struct {
	taker *Taker
	// bases has the one that each claim can build on, by the claim's identity.
	bases map[volumeIdentity]baseVolume
	// noBases, if set, is why there are none.
	noBases error
	// accountMu keeps movers from making the reader's account all at once.
	accountMu sync.Mutex
}

// Track finds the bases of some volumes. Call it before their snapshots are cut, since a base must be the older of the two.
func (t *Taker) Track(ctx context.Context, wanted []Volume, recorded Recorded) *Tracker {
	tracker := &Tracker{taker: t, bases: map[volumeIdentity]baseVolume{}}
	if _, served := t.config.Catalog.Find(snapshotmetadata.Services); served && len(wanted) > 0 {
		tracker.findBases(ctx, wanted, recorded)
	}
	return tracker
}

func (t *Tracker) findBases(ctx context.Context, wanted []Volume, recorded Recorded) {
	lacking := map[volumeIdentity]bool{}
	for _, v := range wanted {
		lacking[v.identity()] = true
	}
	var bases []base
	bases, t.noBases = t.taker.listBases(ctx, t.taker.config.Catalog, repositoryLabel+"="+t.taker.config.Repository)
	recorded = recorded.once()
	for _, b := range bases {
		for _, v := range b.Volumes {
			if !lacking[v.volumeIdentity] || !b.intact() {
				continue
			}
			if isRecorded, _ := recorded(ctx, b.Run); isRecorded {
				t.bases[v.volumeIdentity], lacking[v.volumeIdentity] = v, false
			}
		}
	}
}

// Question is what a mover needs to learn which blocks to read.
type Question struct {
	// Query is nil if the driver cannot be asked.
	Query *snapshotmetadata.Query
	// Base is the repository's copy of the base. Without one, NoBase says why.
	Base   repository.SnapshotID
	NoBase string
}

var errTurnedOff = errors.New(v1alpha1.ChangedBlocksAnnotation + " turns tracking off")

// RefusesTracking reports whether an annotation turns tracking off. It gives the claim's annotation the last word.
func (v Volume) RefusesTracking() bool {
	text, given := v.Claim.Annotations[v1alpha1.ChangedBlocksAnnotation]
	if !given && v.Class != nil {
		text = v.Class.Annotations[v1alpha1.ChangedBlocksAnnotation]
	}
	on, err := strconv.ParseBool(text)
	return err == nil && !on
}

// Ask prepares the question about an open Exposure of a block volume. Its token lasts for tokenLife.
func (t *Tracker) Ask(ctx context.Context, e *Exposure) Question {
	query, version, err := t.query(ctx, e)
	if err != nil {
		return Question{NoBase: err.Error()}
	}
	base, found := t.bases[e.volume.identity()]
	switch {
	case t.noBases != nil:
		return Question{Query: query, NoBase: t.noBases.Error()}
	case !found:
		return Question{Query: query, NoBase: "no earlier backup has left a base snapshot"}
	}
	query.Base = []string{base.Snapshot.Handle}
	// Release 0.1 of the sidecar wants a VolumeSnapshot's name, and 0.2 a handle. Both have this version.
	if version == "v1alpha1" {
		const timeout = time.Minute
		opening, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		e.base = newOrigin(t.taker.client, e.owner.Namespace, newName(), base.Snapshot)
		e.base.metadataClass = e.volume.MetadataClass
		if e.base.open(opening, base.Snapshot, e.class, e.owner) == nil {
			query.Base = append(query.Base, e.base.snapshot.name)
		}
	}
	return Question{Query: query, Base: base.Copy}
}

// query also returns the version of the service's object.
func (t *Tracker) query(ctx context.Context, e *Exposure) (query *snapshotmetadata.Query, version string, err error) {
	if e.volume.RefusesTracking() {
		return nil, "", errTurnedOff
	}
	var object kube.Object
	services, served := t.taker.config.Catalog.Find(snapshotmetadata.Services)
	if served {
		if object, err = t.taker.find(ctx, resource{services}.named("", e.kept.Driver)); err != nil {
			return nil, "", err
		}
	}
	if !object.Exists() {
		return nil, "", fmt.Errorf("driver %s has no SnapshotMetadataService", e.kept.Driver)
	}
	query = &snapshotmetadata.Query{Namespace: e.origin.snapshot.namespace, Snapshot: e.origin.snapshot.name}
	if err := json.Unmarshal([]byte(object.Get("spec").Raw), &query.Service); err != nil {
		return nil, "", fmt.Errorf("read SnapshotMetadataService %s: %w", object.Name, err)
	}
	if query.Service.Address == "" || query.Service.Audience == "" {
		return nil, "", fmt.Errorf("SnapshotMetadataService %s lacks an address or an audience", object.Name)
	}
	t.accountMu.Lock()
	defer t.accountMu.Unlock()
	query.Token, err = t.taker.readerToken(ctx, e.owner.Namespace, query.Service.Audience)
	return query, services.Versions[0], err
}
