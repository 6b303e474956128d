package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/manifest"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// Nothing is pruned but what has exactly such a name.
var (
	packName    = regexp.MustCompile(`^[pq][0-9a-f]{32}(-s[0-9a-f]+)?$`)
	sessionName = regexp.MustCompile(`^s[0-9a-f]{32,64}-s[0-9a-f]+$`)
)

func isPack(id string) bool { return packName.MatchString(id) }

func isManifest(info content.Info) bool { return info.ContentID.Prefix() == manifest.ContentPrefix }

// pack is a stored pack, with what the index has in it.
type pack struct {
	store.Blob
	packUse
}

// packUse counts the chunks whose entries lead to a pack.
type packUse struct {
	indexed int
	// live are those that are not marked, which a backup may come to reuse.
	live int
	// needed are those that a snapshot refers to, and manifests.
	needed      int
	neededBytes int64
	// markedInError are both marked and needed.
	markedInError int
	holdsManifest bool
}

// idle means that nothing needs the pack, and that no client which reads the index from now on can come to.
func (p *pack) idle() bool { return p.live == 0 && p.needed == 0 }

// census compares the store with the index, and with what some trees need.
type census struct {
	repo  *Maintenance
	trees *treeWalk

	packs map[blob.ID]*pack
	// gone are the packs that the index names and the store lacks.
	gone map[blob.ID]bool
	// writing holds the sessions that may still add to the index.
	writing map[content.SessionID]bool
	// others are the blobs that are not packs.
	others []store.Blob
	// found counts the chunks of the trees that the index has.
	found       int
	blobs       int
	storedBytes int64
}

// takeCensus lists the store, after the index was read, and so notes as damage every pack that is missing or cut short.
func takeCensus(ctx context.Context, trees *treeWalk) (*census, error) {
	c := &census{repo: trees.repo, trees: trees, packs: map[blob.ID]*pack{}, gone: map[blob.ID]bool{}, writing: map[content.SessionID]bool{}}
	stored, err := c.repo.blobs.list(ctx, "")
	if err != nil {
		return nil, err
	}
	c.blobs = len(stored)
	for _, b := range stored {
		c.storedBytes += b.Size
		if isPack(b.ID) {
			c.packs[blob.ID(b.ID)] = &pack{Blob: b}
			continue
		}
		if c.others = append(c.others, b); isSessionMarker(b.ID) {
			c.writing[sessionOf(b.ID)] = true
		}
	}
	return c, c.repo.eachIndexed(ctx, func(info content.Info) error {
		var size int64
		if p := c.packs[info.PackBlobID]; p != nil {
			size = p.Size
		} else {
			c.gone[info.PackBlobID] = true
		}
		if c.matters(info) && size < endOf(info) {
			c.repo.damage.noteEnd(info.PackBlobID, size)
		}
		c.count(info)
		return nil
	})
}

func (c *census) named(prefix string) []store.Blob {
	return slices.DeleteFunc(slices.Clone(c.others), func(b store.Blob) bool { return !strings.HasPrefix(b.ID, prefix) })
}

// isNeedlessAndMissing is true of a chunk that nothing needs, and whose pack is gone.
func (c *census) isNeedlessAndMissing(info content.Info) bool {
	return !c.needs(info) && c.packs[info.PackBlobID] == nil && c.repo.damage.covers(info)
}

// recount follows a change of the index. It knows nothing of newer packs.
func (c *census) recount(ctx context.Context) error {
	for _, p := range c.packs {
		p.packUse = packUse{}
	}
	before := c.found
	c.found = 0
	err := c.repo.eachIndexed(ctx, func(info content.Info) error {
		c.count(info)
		return nil
	})
	if err == nil && c.found < before { // Their packs would look idle.
		return fmt.Errorf("%w: the index now lacks %s that it had, so try again", ErrBusy, counted(before-c.found, "chunk"))
	}
	return err
}

func (c *census) needs(info content.Info) bool {
	return isManifest(info) && !info.Deleted || c.trees.needs(info.ContentID)
}

// matters is false for a chunk that nothing will ever read.
func (c *census) matters(info content.Info) bool { return !info.Deleted || c.needs(info) }

func (c *census) count(info content.Info) {
	inTree := c.trees.needs(info.ContentID)
	if inTree {
		c.found++
	}
	p := c.packs[info.PackBlobID]
	if p == nil {
		return
	}
	p.indexed++
	if !info.Deleted {
		p.live++
		p.holdsManifest = p.holdsManifest || isManifest(info)
	}
	if inTree || c.needs(info) {
		p.needed++
		p.neededBytes += int64(info.PackedLength)
		if info.Deleted {
			p.markedInError++
		}
	}
}

// where returns the packs that match, oldest first.
func (c *census) where(match func(*pack) bool) []*pack {
	packs := slices.DeleteFunc(slices.Collect(maps.Values(c.packs)), func(p *pack) bool { return !match(p) })
	slices.SortFunc(packs, func(a, b *pack) int { return cmp.Or(a.Modified.Compare(b.Modified), cmp.Compare(a.ID, b.ID)) })
	return packs
}

// eachBatch visits the chunks of packs that matter, in the order in which they are stored, as many at a time as memory allows.
func (c *census) eachBatch(ctx context.Context, packs []*pack, visit func([]content.Info) error) error {
	for len(packs) > 0 {
		place := map[blob.ID]int{}
		for chunks := 0; len(packs) > 0 && chunks < c.repo.config.chunksPerPlan(); packs = packs[1:] {
			place[blob.ID(packs[0].ID)] = len(place)
			chunks += packs[0].indexed
		}
		batch, err := c.collect(ctx, func(info content.Info) bool {
			_, wanted := place[info.PackBlobID]
			return wanted
		})
		if err != nil {
			return err
		}
		slices.SortFunc(batch, func(a, b content.Info) int {
			return cmp.Or(cmp.Compare(place[a.PackBlobID], place[b.PackBlobID]), cmp.Compare(a.PackOffset, b.PackOffset))
		})
		if err := visit(batch); err != nil {
			return err
		}
	}
	return nil
}

// collect returns the chunks that matter and match.
func (c *census) collect(ctx context.Context, match func(content.Info) bool) (chunks []content.Info, err error) {
	err = c.repo.eachIndexed(ctx, func(info content.Info) error {
		if match(info) && c.matters(info) {
			chunks = append(chunks, info)
		}
		return nil
	})
	return chunks, err
}

// damaged returns the chunks that matter, and were found to be damaged.
func (c *census) damaged(ctx context.Context) ([]content.Info, error) {
	if c.repo.DamageFound() == 0 {
		return nil, nil
	}
	return c.collect(ctx, c.repo.damage.covers)
}

// rescue looks in the packs that are out of use for other copies of needed chunks that are damaged or that the index
// lacks, and points the index at them. It returns how many it found.
func (c *census) rescue(ctx context.Context, damaged []content.Info) (int, error) {
	lost := map[content.ID]content.Info{}
	for _, info := range damaged {
		if c.trees.needs(info.ContentID) {
			lost[info.ContentID] = info
		}
	}
	if len(lost)+len(c.trees.unindexed) == 0 {
		return 0, nil
	}
	var unused []store.Blob
	for _, p := range c.where(func(p *pack) bool { return p.live == 0 }) {
		unused = append(unused, p.Blob)
	}
	var copies, forgotten []content.Info
	err := c.repo.readPackIndexes(ctx, unused, func(info content.Info) {
		if info.Deleted || isManifest(info) {
			return
		}
		if bad, isLost := lost[info.ContentID]; isLost && bad.PackBlobID != info.PackBlobID {
			info.TimestampSeconds = bad.TimestampSeconds
			copies = append(copies, info)
		} else if _, err := c.repo.contents.entry(info.ContentID); err != nil && len(c.trees.unindexed) > 0 {
			forgotten = append(forgotten, info) // All of them, as a directory that the index lacks hides what else is needed.
		}
	})
	if err == nil {
		copies, err = c.repo.soundCopies(ctx, copies)
	}
	if err != nil {
		return 0, err
	}
	// A pack that is out of use may be about to go, so its copy is for reading only, until the chunk is stored again.
	if err := c.repo.mark(ctx, copies); err != nil {
		return 0, err
	}
	return len(copies) + len(forgotten), c.repo.addToIndex(ctx, forgotten)
}

// soundCopies returns, for each chunk, one of its copies that can be read. A pack may be out of use because it was damaged.
func (r *Maintenance) soundCopies(ctx context.Context, copies []content.Info) ([]content.Info, error) {
	var mu sync.Mutex
	sound := map[content.ID]content.Info{}
	err := forEach(ctx, cap(r.fetching), len(copies), func(ctx context.Context, i int) error {
		info := copies[i]
		sealed, err := r.getSteadily(ctx, info.PackBlobID, int64(info.PackOffset), int64(info.PackedLength), nil)
		if err != nil && !errors.Is(err, ErrCorrupt) {
			return err
		}
		if err == nil {
			_, err = r.codec.open(sealed, sealed, info.ContentID.Hash())
		}
		if err == nil {
			mu.Lock()
			defer mu.Unlock()
			sound[info.ContentID] = info
		}
		return nil
	})
	return slices.Collect(maps.Values(sound)), err
}

// readChunks fetches chunks by planned ranges and checks them against their IDs. Damage goes into the log, and not to use.
func (r *Maintenance) readChunks(ctx context.Context, infos []content.Info, use func(content.Info, []byte) error) error {
	infos = slices.DeleteFunc(slices.Clone(infos), r.damage.covers)
	chunks := make([]Chunk, len(infos))
	for i, info := range infos {
		chunks[i] = Chunk{Length: int64(info.OriginalLength), id: info.ContentID}
	}
	return r.SalvageChunks(ctx, chunks, func(i int, data []byte) error {
		if !r.Matches(chunks[i], data) {
			r.damage.noteChunk(infos[i].PackBlobID, infos[i].PackOffset)
			return nil
		}
		return use(infos[i], data)
	}, func(int, error) {})
}

// inPortions calls do for a quarter of a gibibyte of chunks at a time, which is the most that a kill should waste.
func inPortions(chunks []content.Info, do func([]content.Info) error) error {
	const portion = 256 << 20
	for len(chunks) > 0 {
		n := 0
		for size := int64(0); n < len(chunks) && size < portion; n++ {
			size += int64(chunks[n].PackedLength)
		}
		if err := do(chunks[:n]); err != nil {
			return err
		}
		chunks = chunks[n:]
	}
	return nil
}

// Progress is told how many bytes are done, of a total that may grow.
type Progress func(done, total int64)

// tally adds up progress from several goroutines.
type tally struct {
	report Progress

	mu          sync.Mutex
	done, total int64
}

func (t *tally) add(done, total int64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.done, t.total = t.done+done, t.total+total; t.report != nil {
		t.report(t.done, max(t.done, t.total))
	}
}
