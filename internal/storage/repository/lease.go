package repository

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// leasePrefix starts the blobs by which readers show that they are using a backup.
	leasePrefix = "cofferdam_u_"
	// A lease is written again every leaseRenewal, and ends leaseTime after its reader was killed.
	leaseRenewal = 2 * time.Minute
	leaseTime    = 20 * time.Minute
	leaseTimeout = 10 * time.Second
)

// leases shows which backups are being read.
type leases struct {
	blobs *blobs
	codec *codec
	// direct can be written even if blobs cannot.
	direct   store.Store
	writable bool
}

func (c Config) writesLeases() bool {
	return (!c.ReadOnly || c.Leases) && !c.Foreign && c.Location.AsOf().IsZero()
}

func (l *leases) leasesOf(backupUID string) string {
	return fmt.Sprintf("%s%x_", leasePrefix, l.codec.hash([]byte("lease/"+backupUID)))
}

// Lease keeps a backup from expiring until release is called or ctx ends. reader is the UID of a run, or any unique text.
// A store that cannot be written is no reason not to read from it, so a failure is only a warning for the user.
func (l *leases) Lease(ctx context.Context, backupUID, reader string) (release func(), warning string) {
	if !l.writable {
		return func() {}, ""
	}
	id := fmt.Sprintf("%s%x", l.leasesOf(backupUID), l.codec.hash([]byte(reader)))
	lasting := context.WithoutCancel(ctx)
	renew := func() error {
		ctx, cancel := context.WithTimeout(ctx, leaseTimeout)
		defer cancel()
		return l.direct.Put(ctx, id, store.Bytes("in use"))
	}
	if err := renew(); err != nil {
		warning = fmt.Sprintf("the backup's lease cannot be written, so do not delete the backup or run `cofferdam repo prune %s` until this has ended: %v", option.Now, err)
	}
	held, stop := context.WithCancel(ctx)
	var renewing sync.WaitGroup
	renewing.Go(func() {
		for sleep(held, leaseRenewal) == nil {
			_ = renew() // The next may succeed before the lease ends.
		}
	})
	return sync.OnceFunc(func() {
		stop()
		renewing.Wait()
		ctx, cancel := context.WithTimeout(lasting, leaseTimeout)
		defer cancel()
		_ = l.direct.Delete(ctx, id)
	}), warning
}

// Leased returns a test for the backups, by UID, that a restore or a drill is reading now, in any process.
func (l *leases) Leased(ctx context.Context) (func(backupUID string) bool, error) {
	held, err := l.blobs.list(ctx, leasePrefix)
	held = slices.DeleteFunc(held, func(b store.Blob) bool { return l.blobs.now().Sub(b.Modified) >= leaseTime })
	return func(uid string) bool {
		return slices.ContainsFunc(held, func(b store.Blob) bool { return strings.HasPrefix(b.ID, l.leasesOf(uid)) })
	}, err
}
