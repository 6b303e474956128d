package velero

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// importer turns one backup of Velero's into one of ours.
type importer struct {
	bucket *Bucket
	// env's Repo is nil in a dry run.
	env    run.Env
	source *description
	backup v1alpha1.Backup
	report v1alpha1.Report
	// stored are the snapshots that were made in env's Repo for volumes.
	stored []repository.SnapshotID
}

func (b *Bucket) newImporter(env run.Env, source *description) *importer {
	i := &importer{bucket: b, env: env, source: source, backup: source.backup()}
	i.backup.Status.ClusterName = env.ClusterName
	return i
}

func (i *importer) id() repository.Run {
	return repository.Run{Kind: v1alpha1.BackupKind, UID: string(i.backup.UID), Name: i.backup.Name}
}

// run imports the backup. It checks and stores the objects, calls place for each
// volume whose data is in a kopia repository, and writes the record last.
func (i *importer) run(ctx context.Context, place func(context.Context, *v1alpha1.VolumeResult) error) (err error) {
	var writer *archive.Writer
	if i.env.Repo != nil {
		if writer, err = archive.NewWriter(ctx, i.env.Repo); err != nil {
			return err
		}
		defer writer.Close(ctx)
	}
	captured, err := i.readObjects(ctx, writer)
	if err != nil {
		return fmt.Errorf("backup %q: %w", i.backup.Name, err)
	}
	for n := range i.report.Volumes {
		if volume := &i.report.Volumes[n]; volume.Snapshot != "" {
			if err := place(ctx, volume); err != nil {
				return fmt.Errorf("backup %q: volume %s: %w", i.backup.Name, volume, err)
			}
		}
	}
	log := i.conclude(captured)
	if writer == nil {
		return nil
	}
	source := repository.Source{Kind: repository.SourceBackup, Cluster: ImportedFrom, Name: i.backup.Name}
	contents, err := writer.Save(ctx, source, i.id(), &i.report, append(i.bucket.readLog(ctx, i.source.folder), log...))
	if err == nil {
		err = i.env.Repo.PutBackup(ctx, repository.BackupRecord{Backup: i.backup, Contents: contents}, i.stored)
	}
	if err != nil {
		return fmt.Errorf("store backup %q: %w", i.backup.Name, err)
	}
	return nil
}

// readObjects reads and checks the archive, stores its objects unless writer is nil, and starts the report.
func (i *importer) readObjects(ctx context.Context, writer *archive.Writer) (captured int, err error) {
	task := i.env.Reporter().Start("reading backup "+i.backup.Name, progress.Objects)
	defer func() { task.Finish(err) }()
	side, err := i.bucket.readSideFiles(ctx, i.source.folder)
	if err != nil {
		return 0, err
	}
	budget := newBudget()
	objects, facts := newObjects(writer, budget), newVolumeFacts(budget)
	defer objects.abort()
	var done int64
	err = i.bucket.unpack(ctx, i.source.folder, archiveFile, func(in io.Reader) error {
		return readTarball(in, func(e entry) error {
			isNew, err := takeEntry(ctx, objects, facts, e)
			if isNew && e.preferred {
				done++
				task.Update(done, max(done, int64(i.source.Status.Progress.ItemsBackedUp)))
			}
			return cmp.Or(err, context.Cause(ctx))
		})
	})
	if err == nil {
		err = i.checkAgainst(side.resourceList, objects)
	}
	if err != nil {
		return 0, err
	}
	i.report.Volumes = findVolumes(i.source, side, facts, i.report.Objects)
	i.report.Warnings = slices.Concat(i.report.Warnings, side.results.Errors.lines("error"), side.results.Warnings.lines("warning"))
	if captured, err = objects.finish(ctx, &i.report); err == nil && captured == 0 {
		i.report.Warnings = append(i.report.Warnings, "the backup holds no object")
	}
	return captured, err
}

func takeEntry(ctx context.Context, objects *objects, facts *volumeFacts, e entry) (isNew bool, err error) {
	list, err := objects.note(e)
	if list == nil {
		return false, err
	}
	if e.preferred {
		if err := facts.take(e); err != nil {
			return true, err
		}
	}
	if isBookkeeping(e) {
		return true, nil
	}
	if e.Object, err = stripVeleroMarks(e); err != nil {
		return true, err
	}
	return true, objects.store(ctx, list, e)
}

// checkAgainst compares the archive with Velero's resource list. That list also names the objects that
// Velero failed to store, so a missing object is an error only in a Completed backup.
func (i *importer) checkAgainst(resourceList map[string][]string, objects *objects) error {
	if resourceList == nil {
		i.report.Warnings = append(i.report.Warnings, "the backup has no resource list, so only its checksum vouches for the archive")
		return nil
	}
	name := i.source.folder
	missing, unlisted, err := objects.compare(resourceList)
	if err != nil {
		return fmt.Errorf("%s: %w", name+resourceListFile, err)
	}
	if len(missing) > 0 && i.source.phase() == v1alpha1.PhaseCompleted {
		var names []string
		for _, object := range missing {
			names = append(names, object.String())
		}
		return fmt.Errorf("%s: %w", name+archiveFile, invalidf("it lacks what Velero's list has: %s; to use the rest, work on a copy of the bucket without %s",
			badinput.Enumerate(names), name+resourceListFile))
	}
	if i.report.Objects = missing; len(unlisted) > 0 {
		i.report.Warnings = append(i.report.Warnings, "the archive has objects that Velero's list lacks: "+badinput.Enumerate(unlisted))
	}
	return nil
}

// conclude works out the status, which is never better than Velero's, and returns the lines that it adds to the log.
func (i *importer) conclude(captured int) []byte {
	status, journal := &i.backup.Status.RunStatus, run.NewJournal()
	velero := *status
	journal.Info("imported from Velero", "backup", i.backup.Name)
	journal.Conclude(status, &i.report, captured)
	status.CompletionTimestamp, status.HookStatus = velero.CompletionTimestamp, velero.HookStatus
	if velero.Phase != v1alpha1.PhaseCompleted {
		status.Phase, status.Errors = velero.Phase, max(status.Errors, velero.Errors, 1)
	}
	return journal.Bytes()
}
