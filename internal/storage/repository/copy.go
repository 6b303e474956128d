package repository

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kopia/kopia/repo/content"
)

const (
	defaultCheckpointBytes = 1 << 30
	// copiedTogether is how many records share their waits for a distant store.
	copiedTogether = 16
)

// CopyOptions steer CopyTo.
type CopyOptions struct {
	// Delete also removes from the target the backups and restores that the source lacks, but for those that were
	// made in the target or are on hold.
	Delete bool
	// ReplaceUnused takes the place of another repository, if nothing was ever stored in that.
	ReplaceUnused bool
	// Progress, which may be nil, follows the data that is sent.
	Progress Progress

	// CheckpointBytes is the size from which a backup's copy may take so long that a prune at the target has to know of it. Zero means 1 GiB.
	CheckpointBytes int64

	// moving is a pass of MoveTo. With onlyNews it does not look again at the data of records that the target has.
	moving, onlyNews bool
}

// CopyResult counts backups. Restores' records are copied too.
type CopyResult struct {
	Copied int `json:"copied"`
	// Present were in the target already.
	Present   int   `json:"present"`
	Deleted   int   `json:"deleted"`
	SentBytes int64 `json:"sentBytes"`
	// Skipped says what could not be copied, and why.
	Skipped  []string `json:"skipped,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Summary is one line.
func (c CopyResult) Summary() string {
	text := fmt.Sprintf("copied %s in %s; the copy had %d already", counted(c.Copied, "backup"), bytesText(c.SentBytes), c.Present)
	if c.Deleted > 0 {
		text += fmt.Sprintf("; deleted %d", c.Deleted)
	}
	return text
}

// CopyTo gives target every backup that it lacks, and any data that it has lost. An empty target becomes a repository
// with a master key of its own, and with target's Password and Lock. It can be
// pruned and written like any other. A backup that cannot be copied does not stop the rest, and is an error in the end.
func (r *Maintenance) CopyTo(ctx context.Context, target Config, options CopyOptions) (result CopyResult, err error) {
	to, err := r.openCopy(ctx, target, copyTerms{replaceUnused: options.ReplaceUnused})
	if err != nil {
		return result, err
	}
	if err = to.checkTakesCopies(ctx); err == nil {
		result, err = r.copyInto(ctx, to, options)
	}
	if to.ID() == r.ID() && target.Password != r.config.Password {
		result.Warnings = append(result.Warnings, "the copy has the source's master key, so the source's key can decrypt it too: `cofferdam repo move` gives it its own")
	}
	return result, errors.Join(err, to.Close(ctx))
}

func (r *Maintenance) copyInto(ctx context.Context, target *Repository, options CopyOptions) (result CopyResult, err error) {
	to := target.Maintenance()
	to.startSurvey()
	err = r.afresh(ctx, func(from *Maintenance) error {
		c := &copying{CopyOptions: options, from: from, to: to, sent: tally{report: options.Progress}}
		c.startWalk()
		defer func() { result = c.result }()
		if err := c.doubtIfFilling(ctx); err != nil {
			return err
		}
		for _, kind := range recordKinds {
			if err := c.copyRecords(ctx, kind); err != nil {
				return err
			}
		}
		if len(c.result.Skipped) == 0 && !c.moving {
			if err := to.setFilling(ctx, false); err != nil {
				return err
			}
		}
		return to.locks.extend(ctx)
	})
	if err == nil && len(result.Skipped) > 0 {
		err = fmt.Errorf("the copy lacks %s, such as %s", counted(len(result.Skipped), "record"), result.Skipped[0])
	}
	return result, err
}

type copying struct {
	CopyOptions

	from, to *Maintenance
	result   CopyResult
	sent     tally
	// doubt is why the source may lack backups that nobody deleted.
	doubt string

	// trees has been through the backups before, and found holds the chunks that the current one adds to those.
	trees *treeWalk
	found []content.Info
}

func (c *copying) startWalk() {
	c.trees = c.from.newTreeWalk()
	c.trees.found = func(info content.Info) { c.found = append(c.found, info) }
}

func (c *copying) copyRecords(ctx context.Context, kind recordKind) error {
	// The target is read first: what another copier adds to it meanwhile must not look deleted at the source.
	theirs, err := c.to.records(ctx, kind)
	if err != nil {
		return err
	}
	ours, err := c.from.records(ctx, kind)
	if err != nil {
		return err
	}
	if err := c.checkGeneration(ours); err != nil {
		return err
	}
	if err := c.from.Refresh(ctx); err != nil {
		return err
	}
	if kind == backupRecords && len(ours) == 0 {
		c.doubt = "the source has no backup at all"
	}
	present := map[string]record{}
	for _, rec := range theirs {
		present[rec.UID] = rec
	}
	if kind == backupRecords && !c.moving && slices.ContainsFunc(ours, func(rec record) bool { return present[rec.UID].UID == "" }) {
		if err := c.to.setFilling(ctx, true); err != nil {
			return err
		}
	}
	ours = slices.DeleteFunc(ours, func(rec record) bool {
		known := c.onlyNews && !present[rec.UID].lacksManifest() && !rec.Written.After(present[rec.UID].Written)
		if known {
			c.count(kind, &c.result.Present)
			delete(present, rec.UID)
		}
		return known
	})
	var nameTaken []record
	for group := range slices.Chunk(ours, copiedTogether) {
		for i, err := range c.copyGroup(ctx, kind, group, present) {
			rec, previous := group[i], present[group[i].UID]
			delete(present, rec.UID)
			if c.Delete && errors.Is(err, ErrNameTaken) {
				nameTaken = append(nameTaken, rec)
			} else if err := c.excuse(ctx, kind, rec, previous, err); err != nil {
				return err
			}
		}
		if err := c.to.QuickMaintenance(ctx); err != nil {
			return err
		}
	}
	if err := c.deleteRecords(ctx, kind, present); err != nil {
		return err
	}
	for _, rec := range nameTaken {
		if err := c.excuse(ctx, kind, rec, record{}, c.copyGroup(ctx, kind, []record{rec}, nil)[0]); err != nil {
			return err
		}
	}
	return nil
}

func concernsOneRecord(err error) bool {
	return errors.Is(err, ErrCorrupt) || errors.Is(err, ErrNameTaken) || errors.Is(err, ErrNewerFormat)
}

// excuse notes a failure that concerns only one record, and returns any other.
func (c *copying) excuse(ctx context.Context, kind recordKind, rec, previous record, err error) error {
	if !concernsOneRecord(err) {
		return err
	}
	text := fmt.Sprintf("%s %q: %v", strings.ToLower(kind.run), cmp.Or(rec.Name, rec.UID), err)
	if kind == restoreRecords && errors.Is(err, ErrNameTaken) { // A rehearsal from the copy leaves such a record, and no backup needs it.
		c.result.Warnings = append(c.result.Warnings, "not copied: "+text)
		return nil
	}
	if errors.Is(err, ErrCorrupt) || previous.UID == "" {
		c.doubt = unsoundSource
	}
	if previous.UID == "" {
		c.result.Skipped = append(c.result.Skipped, text)
		return nil
	}
	switch whole, err := c.to.hasAllOf(ctx, previous.Snapshots); {
	case err != nil:
		return err
	case whole:
		c.count(kind, &c.result.Present)
		c.result.Warnings = append(c.result.Warnings, "left as it was in the copy: "+text)
	default:
		c.result.Skipped = append(c.result.Skipped, text+"; the copy lists it, but has lost data of it too")
	}
	return nil
}

// hasAllOf reports whether no chunk of the snapshots is missing, marked or known to be damaged.
func (r *Maintenance) hasAllOf(ctx context.Context, snapshots []Snapshot) (bool, error) {
	var chunks []content.ID
	trees := r.newTreeWalk()
	trees.found = func(info content.Info) { chunks = append(chunks, info.ContentID) }
	err := trees.add(ctx, snapshots...)
	whole := err == nil && trees.gap() == nil
	for i := 0; whole && i < len(chunks); i++ {
		whole, err = r.canReuse(ctx, chunks[i])
	}
	return whole, err
}

func (c *copying) count(kind recordKind, n *int) {
	if kind == backupRecords {
		*n++
	}
}
