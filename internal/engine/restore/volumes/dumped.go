package volumes

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// WithoutDump returns a volume as it would be if no dump stood in for it.
func WithoutDump(saved v1alpha1.VolumeResult) v1alpha1.VolumeResult {
	if saved.Consistency == v1alpha1.ConsistencyDumped {
		saved.Consistency, saved.Outcome, saved.Reason = v1alpha1.ConsistencyTorn, v1alpha1.OutcomeFailed, v1alpha1.ReasonTorn
		saved.Message, saved.DumpedPaths = "its database's files were changing, and its dump was not loaded", nil
	}
	return saved
}

// isFromDump is false in a drill, which starts no database and so tries the files as they were copied.
func (r *Restorer) isFromDump(saved v1alpha1.VolumeResult) bool {
	return saved.Consistency == v1alpha1.ConsistencyDumped && !r.Drill && r.Restore.Spec.InPlace == nil
}

func (v *Volume) omitted() []string {
	if !v.FromDump {
		return nil
	}
	return v.Saved.DumpedPaths
}

// findPaths lists what a volume holds beside its database.
func (v *Volume) findPaths(ctx context.Context) (err error) {
	if len(v.omitted()) > 0 && v.paths == nil {
		v.paths, err = filetree.PathsBeside(ctx, v.Repo, repository.SnapshotID(v.Saved.Snapshot), v.Saved.DumpedPaths)
	}
	return err
}

// RefuseDumped keeps a restore into existing claims from replacing a database with files that it cannot start on.
func (r *Restorer) RefuseDumped() error {
	spec := r.Restore.Spec.InPlace
	for _, v := range r.All {
		if v.Saved.Consistency != v1alpha1.ConsistencyDumped || len(spec.Volumes) > 0 && !slices.Contains(spec.Volumes, v.Saved.String()) {
			continue
		}
		if spec.ReplaceLost {
			return badinput.Errorf("a dump stands in for the database in %s, so its files cannot replace a lost claim. Leave it out of %s to replace the others. "+
				"To get it back, delete its workload and its claim, and restore without %s", v.Saved, option.Volume, option.ReplaceLost)
		}
		if len(spec.Paths) == 0 {
			return badinput.Errorf("a dump stands in for the database in %s, so its files cannot replace a claim's. Restore without %s: "+
				"add %s to load the dump into the running database, or first delete the workload and its claim", v.Saved, option.InPlace, option.LoadDumps)
		}
		v.Result.Warnings = append(v.Result.Warnings, "its database's files were changing, and are not from one instant")
	}
	return nil
}

// MarkLoaded hands over a volume whose database has got its data.
func (r *Restorer) MarkLoaded(ctx context.Context, v *Volume) {
	if r.DryRun || v.Saved.Claim == "" {
		return
	}
	patch := kube.AnnotationPatch(transform.AwaitsDumpAnnotation, nil)
	if _, err := r.Cluster.Patch(ctx, v.Item.Path(), types.MergePatchType, patch, kube.WriteOptions{Manager: attempt.PlainManager}); err != nil {
		v.Fail("its annotation %s could not be removed, and would make the next restore load the dump again: %v", transform.AwaitsDumpAnnotation, err)
	}
}
