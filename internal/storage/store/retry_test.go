package store

import (
	"context"
	"errors"
	"net"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
)

// away is a store whose writes and deletions fail in a way that is worth another try.
type away struct {
	Root

	tries int
}

func (a *away) Put(ctx context.Context, id string, _ Data, _ ...Recheck) error {
	return a.Delete(ctx, id)
}

func (a *away) Delete(context.Context, string, ...Recheck) error {
	a.tries++
	return errors.New("connection reset")
}

func TestARecheckStopsOnlyAFurtherTry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stale := errors.New("no longer right")
		refuse := func() error { return stale }
		backend := &away{}
		s := &retrying{Root: backend, policy: defaultRetryPolicy}

		require.ErrorIs(t, s.Put(t.Context(), "blob", Bytes("data"), refuse), stale)
		require.Equal(t, 1, backend.tries)
		require.ErrorIs(t, s.Delete(t.Context(), "blob", refuse), stale)
		require.Equal(t, 2, backend.tries)
		require.ErrorContains(t, s.Delete(t.Context(), "blob", func() error { return nil }), "connection reset")
		require.Equal(t, 2+firstTries, backend.tries)
	})
}

// recovering is a store whose first deletions fail.
type recovering struct {
	Root

	err      error
	failures int
}

func (r *recovering) Delete(context.Context, string, ...Recheck) error {
	if r.failures == 0 {
		return nil
	}
	r.failures--
	return networkError(r.err)
}

func TestAFirstRequestGetsMoreTriesOnceItConnects(t *testing.T) {
	for op, tries := range map[string]int{"dial": 3, "proxyconnect": 3, "read": 5} {
		synctest.Test(t, func(t *testing.T) {
			backend := &recovering{err: &net.OpError{Op: op, Err: syscall.ECONNRESET}, failures: tries}
			s := &retrying{Root: backend, policy: defaultRetryPolicy}
			require.ErrorIs(t, s.Delete(t.Context(), "blob"), backend.err, op)
			backend.failures = tries - 1
			require.NoError(t, s.Delete(t.Context(), "blob"), op)
			backend.failures = 2 * tries
			require.NoError(t, s.Delete(t.Context(), "blob"), "%s, of a store that has answered", op)
		})
	}
}
