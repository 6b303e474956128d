package indexset

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"

	"github.com/kopia/kopia/repo/blob"
	"github.com/kopia/kopia/repo/compression"
	"github.com/kopia/kopia/repo/content/index"
)

// layout is where things are in version 2 of kopia's index: a header, the entries, the packs, the formats and the packs' names.
type layout struct {
	keySize, stride, count int64
	packs, formats         int64
	baseTime               int64
}

const (
	headerSize = 17
	packSize   = 5
	formatSize = 6
	// longestEntry has every field. Those that a shorter one lacks are zero.
	longestEntry = 19
)

// layoutOf takes a blob that kopia has opened.
func layoutOf(plain []byte) (l layout, ok bool) {
	if plain[0] != index.Version2 || plain[1] < 4 {
		return l, false
	}
	l.keySize = int64(plain[1])
	l.stride, l.count = l.keySize+int64(binary.BigEndian.Uint16(plain[2:])), int64(binary.BigEndian.Uint32(plain[4:]))
	l.packs = headerSize + l.count*l.stride
	l.formats, l.baseTime = l.packs+packSize*int64(binary.BigEndian.Uint32(plain[8:])), int64(binary.BigEndian.Uint32(plain[13:]))
	return l, true
}

func (l layout) keys(plain []byte) *keys {
	all := make([]uint32, l.count)
	for i := range l.count {
		all[i] = binary.BigEndian.Uint32(plain[headerSize+i*l.stride:])
	}
	return newKeys(all)
}

// Spilled returns s with its entries in a file under dir, which has no name and so ends with the process.
// plain is what s was opened from. In memory stay four bytes for each entry.
func (s *Segment) Spilled(dir string, plain []byte) (*Segment, error) {
	l, ok := layoutOf(plain)
	if !ok {
		return nil, errors.ErrUnsupported
	}
	file, err := os.CreateTemp(dir, "cofferdam-index-")
	if err != nil {
		return nil, err
	}
	if err = os.Remove(file.Name()); err == nil {
		_, err = file.Write(plain)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	spilled := *s
	spilled.entries = &fileIndex{file, s.Size, l, s.keys, bytes.Clone(plain[l.formats:][:formatSize*int(plain[12])])}
	return &spilled, nil
}

// InMemory reports whether the segment was not spilled.
func (s *Segment) InMemory() bool {
	_, spilled := s.entries.(*fileIndex)
	return !spilled
}

// fileIndex reads entries one at a time. Mapping the file would be simpler, but what was touched would count as the process's memory.
type fileIndex struct {
	file    *os.File
	size    int64
	layout  layout
	keys    *keys
	formats []byte
}

func (f *fileIndex) ApproximateCount() int { return len(f.keys.all) }

func (f *fileIndex) Close() error { return f.file.Close() }

func (f *fileIndex) Iterate(r index.IDRange, visit func(index.Info) error) error {
	plain := make([]byte, f.size)
	if _, err := f.file.ReadAt(plain, 0); err != nil {
		return err
	}
	whole, err := index.Open(plain, nil, nil)
	if err != nil {
		return err
	}
	return whole.Iterate(r, visit)
}

func (f *fileIndex) GetInfo(id index.ID, info *index.Info) (bool, error) {
	l, key := f.layout, keyOf(id)
	entry := make([]byte, l.keySize+longestEntry)
	for i, _ := f.keys.find(key); i < len(f.keys.all) && f.keys.all[i] == key; i++ {
		if _, err := f.file.ReadAt(entry[:l.stride], headerSize+int64(i)*l.stride); err != nil {
			return false, err
		}
		if bytes.Equal(entry[1:l.keySize], id.Hash()) {
			info.ContentID = id
			return true, f.decode(entry[l.keySize:], info)
		}
	}
	return false, nil
}

func (f *fileIndex) decode(e []byte, info *index.Info) error {
	const deleted = 1 << 31
	word := binary.BigEndian.Uint32
	info.TimestampSeconds = f.layout.baseTime + int64(word(e))
	info.Deleted, info.PackOffset = word(e[4:])&deleted != 0, word(e[4:])&^deleted
	info.OriginalLength = word(e[8:])>>8 | uint32(e[18]>>4)<<24
	info.PackedLength = word(e[11:])>>8 | uint32(e[18]&0xf)<<24
	if int(e[16]) >= len(f.formats)/formatSize {
		return errors.New("an entry of the index has no format")
	}
	format := f.formats[formatSize*int(e[16]):]
	info.CompressionHeaderID, info.FormatVersion, info.EncryptionKeyID = compression.HeaderID(word(format)), format[4], format[5]

	var pack [packSize]byte
	if _, err := f.file.ReadAt(pack[:], f.layout.packs+packSize*(int64(binary.BigEndian.Uint16(e[14:]))|int64(e[17])<<16)); err != nil {
		return err
	}
	name := make([]byte, pack[0])
	_, err := f.file.ReadAt(name, int64(word(pack[1:])))
	info.PackBlobID = blob.ID(name)
	return err
}
