package repository

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"
	"golang.org/x/sync/errgroup"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// discardTimeout bounds the tidying up after a writer, whose store may be away.
const discardTimeout = 5 * time.Second

// alongTheWay is what a commit merges into its own index blob or piece of manifests, which costs no request to write.
var alongTheWay = indexset.Tier{Least: 4, Limit: 64 << 10}

// session packs a Writer's chunks and follows them until the index names them. A marker in the store shows
// that it is at work: without one, its packs would look like a dead writer's. Each commit begins it anew.
type session struct {
	repo     *Repository
	uploaded atomic.Int64
	// recheck, if set, can stop the session just before its index is written, or is tried again.
	recheck func() error

	// beginning guards id and marker.
	beginning  sync.Mutex
	id, marker string

	mu      sync.RWMutex
	entries index.Builder
	// filling has a pack for each prefix. unsent has those too, and the ones that are on their way.
	filling, unsent map[blob.ID]*openPack
	// sent are the packs whose upload has begun, the first of them at firstSent.
	sent      []string
	firstSent time.Time
	// indexSent does not say that the index arrived.
	indexSent bool
}

func newSession(r *Repository) *session {
	return &session{repo: r, entries: index.Builder{}, filling: map[blob.ID]*openPack{}, unsent: map[blob.ID]*openPack{}}
}

func newSessionID() string { return fmt.Sprintf("%s%x", content.BlobIDPrefixSession, randomKey()[:10]) }

// begin writes the marker, unless that was done. It names no user or host.
func (s *session) begin(ctx context.Context) (id string, err error) {
	s.beginning.Lock()
	defer s.beginning.Unlock()
	if s.id != "" {
		return s.id, nil
	}
	r, id := s.repo, newSessionID()
	text, err := json.Marshal(content.SessionInfo{ID: content.SessionID(id), StartTime: r.now(), CheckpointTime: r.now(), User: kopiaUser, Host: kopiaUser})
	if err != nil {
		return "", err
	}
	sealed, err := r.codec.sealNamed(string(content.BlobIDPrefixSession), text)
	if err != nil {
		return "", err
	}
	s.marker = sealed.id + "-" + id
	if err := r.blobs.putAll(ctx, namedBlob{s.marker, sealed.data}); err != nil {
		return "", err
	}
	s.id = id
	return id, nil
}

// pending returns the entry of a chunk that is not in the index yet. A nil session has none.
func (s *session) pending(id content.ID) (content.Info, bool) {
	if s == nil {
		return content.Info{}, false
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	info, found := s.entries[id]
	return info, found
}

// held returns a copy of a chunk whose pack is not stored yet, or nil.
func (s *session) held(info content.Info) []byte {
	if s == nil {
		return nil
	}
	s.mu.RLock()
	defer s.mu.RUnlock()
	if p := s.unsent[info.PackBlobID]; p != nil {
		return bytes.Clone(p.data[info.PackOffset:endOf(info)])
	}
	return nil
}

var sealBuffers = sync.Pool{New: func() any { return new([]byte) }}

// write compresses, encrypts and packs a chunk, and may upload a pack. previous is the chunk's entry, or has only its ID.
// The new entry is dated after that whatever the clock says, so that it wins in every client's index.
func (s *session) write(ctx context.Context, previous content.Info, data []byte, header compression.HeaderID) error {
	r := s.repo
	session, err := s.begin(ctx)
	if err != nil {
		return err
	}
	info := content.Info{
		ContentID: previous.ContentID, OriginalLength: uint32(len(data)), FormatVersion: r.chunkFormat,
		TimestampSeconds: max(r.now().Unix(), previous.TimestampSeconds+1, r.indexes.view().Floor()+1),
	}
	sealed := sealBuffers.Get().(*[]byte)
	if *sealed, info.CompressionHeaderID, err = r.codec.encode((*sealed)[:0], data, info.ContentID, header); err != nil {
		return err
	}
	full := s.pack(session, previous, info, *sealed)
	if sealBuffers.Put(sealed); full == nil {
		return nil
	}
	return s.upload(ctx, full)
}

// pack returns the pack that had no room for the chunk, if there is one.
func (s *session) pack(session string, previous, info content.Info, sealed []byte) (full *openPack) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if other, found := s.entries[info.ContentID]; found && other != previous {
		return nil // Another goroutine was quicker.
	}
	prefix := content.PackBlobIDPrefixRegular
	if info.ContentID.HasPrefix() {
		prefix = content.PackBlobIDPrefixSpecial
	}
	p := s.filling[prefix]
	if p == nil || !p.fits(len(sealed)) {
		full, p = p, newOpenPack(prefix, session)
		s.filling[prefix], s.unsent[p.id] = p, p
		s.repo.survey.Load().vouchFor(p.id)
	}
	s.entries[info.ContentID] = p.add(info, sealed)
	return full
}

// mark marks chunks of metadata, after one has been written. The pack's own index has the marks too, for the day that the index is rebuilt.
func (s *session) mark(chunks []content.Info) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.filling[content.PackBlobIDPrefixSpecial]
	for _, info := range chunks {
		mark := s.repo.indexes.markOf(info)
		s.entries[info.ContentID], p.entries = mark, append(p.entries, mark)
	}
}

func (s *session) upload(ctx context.Context, p *openPack) error {
	whole, err := p.finish(s.repo.codec)
	if err != nil {
		return err
	}
	s.mu.Lock()
	if s.sent = append(s.sent, string(p.id)); len(s.sent) == 1 {
		s.firstSent = s.repo.now()
	}
	s.mu.Unlock()
	if err := s.repo.blobs.put(ctx, string(p.id), store.Bytes(whole)); err != nil {
		return err
	}
	s.uploaded.Add(int64(len(whole)))
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.unsent, p.id)
	p.recycle()
	return nil
}

// commit stores the packs and then their index, with the newest small index blobs merged in. Nothing may write beside it.
func (s *session) commit(ctx context.Context) error {
	if len(s.entries) == 0 {
		return nil
	}
	r := s.repo
	// What comes through a relay can only add, and so covers nothing.
	merging := r.config.Relay == nil && len(r.indexes.view().Due(alongTheWay)) > 0
	group, groupCtx := errgroup.WithContext(ctx)
	for p := range maps.Values(s.filling) {
		group.Go(func() error { return s.upload(groupCtx, p) })
	}
	if clear(s.filling); merging {
		group.Go(func() error { return r.Refresh(groupCtx) })
	}
	if err := group.Wait(); err != nil {
		return err
	}
	change := indexset.Change{Add: s.entries}
	if merging {
		change.Merge = r.indexes.view().Due(alongTheWay)
	}
	return s.end(ctx, change)
}

// end writes the session's index and removes its marker. A change that merges must come from a listing that is
// later than the marker. A prune that finds no marker then knows that no merge can bring back what it is dropping.
func (s *session) end(ctx context.Context, change indexset.Change) error {
	r := s.repo
	stored, err := r.indexes.write(ctx, indexWrite{Change: change, session: s.id, recheck: func() (err error) {
		if s.recheck != nil {
			err = s.recheck()
		}
		// An index that named a pack after it was pruned would hide sound copies of its chunks.
		if err == nil && len(s.sent) > 0 && !r.now.trusts(s.firstSent) {
			err = r.checkSpared(ctx, s.sent)
		}
		s.indexSent = s.indexSent || err == nil
		return err
	}})
	if s.uploaded.Add(stored); err != nil {
		return err
	}
	if err := r.blobs.delete(ctx, s.marker); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id, s.marker, s.entries, s.sent, s.indexSent = "", "", index.Builder{}, nil, false
	return nil
}

// discard removes what a writer that will write no more has left unindexed. Its marker would
// show it as being at work, and in a full store its packs take the room that is left.
func (s *session) discard(ctx context.Context, failure error) {
	marker := s.marker
	if s.marker = ""; marker == "" || s.indexSent && !errors.Is(failure, ErrFull) {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), discardTimeout)
	defer cancel()
	if s.indexSent {
		// The store may have refused only the repetition of a write that it had taken, and
		// that blob may since have been merged into another.
		if s.repo.Refresh(ctx) != nil || s.isIndexed() {
			return
		}
	}
	_ = s.repo.blobs.deleteAll(ctx, append(s.sent, marker)) // Pruning removes what stays.
}

func (s *session) isIndexed() bool {
	for id := range s.entries {
		if info, _, err := s.repo.indexes.view().LookUp(id); err != nil || slices.Contains(s.sent, string(info.PackBlobID)) {
			return true
		}
	}
	return false
}
