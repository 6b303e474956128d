package remote

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"slices"

	"cofferdam.dev/cofferdam/internal/badinput"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Archive is the service.Archive of one location, or of a tenant, behind the server. It also does the location's maintenance.
type Archive struct {
	Client *Client
	wire.Place
	Observer service.Observer
	// Transfer tunes this machine's part of an extraction.
	Transfer v1alpha1.Transfer
}

func (a Archive) ref(key string) wire.Ref { return wire.Ref{Place: a.Place, Key: key} }

// Backups implements service.Archive.
func (a Archive) Backups(ctx context.Context) ([]*v1alpha1.Backup, error) {
	return collect(ctx, a.Client, wire.ListBackups, wire.Listing{Place: a.Place})
}

// Restores implements service.Archive.
func (a Archive) Restores(ctx context.Context) ([]*v1alpha1.Restore, error) {
	return collect(ctx, a.Client, wire.ListRestores, wire.Listing{Place: a.Place})
}

// Leased implements service.Archive.
func (a Archive) Leased(ctx context.Context) (func(uid string) bool, error) {
	uids, err := collect(ctx, a.Client, wire.ListLeased, a.Place)
	return func(uid string) bool {
		return slices.ContainsFunc(uids, func(leased *string) bool { return *leased == uid })
	}, err
}

// logOf returns what writes a run's log.
func (a Archive) logOf(op wire.Op[wire.Ref, wire.None, wire.None], ref wire.Ref) func(context.Context, io.Writer) error {
	return func(ctx context.Context, out io.Writer) error {
		_, err := call(ctx, a.Client, op, ref, stream[wire.None]{data: writeTo(out), observer: a.Observer})
		return err
	}
}

// OpenBackup implements service.Archive.
func (a Archive) OpenBackup(ctx context.Context, key string) service.Backup {
	b, err := call(ctx, a.Client, wire.GetBackup, a.ref(key), stream[wire.None]{})
	if err != nil {
		return service.Backup{NotFound: err}
	}
	ref := a.ref(string(b.UID))
	return unlessRefused(a, service.Backup{Object: &b, Log: a.logOf(wire.BackupLog, ref), Stored: &contents{archive: a, ref: ref, recorded: &b}})
}

// OpenRestore implements service.Archive.
func (a Archive) OpenRestore(ctx context.Context, key string) service.Restore {
	r, err := call(ctx, a.Client, wire.GetRestore, a.ref(key), stream[wire.None]{})
	if err != nil {
		return service.Restore{NotFound: err}
	}
	ref := a.ref(string(r.UID))
	return unlessRefused(a, service.Restore{Object: &r, Log: a.logOf(wire.RestoreLog, ref), Stored: restoreContents{a.Client, ref}})
}

// unlessRefused lets a user who may see only the status describe a run.
func unlessRefused[T, S any](a Archive, found service.Run[T, S]) service.Run[T, S] {
	if a.Client.MayRead {
		return found
	}
	return service.Run[T, S]{Object: found.Object, Log: found.Log, Unreadable: badinput.Errorf("you may not get backups/contents in namespace %s", a.Client.namespace)}
}

type restoreContents struct {
	client *Client
	ref    wire.Ref
}

func (r restoreContents) Report(ctx context.Context) (*v1alpha1.Report, error) {
	report, err := call(ctx, r.client, wire.RestoreReport, r.ref, stream[wire.None]{})
	if err != nil {
		return nil, err
	}
	return &report, nil
}

// DeleteRestore implements service.Archive.
func (a Archive) DeleteRestore(ctx context.Context, uid string) error {
	_, err := call(ctx, a.Client, wire.DeleteRestore, a.ref(uid), stream[wire.None]{})
	return err
}

// PreviewRestore implements service.Archive.
func (a Archive) PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (*v1alpha1.Report, error) {
	return preview(ctx, a, wire.PreviewRestore, r, &r.Status)
}

// PreviewBackup is for a tenant.
func (a Archive) PreviewBackup(ctx context.Context, b *v1alpha1.Backup) (*v1alpha1.Report, error) {
	return preview(ctx, a, wire.PreviewBackup, b, &b.Status)
}

func preview[Status any](ctx context.Context, a Archive, op wire.Op[wire.Preview, wire.None, wire.Previewed[Status]], object metav1.Object, status *Status) (*v1alpha1.Report, error) {
	text, err := json.Marshal(object)
	if err != nil {
		return nil, err
	}
	previewed, err := call(ctx, a.Client, op, wire.Preview{Place: a.Place, Object: text}, observed(a.Observer))
	if err != nil {
		return nil, err
	}
	object.SetName(previewed.Name)
	*status = previewed.Status
	return previewed.Report, nil
}

// LiveLog returns that of a tenant's run which has no record. It is empty if there is none.
func (a Archive) LiveLog(ctx context.Context, kind, name string) ([]byte, error) {
	var text bytes.Buffer
	_, err := call(ctx, a.Client, wire.LiveLog, wire.RunName{Kind: kind, Name: name}, stream[wire.None]{data: writeTo(&text)})
	return text.Bytes(), err
}

// Drill implements service.Archive. The operator cleans up after one whose client has left.
func (a Archive) Drill(ctx context.Context, uid string, options drill.Options) (drill.Result, error) {
	result, err := call(ctx, a.Client, wire.Drill, wire.DrillRequest{Ref: a.ref(uid), Options: options}, observed(a.Observer))
	result.Summary.Report, result.Summary.Litter = result.Report, result.Litter
	return result.Summary, err
}

// Probe returns why the operator cannot open the repository.
func (a Archive) Probe(ctx context.Context) error {
	_, err := call(ctx, a.Client, wire.Probe, a.Place, stream[wire.None]{})
	return err
}

// DescribeRepository is as in service.Repositories.
func (a Archive) DescribeRepository(ctx context.Context) (repository.Info, error) {
	return call(ctx, a.Client, wire.Describe, a.Place, observed(a.Observer))
}

// VerifyRepository is as in service.Repositories, but cannot mend from a copy.
func (a Archive) VerifyRepository(ctx context.Context, request service.Verification) (*repository.VerifyResult, error) {
	return call(ctx, a.Client, wire.Verify, wire.Verification{Ref: a.ref(""), ReadDataPercent: request.ReadDataPercent, OnlyRead: request.OnlyRead}, observed(a.Observer))
}

// PruneRepository is as in service.Repositories.
func (a Archive) PruneRepository(ctx context.Context, options repository.PruneOptions) (repository.PruneResult, error) {
	return call(ctx, a.Client, wire.Prune, wire.PruneRequest{Place: a.Place, PruneOptions: options}, observed(a.Observer))
}

// SalvageRepository is as in service.Repositories.
func (a Archive) SalvageRepository(ctx context.Context) (repository.SalvageResult, error) {
	return call(ctx, a.Client, wire.Salvage, a.Place, observed(a.Observer))
}

// ChangeKey also keeps the location's Secret in step.
func (a Archive) ChangeKey(ctx context.Context, key string) error {
	_, err := call(ctx, a.Client, wire.ChangeKey, wire.KeyChange{Place: a.Place, Key: key}, observed(a.Observer))
	return err
}

// Holdings implements service.Archive.
func (a Archive) Holdings(ctx context.Context, namespace string) (all []service.Holding, err error) {
	_, err = call(ctx, a.Client, wire.ListHoldings, a.ref(namespace), stream[service.Holding]{item: func(h service.Holding) error {
		all = append(all, h)
		return nil
	}})
	return all, err
}
