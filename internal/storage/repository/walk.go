package repository

import (
	"context"
	"errors"
	"sync"

	"github.com/kopia/kopia/repo/content"
)

// chunkKey is a chunk's ID in half the memory: its prefix, and the 128 bits that are all of our hashes.
type chunkKey [17]byte

func keyOf(id content.ID) (key chunkKey) {
	copy(key[:1], id.Prefix())
	copy(key[1:], id.Hash())
	return key
}

// treeWalk finds the chunks of trees. It reads what they share only once, and carries on past damage.
type treeWalk struct {
	repo *Maintenance
	// found, if set, is called for each chunk that the index has, one at a time.
	found func(content.Info)

	mu     sync.Mutex
	chunks map[chunkKey]struct{}
	opened map[ObjectID]struct{}
	// unindexed are the chunks that the index lacks, and unreadable the directories and lists that hide what is below them.
	unindexed  map[content.ID]bool
	unreadable map[ObjectID]error
}

func (r *Maintenance) newTreeWalk() *treeWalk {
	return &treeWalk{
		repo: r, chunks: map[chunkKey]struct{}{}, opened: map[ObjectID]struct{}{},
		unindexed: map[content.ID]bool{}, unreadable: map[ObjectID]error{},
	}
}

// needs is for use once the walk is over.
func (t *treeWalk) needs(id content.ID) bool {
	_, needed := t.chunks[keyOf(id)]
	return needed
}

// gap returns one reason why the walk may not have found where all its trees' data is, if there is any.
func (t *treeWalk) gap() error {
	for _, err := range t.unreadable {
		return err
	}
	for id := range t.unindexed {
		return corruptf("chunk %s is not in the index", id)
	}
	return nil
}

// node is an object that has to be read to know its chunks.
type node struct {
	object ObjectID
	isDir  bool
}

// add walks the trees of snapshots. It goes level by level, so that requests overlap.
func (t *treeWalk) add(ctx context.Context, snapshots ...Snapshot) error {
	var level []node
	for _, s := range snapshots {
		t.meet(s.Root, &level)
	}
	for len(level) > 0 {
		var next []node
		err := forEach(ctx, t.repo.config.requests(), len(level), func(ctx context.Context, i int) error {
			err := t.open(ctx, level[i], &next)
			if !errors.Is(err, ErrCorrupt) {
				return err
			}
			t.mu.Lock()
			defer t.mu.Unlock()
			t.unreadable[level[i].object] = err
			return nil
		})
		if err != nil {
			return err
		}
		level = next
	}
	return nil
}

// meet takes a file of one chunk as it is, and adds to next anything else that is new.
func (t *treeWalk) meet(e Entry, next *[]node) {
	if id, _, direct := e.Object.ContentID(); direct && e.Type != EntryDir {
		t.take(id)
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, opened := t.opened[e.Object]; !opened {
		t.opened[e.Object] = struct{}{}
		*next = append(*next, node{e.Object, e.Type == EntryDir})
	}
}

func (t *treeWalk) open(ctx context.Context, n node, next *[]node) error {
	if err := t.repo.eachChunk(ctx, n.object, func(id content.ID) { t.take(id) }); err != nil || !n.isDir {
		return err
	}
	return t.repo.eachEntry(ctx, Entry{Name: n.object.String(), Type: EntryDir, Object: n.object}, func(e Entry) error {
		t.meet(e, next)
		return nil
	})
}

func (t *treeWalk) take(id content.ID) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.needs(id) {
		return
	}
	t.chunks[keyOf(id)] = struct{}{}
	if info, err := t.repo.contents.entry(id); err != nil {
		t.unindexed[id] = true
	} else if t.found != nil {
		t.found(info)
	}
}

// eachChunk visits the chunks of an object, and those of the lists that name them.
func (r reader) eachChunk(ctx context.Context, id ObjectID, visit func(content.ID)) error {
	list, indirect := id.IndexObjectID()
	if !indirect {
		chunk, _, _ := id.ContentID()
		visit(chunk)
		return nil
	}
	if err := r.eachChunk(ctx, list, visit); err != nil {
		return err
	}
	entries, err := r.readListEntries(ctx, list)
	for i := 0; err == nil && i < len(entries); i++ {
		err = r.eachChunk(ctx, entries[i].Object, visit)
	}
	return err
}
