package agent

import (
	"context"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// BatchVolume is one of several temporary claims that a mover backs up. Its fields are those of a Task.
type BatchVolume struct {
	Block    bool                  `json:"block,omitempty"`
	Source   repository.Source     `json:"source"`
	Exclude  []string              `json:"exclude,omitempty"`
	Earlier  repository.SnapshotID `json:"earlier,omitempty"`
	CutAt    time.Time             `json:"cutAt"`
	Tracking Tracking              `json:"tracking,omitzero"`
}

// backUpBatch goes on after a volume that fails, and leaves its result empty.
func (t Task) backUpBatch(ctx context.Context, repo *repository.Repository, progress filetree.Progress) ([]filetree.Result, error) {
	results := make([]filetree.Result, len(t.Batch))
	var before int64
	for i, v := range t.Batch {
		one := Task{Run: t.Run, OwnClaim: true, Block: v.Block, Source: v.Source, Exclude: v.Exclude, Earlier: v.Earlier, CutAt: v.CutAt, Tracking: v.Tracking}
		result, err := one.backUp(ctx, repo, RoundPath(i), func(done, _ int64) { progress(before+done, 0) })
		if err == nil {
			results[i], before = result, before+result.Bytes
		}
	}
	return results, ctx.Err()
}
