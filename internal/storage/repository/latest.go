package repository

import (
	"context"
	"slices"
	"time"

	"github.com/kopia/kopia/repo/manifest"
	"github.com/tidwall/gjson"
)

// LatestFigures visits the backups that have Figures, the last to end first, until visit returns false. It takes them
// from the manifests, and so lists nothing. sift sees each Backup as JSON, which spares decoding those of no interest.
func (r *Repository) LatestFigures(ctx context.Context, sift func(backup gjson.Result) bool, visit func(BackupRecord) bool) error {
	if err := r.refreshIfStale(ctx); err != nil {
		return err
	}
	found, err := r.manifests.find(ctx, map[string]string{manifest.TypeLabelKey: backupRecords.manifestType})
	if err != nil {
		return err
	}
	type dated struct {
		text  jsonText
		ended time.Time
	}
	var sifted []dated
	for _, e := range found {
		if sift(gjson.Get(string(e.Data), "object")) {
			sifted = append(sifted, dated{e.Data, gjson.Get(string(e.Data), "snapshots.0.end").Time()})
		}
	}
	// One that a wrong clock has dated ahead would stay the latest for ever.
	sifted = slices.DeleteFunc(sifted, func(d dated) bool { return d.ended.After(r.now().Add(time.Hour)) })
	slices.SortStableFunc(sifted, func(a, b dated) int { return a.ended.Compare(b.ended) })
	for _, d := range slices.Backward(sifted) {
		if rec, err := parseRecord([]byte(d.text)); err == nil && len(rec.Figures) > 0 {
			if b := rec.backup(); b.Err == nil && !visit(b) {
				break
			}
		}
	}
	return nil
}
