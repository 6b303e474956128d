package repository

import (
	"context"
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Info describes a repository.
type Info struct {
	Location      string `json:"location"`
	ID            string `json:"id"`
	FormatVersion int    `json:"formatVersion"`
	Hash          string `json:"hash"`
	Encryption    string `json:"encryption"`
	Backups       int    `json:"backups"`
	Restores      int    `json:"restores"`
	Blobs         int    `json:"blobs"`
	StoredBytes   int64  `json:"storedBytes"`
	// LogicalBytes is the size of all the backups, each counted in full.
	LogicalBytes int64 `json:"logicalBytes"`
	// ReclaimableBytes is what pruning can have freed at ReclaimableAt.
	ReclaimableBytes int64     `json:"reclaimableBytes"`
	ReclaimableAt    time.Time `json:"reclaimableAt,omitzero"`
	ObjectLock       *LockInfo `json:"objectLock,omitempty"`
	// UnfinishedBackups are newest first.
	UnfinishedBackups []UnfinishedBackup `json:"unfinishedBackups,omitempty"`
	// Warnings name damage that was passed over.
	Warnings []string `json:"warnings,omitempty"`
}

// LockInfo describes a repository's object lock.
type LockInfo struct {
	Mode   LockMode        `json:"mode"`
	Period metav1.Duration `json:"period"`
	// Until is the time up to which everything is locked.
	Until time.Time `json:"until,omitzero"`
}

// Info lists the whole store and reads every backup's directories, as a dry run of Prune does.
func (r *Maintenance) Info(ctx context.Context) (Info, error) {
	f := r.keys.format
	info := Info{
		Location: r.config.Location.String(), ID: r.ID(), FormatVersion: FormatVersion,
		Hash: f.GetHashFunction(), Encryption: f.GetEncryptionAlgorithm(),
	}
	for _, describe := range []func(context.Context, *Info) error{r.describeKeys, r.describeRecords, r.describeSpace} {
		if err := describe(ctx, &info); err != nil {
			return Info{}, err
		}
	}
	return info, nil
}

func (r *Maintenance) describeKeys(ctx context.Context, info *Info) error {
	if r.keys.settingsLost && !r.config.Foreign {
		info.Warnings = append(info.Warnings, settingsLost().Error())
	}
	if next, err := r.successor(ctx); err != nil {
		return err
	} else if next != nil {
		info.Warnings = append(info.Warnings, next.refusal().Error())
	}
	faults, err := r.currentKeyFaults(ctx)
	for _, fault := range faults {
		info.Warnings = append(info.Warnings, fault.String()+": `cofferdam repo verify` mends it")
	}
	if err != nil || r.blobs.lock == (ObjectLock{}) {
		return err
	}
	info.ObjectLock = &LockInfo{Mode: r.blobs.lock.Mode, Period: metav1.Duration{Duration: r.blobs.lock.Period}}
	info.ObjectLock.Until, _, err = r.locks.floor(ctx)
	return err
}

func (r *Maintenance) describeRecords(ctx context.Context, info *Info) error {
	backups, deleted, err := r.readRecords(ctx, backupRecords)
	if err != nil {
		return err
	}
	restores, err := r.records(ctx, restoreRecords)
	if err != nil {
		return err
	}
	info.Backups, info.Restores = len(backups), len(restores)
	for _, rec := range backups {
		for _, s := range rec.Snapshots {
			info.LogicalBytes += s.Root.Size
		}
	}
	if damage := r.manifests.firstDamage(); damage != nil {
		info.Warnings = append(info.Warnings, damage.Error())
	}
	for _, rec := range append(restores, backups...) {
		if rec.damage != nil {
			info.Warnings = append(info.Warnings, rec.damage.Error())
		}
	}
	info.UnfinishedBackups, err = r.unfinishedBackups(ctx, append(backups, deleted...))
	return err
}

func (r *Maintenance) describeSpace(ctx context.Context, info *Info) error {
	err := r.afresh(ctx, func(r *Maintenance) error {
		plan, err := r.planPrune(ctx, r.now())
		if err != nil {
			return err
		}
		info.Blobs, info.StoredBytes = plan.blobs, plan.storedBytes
		info.ReclaimableBytes, info.ReclaimableAt = plan.forecast()
		return nil
	})
	if !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrNewerFormat) {
		return err
	}
	info.Warnings = append(info.Warnings, fmt.Sprintf("nothing can be pruned: %v", err))
	info.Blobs, info.StoredBytes, err = r.storedSize(ctx)
	return err
}

func (r *Maintenance) storedSize(ctx context.Context) (blobs int, size int64, err error) {
	stored, err := r.blobs.list(ctx, "")
	for _, b := range stored {
		size += b.Size
	}
	return len(stored), size, err
}
