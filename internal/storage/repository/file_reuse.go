package repository

import "github.com/kopia/kopia/repo/object"

// Reuse adds a chunk of a stored file without reading it. What was written before it ends in a chunk of its own.
// Writer.Save checks that the chunk is still stored.
func (f *File) Reuse(chunk Chunk) error {
	if f.ended {
		return errFileEnded
	}
	if len(f.pending()) > 0 {
		last := f.buf
		f.buf = nil
		if err := f.send(last); err != nil {
			return err
		}
	}
	f.record(f.reserve(int(chunk.Length)), object.DirectObjectID(chunk.id), nil)
	return nil
}
