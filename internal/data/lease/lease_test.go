package lease

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

var nightly = repository.Run{Kind: "Backup", Name: "nightly", UID: "1"}

type site struct {
	*testenv.Cluster
	t         *testing.T
	namespace string
}

func newSite(t *testing.T) site {
	t.Parallel()
	c := testenv.Shared(t)
	return site{c, t, c.Namespace(t)}
}

func (s site) acquire() *Lease {
	l := New(s.Client, s.namespace, nightly)
	require.NoError(s.t, l.Acquire(s.t.Context()))
	s.t.Cleanup(func() { require.NoError(s.t, l.Release()) })
	return l
}

func (s site) requireState(want State, ref Ref) {
	s.t.Helper()
	state, err := Judge(s.t.Context(), s.Client, ParseRef(ref.String()))
	require.NoError(s.t, err)
	require.Equal(s.t, want, state)
}

func TestTheLastProcessHoldsTheLease(t *testing.T) {
	s := newSite(t)
	first := s.acquire()
	s.requireState(Alive, first.Ref())
	require.NoError(t, first.AddHolderPod(t.Context(), "shop"))

	second := s.acquire()
	require.True(t, second.ExpectPods())
	require.Equal(t, []string{"shop"}, second.HolderNamespaces())
	require.NoError(t, first.Release())
	s.requireState(Ended, first.Ref())
	s.requireState(Alive, second.Ref())
	s.requireState(Alive, Of(s.namespace, nightly))

	second.PodsGone()
	require.NoError(t, second.Release())
	s.requireState(Ended, Of(s.namespace, nightly))
	s.requireState(Ended, ParseRef(""))
}

func TestALeaseThatLeadsToPodsStaysAndExpires(t *testing.T) {
	s := newSite(t)
	l := s.acquire()
	require.False(t, l.ExpectPods())
	require.NoError(t, l.Release())
	s.requireState(Expired, l.Ref())
}

func TestSeizingStopsTheHolderAndSparesASuccessor(t *testing.T) {
	s := newSite(t)
	l, failure := s.acquire(), errors.New("a node is down")
	require.ErrorIs(t, Seize(t.Context(), s.Client, l.Ref(), func(Record) error { return failure }), failure)
	require.ErrorIs(t, l.Renew(t.Context()), ErrTakenOver)
	s.requireState(Expired, l.Ref())

	require.NoError(t, Seize(t.Context(), s.Client, l.Ref(), func(Record) error {
		l = s.acquire()
		return nil
	}))
	s.requireState(Alive, l.Ref())
}
