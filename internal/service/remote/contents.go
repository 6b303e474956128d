package remote

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"

	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// contents is the service.Contents of a backup behind the server.
type contents struct {
	archive  Archive
	ref      wire.Ref
	recorded *v1alpha1.Backup
	losses   archive.Losses
}

func (c *contents) Recorded() *v1alpha1.Backup { return c.recorded }

func (c *contents) Losses() archive.Losses { return c.losses }

// note takes the losses of a request whose first backup is this one.
func (c *contents) note(losses []archive.Losses) {
	c.losses = archive.Losses{Objects: union(c.losses.Objects, losses[0].Objects), Notes: union(c.losses.Notes, losses[0].Notes)}
}

func union[T comparable](known, more []T) []T {
	return append(known, slices.DeleteFunc(more, func(each T) bool { return slices.Contains(known, each) })...)
}

func (c *contents) Report(ctx context.Context, withCaptured bool) (*v1alpha1.Report, error) {
	report, err := call(ctx, c.archive.Client, wire.GetReport, wire.ReportRequest{Ref: c.ref, WithCaptured: withCaptured}, stream[wire.None]{losses: c.note})
	if err != nil {
		return nil, err
	}
	return &report, nil
}

func (c *contents) List(ctx context.Context, visit func(v1alpha1.ObjectRef) error) error {
	_, err := call(ctx, c.archive.Client, wire.ListObjects, wire.ObjectListing{Ref: c.ref}, stream[v1alpha1.ObjectRef]{item: visit, losses: c.note})
	return err
}

func (c *contents) Download(ctx context.Context, out io.Writer) error {
	_, err := call(ctx, c.archive.Client, wire.Download, c.ref, stream[wire.None]{data: writeTo(out), losses: c.note})
	return err
}

func (c *contents) Diff(ctx context.Context, to service.Contents, visit func(archive.Change) error) error {
	other, alike := to.(*contents)
	if !alike {
		return service.ErrApart
	}
	_, err := call(ctx, c.archive.Client, wire.Diff, wire.DiffRequest{From: c.ref, To: other.ref}, stream[archive.Change]{item: visit, losses: func(losses []archive.Losses) {
		c.note(losses)
		other.note(losses[len(losses)-1:])
	}})
	return err
}

func (c *contents) Volume(ctx context.Context, name string) (v1alpha1.VolumeResult, error) {
	return call(ctx, c.archive.Client, wire.GetVolume, wire.Part{Ref: c.ref, Name: name}, stream[wire.None]{losses: c.note})
}

var errUsed = errors.New("the volume has been read")

func (c *contents) ReadVolume(ctx context.Context, v v1alpha1.VolumeResult, extracted *service.Paths, observer service.Observer, use func(filetree.Source) error) error {
	request := wire.VolumeRequest{Part: wire.Part{Ref: c.ref}, Extract: extracted != nil}
	for _, path := range ptr.Deref(extracted, nil) {
		request.Paths = append(request.Paths, sidecar.Escape(path))
	}
	if v.Namespace != "" { // A directory's backup has one volume, with no name.
		request.Name = v.String()
	}
	_, err := call(ctx, c.archive.Client, wire.OpenVolume, request, stream[wire.Volume]{observer: observer, item: func(opened wire.Volume) error {
		matching, fail := context.WithCancelCause(ctx)
		defer fail(nil)
		err := use(&volume{c.archive, opened, matching, fail})
		if cause := context.Cause(matching); cause != nil && ctx.Err() == nil {
			return service.ResumableError{Err: cause}
		}
		return cmp.Or(err, errUsed)
	}})
	if errors.Is(err, errUsed) {
		return nil
	}
	return err
}

func (c *contents) ExtractDump(ctx context.Context, name string, out io.Writer, observer service.Observer) (v1alpha1.DumpResult, error) {
	return call(ctx, c.archive.Client, wire.ExtractDump, wire.Part{Ref: c.ref, Name: name}, stream[wire.None]{data: writeTo(out), observer: observer, losses: c.note})
}

func (c *contents) Verify(ctx context.Context, percent int, reporter progress.Reporter) (*repository.VerifyResult, error) {
	return call(ctx, c.archive.Client, wire.VerifyBackup, wire.Verification{Ref: c.ref, ReadDataPercent: percent}, stream[wire.None]{reporter: reporter})
}
