package repository

import (
	"context"
	"errors"
	"path"

	"github.com/kopia/kopia/repo/content"
)

// maxLosses is how many are named for one backup.
const maxLosses = 1000

// DamagedBackup is a backup, or the report of a restore, that cannot be read in full.
type DamagedBackup struct {
	// Kind is v1alpha1.BackupKind or v1alpha1.RestoreKind.
	Kind string `json:"kind"`
	// Name is empty, and UID is a blob's ID, if it is the record that is damaged.
	Name   string `json:"name,omitempty"`
	UID    string `json:"uid"`
	Losses []Loss `json:"losses,omitempty"`
	// MoreLosses counts those that are not named.
	MoreLosses int `json:"moreLosses,omitempty"`
}

// Loss is a file or directory of a snapshot that cannot be read.
type Loss struct {
	Source Source `json:"source"`
	// Path starts at the snapshot's root, whose own is empty.
	Path      string `json:"path"`
	Directory bool   `json:"directory,omitempty"`
}

// nameLosses walks the trees again, now that the damage is known, but not what an earlier backup showed to be sound.
func (v *verification) nameLosses(ctx context.Context) error {
	search := lossSearch{repo: v.repo, sound: map[ObjectID]bool{}}
	anyLost := len(v.damaged) > 0 || v.trees.gap() != nil
	for _, rec := range v.records {
		d := DamagedBackup{Kind: rec.kind.run, Name: rec.Name, UID: rec.UID}
		for i := 0; anyLost && i < len(rec.Snapshots); i++ {
			s := rec.Snapshots[i]
			search.lose = func(path string, isDir bool) {
				if len(d.Losses) == maxLosses {
					d.MoreLosses++
				} else {
					d.Losses = append(d.Losses, Loss{s.Source, path, isDir})
				}
			}
			if _, err := search.visit(ctx, s.Root, ""); err != nil {
				return err
			}
		}
		if len(d.Losses) > 0 || rec.damage != nil {
			v.result.Damaged = append(v.result.Damaged, d)
		}
	}
	return nil
}

type lossSearch struct {
	repo  *Maintenance
	sound map[ObjectID]bool
	lose  func(path string, isDir bool)
}

func (s *lossSearch) visit(ctx context.Context, e Entry, at string) (sound bool, err error) {
	if s.sound[e.Object] {
		return true, nil
	}
	sound = true
	err = s.repo.eachChunk(ctx, e.Object, func(id content.ID) {
		info, err := s.repo.contents.entry(id)
		sound = sound && err == nil && !s.repo.damage.covers(info)
	})
	lost := !sound
	if err == nil && sound && e.Type == EntryDir {
		err = s.repo.eachEntry(ctx, e, func(child Entry) error {
			childIsSound, err := s.visit(ctx, child, path.Join(at, child.Name))
			sound = sound && childIsSound
			return err
		})
	}
	if err != nil && !errors.Is(err, ErrCorrupt) {
		return false, err
	}
	if lost || err != nil {
		s.lose(at, e.Type == EntryDir)
		return false, nil
	}
	if _, hasList := e.Object.IndexObjectID(); sound && (hasList || e.Type == EntryDir) {
		s.sound[e.Object] = true
	}
	return sound, nil
}
