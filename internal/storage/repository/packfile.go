package repository

import (
	"bytes"
	"crypto/aes"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"sync"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/content"
	"github.com/kopia/kopia/repo/content/index"
)

// A pack is kopia's: random bytes, the chunks, random padding, an index of the chunks, and a trailer that says where that is.
const (
	packPreamble = 32
	packPadding  = 4 << 10
	// trailerVersion is the first of the trailer's fields.
	trailerVersion = 1
)

// packBuffers hold whole packs. A pack takes one only once it has outgrown smallPackBuffer, which most commits never do.
var packBuffers sync.Pool

const smallPackBuffer = 256 << 10

// openPack is a pack that is not stored yet.
type openPack struct {
	id      blob.ID
	data    []byte
	entries []content.Info
}

func newOpenPack(prefix blob.ID, session string) *openPack {
	return &openPack{id: blob.ID(fmt.Sprintf("%s%x-%s", prefix, randomKey()[:16], session)), data: randomKey()[:packPreamble]}
}

// fits reports whether the pack would stay within packSize with one more chunk. Any chunk fits in an empty pack.
func (p *openPack) fits(size int) bool {
	return len(p.entries) == 0 || len(p.data)+size+packOverhead+(len(p.entries)+1)*chunkOverhead <= packSize
}

// add fills in where the chunk is.
func (p *openPack) add(info content.Info, sealed []byte) content.Info {
	if len(p.data)+len(sealed) > smallPackBuffer && cap(p.data) < packSize {
		buffer, ok := packBuffers.Get().(*[packSize]byte)
		if !ok {
			buffer = new([packSize]byte)
		}
		p.data = append(buffer[:0], p.data...)
	}
	info.PackBlobID, info.PackOffset, info.PackedLength = p.id, uint32(len(p.data)), uint32(len(sealed))
	p.data, p.entries = append(p.data, sealed...), append(p.entries, info)
	return info
}

// finish returns the whole pack. It changes nothing that a reader of its chunks sees.
func (p *openPack) finish(c *codec) ([]byte, error) {
	entries := make(index.Builder, len(p.entries))
	for _, info := range p.entries {
		entries.Add(info)
	}
	var plain bytes.Buffer
	if err := entries.Build(&plain, index.Version2); err != nil {
		return nil, err
	}
	padding := make([]byte, packPadding-len(p.data)%packPadding)
	_, _ = rand.Read(padding)           // It never fails.
	whole := append(p.data, padding...) //nolint:gocritic // p.data must keep its length.
	t := trailer{hash: c.hash(plain.Bytes()), offset: int64(len(whole))}
	whole, err := c.appendSealed(whole, plain.Bytes(), t.hash)
	t.length = int64(len(whole)) - t.offset
	return t.appendTo(whole), err
}

func (p *openPack) recycle() {
	if cap(p.data) == packSize {
		packBuffers.Put((*[packSize]byte)(p.data[:packSize]))
	}
	p.data = nil
}

// trailer says where a pack's own index is. Its fields are followed by their CRC-32, and by the length of both in one byte.
type trailer struct {
	hash           []byte
	offset, length int64
}

func (t trailer) appendTo(pack []byte) []byte {
	fields := append([]byte{trailerVersion, byte(len(t.hash))}, t.hash...)
	fields = binary.AppendUvarint(binary.AppendUvarint(fields, uint64(t.offset)), uint64(t.length))
	fields = binary.BigEndian.AppendUint32(fields, crc32.ChecksumIEEE(fields))
	return append(append(pack, fields...), byte(len(fields)))
}

// parseTrailer takes the last bytes of a pack.
func parseTrailer(end []byte) (t trailer, ok bool) {
	if len(end) == 0 {
		return t, false
	}
	end, length := end[:len(end)-1], int(end[len(end)-1])
	if length < 2+crc32.Size || length > len(end) {
		return t, false
	}
	fields, sum := end[len(end)-length:len(end)-crc32.Size], end[len(end)-crc32.Size:]
	if crc32.ChecksumIEEE(fields) != binary.BigEndian.Uint32(sum) || fields[0] != trailerVersion {
		return t, false
	}
	rest := bytes.NewBuffer(fields[2:])
	t.hash = rest.Next(int(fields[1]))
	offset, _ := binary.ReadUvarint(rest) // If this fails, so does the next.
	size, err := binary.ReadUvarint(rest)
	t.offset, t.length = int64(uint32(offset)), int64(uint32(size))
	return t, err == nil && len(t.hash) >= aes.BlockSize && t.length > 0
}

func endsAsPack(end []byte) bool {
	_, ok := parseTrailer(end)
	return ok
}
