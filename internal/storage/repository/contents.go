package repository

import (
	"bytes"
	"context"
	"fmt"

	"github.com/kopia/kopia/repo/content"
)

// contents finds and reads single chunks: those in the index, and those of a session if it has one.
type contents struct {
	repo    *Repository
	session *session
}

// readMode says how a chunk is fetched.
type readMode int

const (
	// blockReads fetch metadata along with its neighbours.
	blockReads readMode = iota
	// exactReads are for metadata whose neighbours will not be wanted.
	exactReads
	// steadyReads are for when damage is about to be believed.
	steadyReads
)

// entry returns a chunk's entry, or content.ErrContentNotFound.
func (c contents) entry(id content.ID) (content.Info, error) {
	if info, found := c.session.pending(id); found {
		return info, nil
	}
	switch info, found, err := c.repo.indexes.view().LookUp(id); {
	case err != nil:
		return content.Info{}, accessError{fmt.Errorf("look in the index: %w", err)}
	case !found:
		return content.Info{}, content.ErrContentNotFound
	default:
		return info, nil
	}
}

func (c contents) read(ctx context.Context, id content.ID, mode readMode) ([]byte, error) {
	info, err := c.entry(id)
	if err != nil {
		return nil, err
	}
	sealed := c.session.held(info)
	if sealed == nil {
		if sealed, err = c.fetch(ctx, info, mode); err != nil {
			return nil, blobError("read", info.PackBlobID, err)
		}
	}
	data, err := c.repo.codec.open(sealed, sealed, id.Hash())
	if err != nil || info.CompressionHeaderID == content.NoCompression {
		return data, err
	}
	return decompress(make([]byte, 0, info.OriginalLength+decoderSlack), data, info.CompressionHeaderID)
}

func (c contents) fetch(ctx context.Context, info content.Info, mode readMode) ([]byte, error) {
	b, pack, offset, length := c.repo.blobs, string(info.PackBlobID), int64(info.PackOffset), int64(info.PackedLength)
	switch {
	case mode == steadyReads:
		return b.steady.Get(ctx, pack, offset, length, nil)
	case mode == exactReads || !isMetadataPack(info.PackBlobID):
		return b.store.Get(ctx, pack, offset, length, nil)
	}
	sealed := bytes.NewBuffer(make([]byte, 0, length))
	err := b.metadata.copyRange(ctx, sealed, pack, offset, length)
	return sealed.Bytes(), err
}
