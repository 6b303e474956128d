package repository

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
)

func TestRequestsOfEverydayWork(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("first", noise(1))
	w.backUp("second", noise(2))
	frozen := time.Now()
	w.config.Clock = func() time.Time { return frozen } // So that nothing goes stale on a slow machine.
	for _, c := range []struct {
		name               string
		do                 func(*Repository) error
		listings, requests int
	}{
		{"refresh", func(r *Repository) error { return r.Refresh(t.Context()) }, 1, 1},
		{"list", func(r *Repository) error { _, err := r.Backups(t.Context()); return err }, 1, 6},
		{"back up unchanged files", func(r *Repository) error { return w.tryBackUp(r, "third", noise(2)) }, 2, 25},
		{"delete", func(r *Repository) error { return r.DeleteBackup(t.Context(), "first") }, 2, 13},
	} {
		r, s := openSpied(t, w.config)
		s.reset(nil)
		require.NoError(t, c.do(r), c.name)
		assert.Equal(t, c.listings, s.count("list "+indexset.Prefix), "%s: %q", c.name, s.requests)
		assert.Equal(t, c.requests, s.count(""), "%s: %q", c.name, s.requests)
	}
}

// What was read ahead of a refresh must not outlast it.
func TestReadingAheadRevivesNoBackup(t *testing.T) {
	t.Parallel()
	w := newWorld(t)
	w.backUp("gone", noise(1))
	w.backUp("kept", noise(2))
	early, late := w.client(), w.client()
	_, err := early.manifests.current(t.Context())
	require.NoError(t, err)
	w.delete("gone")
	w.pruneDaily(3)
	for _, r := range []*Repository{early, late} {
		requireRestores(t, r, w.completed)
		require.NoError(t, r.manifests.firstDamage())
	}
}
