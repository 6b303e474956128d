package server

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"slices"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// withBackup lends out as much of a backup as the caller may read. A tenant has no say in where that is looked for.
func (c *call) withBackup(ctx context.Context, ref wire.Ref, use func(service.Opened) error) error {
	open := func(repo *repository.Repository) (*archive.Backup, error) {
		return archive.OpenBackup(ctx, repo, ref.Key)
	}
	if c.guest != nil {
		b, location, err := c.guest.Find(ctx, ref.Key)
		if err != nil {
			return err
		}
		ref.Location, open = location, func(repo *repository.Repository) (*archive.Backup, error) { return c.guest.Open(ctx, repo, b.UID) }
	}
	return c.UseFor(ctx, c.namespace, ref.Location, func(_ *v1alpha1.BackupStorageLocation, repo *repository.Repository) error {
		stored, err := open(repo)
		if err != nil {
			return err
		}
		return use(service.Opened{Backup: stored, Repo: repo})
	})
}

// read is withBackup for its contents. what says which, for the audit line.
func (c *call) read(ctx context.Context, ref wire.Ref, use func(service.Opened) error, what ...slog.Attr) error {
	return c.withBackup(ctx, ref, func(b service.Opened) error {
		c.audit(ctx, true, append(what, slog.String("backup", b.Recorded().Name), slog.String("uid", string(b.Recorded().UID)))...)
		defer func() { c.losses = slices.Insert(c.losses, 0, b.Losses()) }()
		return use(b)
	})
}

func listBackups(ctx context.Context, c *call, request wire.Listing, emit func(v1alpha1.Backup) error) (wire.Page, error) {
	var all []*v1alpha1.Backup
	var err error
	if c.guest == nil {
		all, err = inArchive(ctx, c, request.Place, service.Archive.Backups)
	} else {
		var shelf shared.Shelf
		shelf, err = c.ShelfOf(ctx, c.guest.Tenancy)
		all = shelf.Backups
		slices.Reverse(all)
	}
	if err != nil {
		return wire.Page{}, err
	}
	return emitPage(all, request.Paging, emit)
}

// emitPage goes on from a UID, so that a record that has come since does not shift the pages.
func emitPage[T any, P interface {
	*T
	metav1.Object
}](all []P, paging wire.Paging, emit func(T) error) (page wire.Page, err error) {
	if paging.Continue != "" {
		at := slices.IndexFunc(all, func(each P) bool { return string(each.GetUID()) == paging.Continue })
		if at < 0 {
			return page, errLostPage
		}
		all = all[at:]
	}
	if paging.Limit > 0 && paging.Limit < len(all) {
		all, page.Continue = all[:paging.Limit], string(all[paging.Limit].GetUID())
	}
	for i := 0; i < len(all) && err == nil; i++ {
		err = emit(*all[i])
	}
	return page, err
}

var (
	errLostPage = badinput.Errorf("the list has no such page, or has changed there: start it again")
	errPageFull = errors.New("the page is full")
)

func listObjects(ctx context.Context, c *call, request wire.ObjectListing, emit func(v1alpha1.ObjectRef) error) (page wire.Page, _ error) {
	skipped, err := strconv.Atoi(cmp.Or(request.Continue, "0")) // A backup never changes, so a count will do.
	if err != nil || skipped < 0 {
		return page, errLostPage
	}
	seen := 0
	err = c.read(ctx, request.Ref, func(b service.Opened) error {
		return b.List(ctx, func(ref v1alpha1.ObjectRef) error {
			switch seen++; {
			case seen <= skipped:
				return nil
			case request.Limit > 0 && seen-skipped > request.Limit:
				return errPageFull
			}
			return emit(ref)
		})
	})
	if errors.Is(err, errPageFull) {
		return wire.Page{Continue: strconv.Itoa(seen - 1)}, nil
	}
	return page, err
}

func getBackup(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (found v1alpha1.Backup, err error) {
	err = c.withBackup(ctx, ref, func(b service.Opened) error {
		found = *b.Recorded()
		return nil
	})
	return found, err
}

func backupLog(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (wire.None, error) {
	return wire.None{}, c.read(ctx, ref, func(b service.Opened) error {
		if whole, err := c.maySeeLogs(ctx, c.namespace); err != nil {
			return err
		} else if whole && (c.guest == nil || !tenant.IsPart(b.Recorded())) {
			return b.Log(ctx, c.answer)
		}
		report, err := b.Report(ctx, false)
		if err != nil {
			return err
		}
		return writeOutcomes(c.answer, report)
	})
}

// maySeeLogs asks a tenant for the right that hooks take, since a log has what they printed.
func (c *call) maySeeLogs(ctx context.Context, namespace string) (bool, error) {
	if c.guest == nil {
		return true, nil
	}
	return c.May(ctx, namespace, shared.ReachData)
}

// writeOutcomes stands in for a log that the caller may not read. It is made of their part of the report, as no line of a log says whose it is.
func writeOutcomes(out io.Writer, report *v1alpha1.Report) error {
	journal := run.NewJournal()
	journal.Conclude(&v1alpha1.RunStatus{}, report, 0)
	_, err := out.Write(journal.Bytes())
	return err
}

func getReport(ctx context.Context, c *call, request wire.ReportRequest, _ func(wire.None) error) (found v1alpha1.Report, err error) {
	err = c.read(ctx, request.Ref, func(b service.Opened) error {
		report, err := b.Report(ctx, request.WithCaptured)
		if err == nil {
			found = *report
		}
		return err
	})
	return found, err
}

func download(ctx context.Context, c *call, ref wire.Ref, _ func(wire.None) error) (wire.None, error) {
	return wire.None{}, c.read(ctx, ref, func(b service.Opened) error {
		out := bufio.NewWriterSize(c.answer, 64<<10) // A tar is written in crumbs, and each write is an event.
		if err := b.Download(ctx, out); err != nil {
			return err
		}
		return out.Flush()
	})
}

func diff(ctx context.Context, c *call, request wire.DiffRequest, emit func(archive.Change) error) (wire.None, error) {
	return wire.None{}, c.read(ctx, request.From, func(from service.Opened) error {
		return c.read(ctx, request.To, func(to service.Opened) error { return from.Diff(ctx, to, emit) })
	})
}

func getVolume(ctx context.Context, c *call, part wire.Part, _ func(wire.None) error) (found v1alpha1.VolumeResult, err error) {
	err = c.read(ctx, part.Ref, func(b service.Opened) (err error) {
		found, err = b.Volume(ctx, part.Name)
		return err
	}, slog.String("volume", part.Name))
	return found, err
}

func extractDump(ctx context.Context, c *call, part wire.Part, _ func(wire.None) error) (found v1alpha1.DumpResult, err error) {
	err = c.read(ctx, part.Ref, func(b service.Opened) (err error) {
		found, err = b.ExtractDump(ctx, part.Name, c.answer, c.answer)
		return err
	}, slog.String("dump", part.Name))
	return found, err
}
