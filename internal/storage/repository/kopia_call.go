package repository

import "context"

// kopiaCall tells blobs on whose behalf kopia calls it. All of a repository's sessions share one kopia manager, and
// so one blobs, and kopia hands nothing from its caller to its storage but the context. That is why this is a
// context value. Everything else in storage is passed as an argument.
type kopiaCall struct {
	// abort, if set, ends the call.
	abort context.CancelCauseFunc
	reads readMode
	// uploads, if set, is told of each blob before it is written.
	uploads *uploads
	// indexes, if set, answers the listings of indexes.
	indexes *indexListing
}

type kopiaCallKey struct{}

func kopiaCallOf(ctx context.Context) kopiaCall {
	call, _ := ctx.Value(kopiaCallKey{}).(kopiaCall)
	return call
}

func (c kopiaCall) in(ctx context.Context) context.Context {
	return context.WithValue(ctx, kopiaCallKey{}, c)
}

// readMode says how what kopia asks for is fetched.
type readMode int

const (
	// blockReads fetch metadata along with its neighbours.
	blockReads readMode = iota
	// exactReads are for metadata whose neighbours will not be wanted.
	exactReads
	// steadyReads are for when damage is about to be believed.
	steadyReads
)

func withReads(ctx context.Context, mode readMode) context.Context {
	call := kopiaCallOf(ctx)
	call.reads = mode
	return call.in(ctx)
}

func withUploads(ctx context.Context, u *uploads) context.Context {
	call := kopiaCallOf(ctx)
	call.uploads = u
	return call.in(ctx)
}

// guarded runs a call into kopia that may list indexes. kopia repeats a failed listing until its
// context ends, so a listing that the store has given up on ends the context.
func guarded(ctx context.Context, run func(context.Context) error) error {
	call := kopiaCallOf(ctx)
	ctx, call.abort = context.WithCancelCause(ctx)
	defer call.abort(nil)
	err := run(call.in(ctx))
	if err != nil && ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return plainly(err)
}
