package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

// fillingBlob is in a repository while a copy into it has backups left to send. When that copy is the way
// back from a disaster, a scheduled one in the usual direction must not take those backups for deleted.
const fillingBlob = "cofferdam_filling"

const unsoundSource = "the source is not sound"

func (c *catalog) isFilling(ctx context.Context) (bool, error) {
	found, err := c.blobs.list(ctx, fillingBlob)
	return len(found) > 0, err
}

func (r *Maintenance) setFilling(ctx context.Context, filling bool) error {
	if was, err := r.isFilling(ctx); err != nil || was == filling {
		return err
	}
	if !filling {
		return r.blobs.delete(ctx, fillingBlob)
	}
	return r.blobs.putAll(ctx, namedBlob{fillingBlob, []byte("a copy has more to send")})
}

// doubtIfFilling is called both before and after the source's records are read, as such a copy may end or begin meanwhile.
func (c *copying) doubtIfFilling(ctx context.Context) error {
	if !c.Delete {
		return nil
	}
	filling, err := c.from.isFilling(ctx)
	if filling {
		c.doubt = "a copy into the source has not finished"
	}
	if err != nil || c.moving {
		return err
	}
	next, err := c.from.successor(ctx)
	if next != nil {
		c.doubt = "the source's backups have moved to another repository"
	}
	return err
}

func (c *copying) doubtIfDamaged(ctx context.Context) error {
	n, err := c.from.notices.read(ctx)
	if err != nil {
		return err
	}
	source, err := takeCensus(ctx, c.from.newTreeWalk())
	if err != nil {
		return err
	}
	found, err := source.findLost(ctx, n)
	if err == nil && (found.loss() != nil || len(c.from.indexes.view().StandIns()) > 0 || c.from.manifests.firstDamage() != nil) {
		c.doubt = unsoundSource
	}
	return err
}

// arrivesAsCopy is false for a newer version of a record that was made here, and for one that mends such a record.
func (r *Maintenance) arrivesAsCopy(kind recordKind, rec, previous record, others []record) (bool, error) {
	if previous.UID != "" {
		return previous.Copied, nil
	}
	rec.Copied = false
	original, err := r.sealRecord(kind, rec)
	return !slices.ContainsFunc(others, func(other record) bool { return other.blobs[0] == original.blob }), err
}

// spareOriginals takes out of records those that were made in the target. It may have been the only repository for a while.
func (c *copying) spareOriginals(kind recordKind, records map[string]record) {
	before := len(records)
	maps.DeleteFunc(records, func(_ string, rec record) bool {
		brought := c.moving && rec.Moved || !c.moving && rec.Copied
		return !brought && rec.readable(kind) == nil
	})
	if n := before - len(records); n > 0 && kind == backupRecords {
		c.result.Warnings = append(c.result.Warnings, fmt.Sprintf("the copy keeps %s made in it, which the source lacks", counted(n, "backup")))
	}
}

// deleteRecords does nothing while there may be another reason than deletion why the source lacks them.
func (c *copying) deleteRecords(ctx context.Context, kind recordKind, records map[string]record) error {
	if !c.Delete {
		return nil
	}
	if c.spareOriginals(kind, records); len(records) == 0 {
		return nil
	}
	if err := c.doubtIfFilling(ctx); err != nil {
		return err
	}
	if err := c.doubtIfDamaged(ctx); err != nil {
		return err
	}
	if c.doubt != "" {
		c.result.Warnings = append(c.result.Warnings, fmt.Sprintf("no %s was deleted from the copy, as %s", strings.ToLower(kind.run), c.doubt))
		return nil
	}
	if err := c.from.ConfirmIdentity(ctx); err != nil {
		return err
	}
	for uid, rec := range records {
		if rec.readable(kind) != nil || kind == backupRecords && !c.moving && rec.isHeld(c.to.now()) {
			c.result.Warnings = append(c.result.Warnings, fmt.Sprintf("%q stays in the copy: it is on hold, or cannot be read", cmp.Or(rec.Name, uid)))
			continue
		}
		if err := c.to.deleteRecord(ctx, kind, uid); err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
		c.count(kind, &c.result.Deleted)
	}
	return c.to.QuickMaintenance(ctx)
}
