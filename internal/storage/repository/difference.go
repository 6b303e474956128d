package repository

import (
	"context"

	"github.com/kopia/kopia/repo/content"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// IsOneChunk reports whether Difference can weigh an object by the index alone.
func IsOneChunk(id ObjectID) bool {
	_, indirect := id.IndexObjectID()
	return !indirect
}

// Difference weighs the chunks that only before has, and those that only after has. Either may be zero. It reads no data.
func (w *Writer) Difference(ctx context.Context, before, after ObjectID) (lost, gained v1alpha1.Weight, err error) {
	var chunks [2][]content.ID
	for i, id := range []ObjectID{before, after} {
		if only, _, direct := id.ContentID(); direct && id != (ObjectID{}) {
			chunks[i] = []content.ID{only}
		} else if list, indirect := id.IndexObjectID(); indirect {
			listed, err := w.readChunkList(ctx, list)
			if err != nil {
				return lost, gained, err
			}
			for _, c := range listed {
				chunks[i] = append(chunks[i], c.id)
			}
		}
	}
	if lost, err = w.weigh(chunks[0], chunks[1]); err == nil {
		gained, err = w.weigh(chunks[1], chunks[0])
	}
	return lost, gained, err
}

func (w *Writer) weigh(chunks, except []content.ID) (weight v1alpha1.Weight, err error) {
	excepted := make(map[chunkKey]bool, len(except))
	for _, id := range except {
		excepted[keyOf(id)] = true
	}
	for _, id := range chunks {
		if excepted[keyOf(id)] {
			continue
		}
		info, err := w.contents.entry(id)
		if err != nil {
			return weight, err
		}
		weight.Bytes += int64(info.OriginalLength)
		weight.Compressed += int64(min(info.PackedLength, info.OriginalLength))
	}
	return weight, nil
}

// KnownSnapshot is Snapshot for a caller that can do without it, and so does not search the store.
func (r *Repository) KnownSnapshot(ctx context.Context, id SnapshotID) (Snapshot, error) {
	return r.savedSnapshot(ctx, id)
}
