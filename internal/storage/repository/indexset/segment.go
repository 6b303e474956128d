package indexset

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"

	"github.com/kopia/kopia/repo/content/index"
	"github.com/kopia/kopia/repo/manifest"
)

// note follows the entries of a blob that Cofferdam wrote, where kopia ignores it.
type note struct {
	// Covers names the blobs that are no longer needed, and since when by the store's clock, as a Unix time.
	// Zero stands for the time of this blob.
	Covers map[string]int64 `json:"covers,omitempty"`
	// Floor is the latest time of any entry that was dropped.
	Floor int64 `json:"floor,omitempty"`
}

const noteLengthSize = 4

func (n note) appendTo(plain []byte) ([]byte, error) {
	text, err := json.Marshal(n)
	return binary.BigEndian.AppendUint32(append(plain, text...), uint32(len(text))), err
}

func readNote(plain []byte) (n note, err error) {
	end := len(plain) - noteLengthSize
	if end < 0 || int64(binary.BigEndian.Uint32(plain[end:])) > int64(end) {
		return n, errors.New("it does not end in a note")
	}
	return n, json.Unmarshal(plain[end-int(binary.BigEndian.Uint32(plain[end:])):end], &n)
}

// Segment is one index blob, decrypted. It never changes.
type Segment struct {
	ID   string
	Size int64
	// StandIn says that the blob is damaged, and that the entries are a guess. Whoever opens it sets this.
	StandIn bool

	span    span
	note    note
	entries index.Index
	// keys is nil for the first version of the index.
	keys *keys
	// packs is how many it names, at most.
	packs int
	// pieces are the entries of the chunks that hold manifests.
	pieces []index.Info
}

// Open reads the plain text of a blob, and keeps it. overhead is the cipher's.
func Open(id string, plain []byte, overhead func() int) (_ *Segment, err error) {
	s := &Segment{ID: id, Size: int64(len(plain)), span: spanOf(id)}
	if s.span.first < s.span.last { // What a relay lets a mover add can cover nothing.
		if s.note, err = readNote(plain); err != nil {
			return nil, err
		}
	}
	if s.entries, err = index.Open(plain, nil, overhead); err != nil {
		return nil, err
	}
	s.packs = s.entries.ApproximateCount()
	if l, ok := layoutOf(plain); ok {
		s.keys, s.packs = l.keys(plain), int((l.formats-l.packs)/packSize)
	}
	return s, s.entries.Iterate(index.PrefixRange(manifest.ContentPrefix), func(info index.Info) error {
		s.pieces = append(s.pieces, info)
		return nil
	})
}

// StandIn returns the plain text of a blob that takes the place of a damaged one.
func StandIn(entries index.Builder) ([]byte, error) { return Draft{entries: entries}.Encode() }

// lookUp takes the keyOf id.
func (s *Segment) lookUp(id index.ID, key uint32) (info index.Info, found bool, err error) {
	if s.keys != nil {
		if _, found = s.keys.find(key); !found {
			return index.Info{}, false, nil
		}
	}
	var entry index.Info // It escapes, and so is made only now.
	found, err = s.entries.GetInfo(id, &entry)
	return entry, found, err
}

// Draft is an index blob that is yet to be stored.
type Draft struct {
	entries index.Builder
	epoch   int
	span    span
	note    note
}

// Encode returns the blob's plain text, which is different at each call.
func (d Draft) Encode() ([]byte, error) {
	version := index.Version2
	if len(d.entries) == 0 {
		version = index.Version1 // The only form that can be empty.
	}
	var plain bytes.Buffer
	if err := d.entries.Build(&plain, version); err != nil {
		return nil, err
	}
	return d.note.appendTo(plain.Bytes())
}

// Name returns the blob's ID, given the hash of its plain text.
func (d Draft) Name(hash []byte, session string) string { return d.span.name(d.epoch, hash, session) }
