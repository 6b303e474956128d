// Package indexset decides which of a repository's index blobs count, looks chunks up in them, and merges them.
// It makes no request. The blobs are in kopia's format; docs/internals/format.md has what Cofferdam adds.
package indexset

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

// Prefix starts the IDs of index blobs, and of kopia's markers that say which of them count.
const Prefix = "x"

// UnsettledEpochs is how many of the newest epochs kopia leaves unmerged, since clients may still write to them.
const UnsettledEpochs = 2

// Listing is what the names of the blobs under Prefix say.
type Listing struct {
	// Epoch is the one to write to. Cofferdam never starts another, but kopia's own maintenance does.
	Epoch int
	// Watermark hides the marks that are no newer. kopia's own maintenance sets it.
	Watermark int64
	// Blobs are the index blobs that kopia reads, and superseded those that it has merged into others.
	Blobs, superseded []store.Blob
	// newest is the latest time that the store's clock is known to have shown.
	newest time.Time
}

// epochs are those whose entries a blob holds. kopia merges the blobs xnEPOCH_ into xsEPOCH_, and those into xrFIRST_LAST_.
type epochs struct {
	kind        byte
	first, last int
}

var indexName = regexp.MustCompile(`^x(?:r(\d{1,9})_|[ns])(\d{1,9})_`)

func epochsOf(id string) (e epochs, ok bool) {
	found := indexName.FindStringSubmatch(id)
	if found == nil {
		return e, false
	}
	// Nine digits always fit.
	e.first, _ = strconv.Atoi(cmp.Or(found[1], found[2]))
	e.last, _ = strconv.Atoi(found[2])
	e.kind = id[1]
	return e, true
}

// ParseListing sorts out the blobs under Prefix.
func ParseListing(listed []store.Blob) Listing {
	var l Listing
	held := map[string]epochs{}
	for _, b := range listed {
		if b.Modified.After(l.newest) {
			l.newest = b.Modified
		}
		var n int64
		if e, isIndex := epochsOf(b.ID); isIndex {
			// The blobs tell the epoch too, in case its marker is lost.
			if held[b.ID] = e; e.kind != 'n' {
				e.last += UnsettledEpochs
			}
			l.Epoch = max(l.Epoch, e.last)
		} else if _, err := fmt.Sscanf(b.ID, "xe%d", &n); err == nil {
			l.Epoch = max(l.Epoch, int(n))
		} else if _, err := fmt.Sscanf(b.ID, "xw%d", &n); err == nil {
			l.Watermark = max(l.Watermark, n)
		}
	}
	merged, ranged := mergedEpochs(held)
	for _, b := range listed {
		switch e, isIndex := held[b.ID]; {
		case !isIndex:
		case e.kind != 'r' && e.last < ranged, e.kind == 'n' && merged[e.last]:
			l.superseded = append(l.superseded, b)
		default:
			l.Blobs = append(l.Blobs, b)
		}
	}
	return l
}

// mergedEpochs returns the epochs that kopia has merged singly, and how many from the first on it has merged into
// ranges. A merge counts once all of its blobs are there: their names end in -sSET-cCOUNT.
func mergedEpochs(held map[string]epochs) (merged map[int]bool, ranged int) {
	type set struct {
		epochs
		suffix string
	}
	found := map[set]int{}
	for id, e := range held {
		if _, suffix, _ := strings.Cut(id, "-"); e.kind != 'n' {
			found[set{e, suffix}]++
		}
	}
	merged, next := map[int]bool{}, map[int]int{}
	for s, n := range found {
		switch {
		case !strings.HasSuffix(s.suffix, fmt.Sprintf("-c%d", n)):
		case s.kind == 's':
			merged[s.first] = true
		default:
			next[s.first] = max(next[s.first], s.last+1)
		}
	}
	for next[ranged] > ranged {
		ranged = next[ranged]
	}
	return merged, ranged
}
