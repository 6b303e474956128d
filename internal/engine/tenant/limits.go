package tenant

import (
	"errors"
	"time"

	"github.com/dustin/go-humanize"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
)

// MinInterval is zero if there is no limit.
func (t *Tenancy) MinInterval() time.Duration {
	if t.Limits.MinInterval == nil {
		return 0
	}
	return t.Limits.MinInterval.Duration
}

// NextStart returns when a backup may follow one that started at last. A scheduled one may be a little early,
// or each that had to wait for its turn would make all later ones late.
func (t *Tenancy) NextStart(b *v1alpha1.Backup, last time.Time) time.Time {
	interval := t.MinInterval()
	if catalog.ScheduleOf(b) != "" {
		interval -= min(interval/10, 5*time.Minute)
	}
	return last.Add(interval)
}

// Usage is what a tenant's backups take, of those that will stay once a new one is there.
type Usage struct {
	Backups int
	Bytes   int64
}

// Add counts a backup.
func (u *Usage) Add(b *v1alpha1.Backup) {
	u.Backups, u.Bytes = u.Backups+1, u.Bytes+b.Status.Tenant.Bytes
}

// ErrTooLarge can stop a backup that has begun.
var ErrTooLarge = errors.New("the backup is too large")

// CheckRoom refuses a new backup of some size that would pass a limit.
func (t *Tenancy) CheckRoom(used Usage, bytes int64) error {
	const advice = "delete some, let its Schedules keep fewer, or ask an administrator for more"
	if most := ptr.Deref(t.Limits.MaxBackups, 0); most > 0 && used.Backups >= most {
		return badinput.Errorf("namespace %s may have %d backups, and would keep %d besides this one: %s", t.Namespace, most, used.Backups, advice)
	}
	if most := t.Limits.MaxBytes; most != nil && most.Sign() > 0 && most.CmpInt64(used.Bytes+bytes) < 0 {
		return badinput.Errorf("%w: those of namespace %s may hold %s, and this one would add at least %s to %s: %s",
			ErrTooLarge, t.Namespace, most, humanize.IBytes(uint64(bytes)), humanize.IBytes(uint64(used.Bytes)), advice)
	}
	return nil
}
