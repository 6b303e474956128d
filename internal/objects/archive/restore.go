package archive

import (
	"context"
	"errors"
	"fmt"
	"io"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const noReportYet = "the restore is running or was killed, so it has no report yet; running it again resumes it"

// Restore reads what a restore left in the repository.
type Restore struct {
	Record repository.RestoreRecord
	contents
}

// OpenRestore finds a restore by name or UID.
func OpenRestore(ctx context.Context, repo *repository.Repository, name string) (*Restore, error) {
	record, err := repo.Restore(ctx, name)
	if errors.Is(err, repository.ErrNotFound) {
		records, _ := repo.Restores(ctx) // Only for the hint.
		names := make([]string, len(records))
		for i, record := range records {
			names[i] = record.Restore.Name
		}
		return nil, badinput.Errorf("restore %q: %w%s", name, repository.ErrNotFound, badinput.Nearest(name, names))
	}
	if err != nil {
		return nil, err
	}
	return RestoreOf(repo, record), nil
}

// RestoreOf is OpenRestore for a record that has been read.
func RestoreOf(repo *repository.Repository, record repository.RestoreRecord) *Restore {
	return &Restore{Record: record, contents: contents{repo: repo, id: record.Contents}}
}

// Report returns the outcome of every object and volume.
func (r *Restore) Report(ctx context.Context) (*v1alpha1.Report, error) {
	if r.id == "" {
		return &v1alpha1.Report{Warnings: []string{noReportYet}}, nil
	}
	report, err := r.report(ctx)
	if isDamage(err) {
		return &v1alpha1.Report{Warnings: []string{"the restore has lost its report, so only its counts are known: " + err.Error()}}, nil
	}
	return report, err
}

// Log writes the restore's log.
func (r *Restore) Log(ctx context.Context, out io.Writer) error {
	if r.id == "" {
		return fmt.Errorf("no log of %s: %s", r.Record.Restore.Name, noReportYet)
	}
	return r.contents.Log(ctx, out)
}
