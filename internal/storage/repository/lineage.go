package repository

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/format"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// A repository, its copies and its successors are a family. Each has its own master key and ID. They share the secret
// that names chunks and the one that cuts them, so trees pass from one to another unchanged.
//
// An ID starts with the family's bytes. After a rotation of the key, rotatedMark and the generation follow, which is the time
// of that rotation. A backup is never copied into a repository of an earlier generation than its own.
const (
	familyBytes  = 16
	rotatedMark  = "rota"
	generationAt = familyBytes + len(rotatedMark)
	idBytes      = 32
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

func generationOf(id []byte) uint64 {
	if len(id) != idBytes || string(id[familyBytes:generationAt]) != rotatedMark {
		return 0
	}
	return binary.BigEndian.Uint64(id[generationAt:])
}

func (k keys) generation() uint64 { return generationOf(k.format.UniqueID()) }

// relativeID returns a new ID in k's family.
func (k keys) relativeID(rotated bool) []byte {
	id, generation := randomKey(), k.generation()
	if copy(id[:familyBytes], k.format.UniqueID()); rotated {
		generation = max(generation+1, uint64(time.Now().UnixMicro()))
	}
	if generation > 0 {
		copy(id[familyBytes:], rotatedMark)
		binary.BigEndian.PutUint64(id[generationAt:], generation)
	}
	return id
}

// checkGeneration refuses a target that a key from before the rotation may open.
func (c *copying) checkGeneration(records []record) error {
	if slices.ContainsFunc(records, func(rec record) bool { return rec.Generation > c.to.keys.generation() }) {
		return badinput.Errorf("the copy at %s was made or last rotated before the key was rotated, so an old key may open it: "+
			"rotate it too, with `cofferdam repo rotate-key`, or copy to a new place", c.to.config)
	}
	return nil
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
