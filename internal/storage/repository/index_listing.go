package repository

import (
	"context"
	"strings"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// listingPage is how many blobs one request lists.
	listingPage = 1000
	// listingLife is far below the 20 minutes for which kopia trusts what it has listed.
	listingLife = time.Minute
)

// indexListing lets kopia learn which indexes there are by one request, as it does at opening, and not by six or more in two rounds.
//
// It belongs to one call into kopia, and lists only once kopia asks. So it has all that was stored before that call
// began to look. When kopia asks for a prefix a second time, it is looking anew, and gets a new listing.
type indexListing struct {
	mu    sync.Mutex
	found []store.Blob
	began time.Time
	// answered holds the prefixes that were answered from found. It is nil if there is no listing.
	answered map[string]bool
}

func withOneListing(ctx context.Context) context.Context {
	call := kopiaCallOf(ctx)
	call.indexes = &indexListing{}
	return call.in(ctx)
}

// list is b.list. A nil indexListing only passes the request on.
func (l *indexListing) list(ctx context.Context, b *blobs, prefix string) ([]store.Blob, error) {
	if l == nil || !strings.HasPrefix(prefix, indexPrefix) || b.manyIndexes.Load() {
		return b.list(ctx, prefix)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.answered == nil || l.answered[prefix] || !clock(b.now).within(listingLife, l.began) {
		l.answered, l.began = nil, b.now()
		found, err := b.list(ctx, indexPrefix)
		if err != nil {
			return nil, err
		}
		l.found, l.answered = found, map[string]bool{}
		b.manyIndexes.Store(len(found) > listingPage)
	}
	l.answered[prefix] = true
	return withPrefix(l.found, prefix), nil
}

// forget follows a write, after which kopia must see what others have done meanwhile.
func (l *indexListing) forget() {
	if l == nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.answered = nil
}

func withPrefix(all []store.Blob, prefix string) (found []store.Blob) {
	for _, b := range all {
		if strings.HasPrefix(b.ID, prefix) {
			found = append(found, b)
		}
	}
	return found
}
