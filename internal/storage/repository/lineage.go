package repository

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"slices"

	"github.com/kopia/kopia/repo/format"
)

// A repository, its copies and its successors are a family. Each has its own master key and ID. They share the secret
// that names chunks and the one that cuts them, so trees pass from one to another unchanged.
//
// An ID starts with the family's bytes. Then comes the generation, which each rotation of the key raises by one.
const (
	familyBytes     = 16
	generationBytes = 4
	idBytes         = 32
)

// Related reports whether two IDs are of one repository, or of its copies or successors.
func Related(a, b string) bool {
	first, _ := hex.DecodeString(a) // What is no ID is related only to itself.
	second, _ := hex.DecodeString(b)
	return a == b || related(first, second)
}

func related(a, b []byte) bool {
	return len(a) == idBytes && len(b) == idBytes && bytes.Equal(a[:familyBytes], b[:familyBytes])
}

func generationOf(id []byte) uint32 { return binary.BigEndian.Uint32(id[familyBytes:]) }

// predates takes IDs of one family. The first generation is random, so the count may wrap.
func predates(a, b []byte) bool { return int32(generationOf(a)-generationOf(b)) < 0 }

// relativeID returns a new ID in k's family.
func (k keys) relativeID(rotated bool) []byte {
	id := randomKey()
	if copy(id[:familyBytes+generationBytes], k.format.UniqueID()); rotated {
		binary.BigEndian.PutUint32(id[familyBytes:], generationOf(id)+1)
	}
	return id
}

// relativeKeyBlobs returns the key blobs of a new member of r's family.
func (r *Repository) relativeKeyBlobs(ctx context.Context, config Config, id []byte) (keyBlobs, error) {
	chunkerKey, err := r.codec.chunkerKey()
	if err != nil {
		return keyBlobs{}, err
	}
	return sealKeyBlobs(ctx, config, id, format.ContentFormat{
		Hash: r.keys.format.GetHashFunction(), HMACSecret: r.keys.format.GetHmacSecret(), MasterKey: slices.Concat(randomKey(), chunkerKey),
	})
}
