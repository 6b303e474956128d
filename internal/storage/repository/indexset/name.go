package indexset

import (
	"cmp"
	"crypto/aes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// span numbers a blob: last is one more than that of any that its writer saw, and first is the lowest of those merged
// into it. It is in the name, where it lets a reader guess what it need not fetch. In kopia's own blobs it is zero.
type span struct{ first, last uint32 }

const spanSize = 8

func spanOf(id string) span {
	name, _, _ := strings.Cut(id, "-")
	raw, err := hex.DecodeString(name[strings.LastIndexByte(name, '_')+1:])
	if err != nil || len(raw) != spanSize+aes.BlockSize {
		return span{}
	}
	return span{binary.BigEndian.Uint32(raw), binary.BigEndian.Uint32(raw[spanSize/2:])}
}

func (s span) name(epoch int, hash []byte, session string) string {
	return fmt.Sprintf("%sn%d_%08x%08x%x-%s-c1", Prefix, epoch, s.first, s.last, hash[len(hash)-aes.BlockSize:], session)
}

// HashIn returns the hash to which the cipher binds an index blob.
func HashIn(id string) ([]byte, error) {
	name, _, _ := strings.Cut(id, "-")
	hash, err := hex.DecodeString(name[max(0, len(name)-2*aes.BlockSize):])
	if err != nil || len(hash) != aes.BlockSize {
		return nil, errors.New("its name holds no hash")
	}
	return hash, nil
}

// IsMerged reports whether a blob may have entries from more than the session in its name.
func IsMerged(id string) bool {
	s := spanOf(id)
	return s.first < s.last || isKopiasMerge(id)
}

func isKopiasMerge(id string) bool { return !strings.HasPrefix(id, Prefix+"n") }

// Likely returns those of blobs that no other of them seems to cover. There is at least one, if blobs has any.
func Likely(blobs []store.Blob) (likely []store.Blob) {
	type spanned struct {
		store.Blob
		span
	}
	all := make([]spanned, len(blobs))
	for i, b := range blobs {
		all[i] = spanned{b, spanOf(b.ID)}
	}
	slices.SortFunc(all, func(a, b spanned) int { return cmp.Or(cmp.Compare(b.last, a.last), cmp.Compare(b.first, a.first)) })
	var coveredFrom, coveredBelow uint32
	for _, b := range all {
		if b.first < coveredFrom || b.last >= coveredBelow {
			likely = append(likely, b.Blob)
		}
		if b.first < b.last && (coveredBelow == 0 || b.first < coveredFrom) {
			coveredFrom, coveredBelow = b.first, b.last
		}
	}
	return likely
}
