package repository

import (
	"context"
	"slices"
	"strings"
	"time"
)

// UnfinishedBackup is a run that has snapshots and no record. It has died, or is still going.
type UnfinishedBackup struct {
	Name      string    `json:"name"`
	UID       string    `json:"uid"`
	LastSaved time.Time `json:"lastSaved"`
}

// UnfinishedBackups returns the runs whose data is kept until a backup of their name finishes, or DiscardRun is called.
func (c *catalog) UnfinishedBackups(ctx context.Context) ([]UnfinishedBackup, error) {
	records, deleted, err := c.readRecords(ctx, backupRecords)
	if err != nil {
		return nil, err
	}
	return c.unfinishedBackups(ctx, append(records, deleted...))
}

func (c *catalog) unfinishedBackups(ctx context.Context, records []record) ([]UnfinishedBackup, error) {
	snapshots, err := c.repo.snapshots(ctx, map[string]string{tagRunKind: backupRecords.run})
	if err != nil {
		return nil, err
	}
	seen := map[string]bool{}
	for _, rec := range records {
		seen[rec.UID] = true
	}
	var runs []UnfinishedBackup
	for _, s := range slices.Backward(snapshots) {
		if seen[s.Run.UID] {
			continue
		}
		seen[s.Run.UID] = true
		// A damaged record gives no UID, and may be this run's.
		prefix := c.namePrefix(backupRecords, s.Run.Name)
		if !slices.ContainsFunc(records, func(rec record) bool { return rec.damage != nil && strings.HasPrefix(rec.blobs[0], prefix) }) {
			runs = append(runs, UnfinishedBackup{Name: s.Run.Name, UID: s.Run.UID, LastSaved: s.End})
		}
	}
	return runs, nil
}
