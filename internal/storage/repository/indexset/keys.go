package indexset

import (
	"encoding/binary"
	"slices"

	"github.com/kopia/kopia/repo/content/index"
)

// keys has the first four bytes of each entry's ID, in order. A lookup searches every segment, and most
// have no such key. Finding that out here touches far less memory than searching the entries.
type keys struct {
	all []uint32
	// starts says where each bucket of the chunks of files begins, and the last ends. A short list has none.
	starts []uint32
}

const (
	// The IDs of the chunks of files have no prefix, which is the first byte.
	firstPrefixed = 1 << 24
	buckets       = 1 << 12
	bucketWidth   = firstPrefixed / buckets
)

func keyOf(id index.ID) uint32 {
	var key [4]byte
	copy(key[:1], id.Prefix())
	copy(key[1:], id.Hash())
	return binary.BigEndian.Uint32(key[:])
}

func newKeys(all []uint32) *keys {
	k := &keys{all: all}
	for bucket := uint32(0); len(all) > buckets && bucket <= buckets; bucket++ {
		start, _ := slices.BinarySearch(all, bucket*bucketWidth)
		k.starts = append(k.starts, uint32(start))
	}
	return k
}

// find returns the position of the first entry with a key.
func (k *keys) find(key uint32) (int, bool) {
	if k.starts == nil || key >= firstPrefixed {
		return slices.BinarySearch(k.all, key)
	}
	start, end := k.starts[key/bucketWidth], k.starts[key/bucketWidth+1]
	i, found := slices.BinarySearch(k.all[start:end], key)
	return int(start) + i, found
}
