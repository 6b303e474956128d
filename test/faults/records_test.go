package faults

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
)

// toggleHold writes another version of a backup's record.
func (c *client) toggleHold(a *attempt) error {
	reason, wanted := "for the test", completed
	if a.hold == completed {
		reason, wanted = "", deleted
	}
	a.hold = open
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error {
		err := env.Repo.AnnotateBackup(ctx, a.uid, v1alpha1.HoldAnnotation, reason)
		if err == nil {
			a.hold = wanted
		}
		return err
	})
}

// configure adds a version of the configuration and keeps the one before, as the operator does.
func (c *client) configure() error {
	promises := c.world.configurations
	text := fmt.Sprintf(`{"version":%d}`, len(promises))
	promises[text] = open
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error {
		stored, err := env.Repo.Configurations(ctx)
		if err != nil {
			return err
		}
		if err := env.Repo.PutConfiguration(ctx, []byte(text)); err != nil {
			return err
		}
		promises[text] = completed
		for _, old := range stored[:max(len(stored)-1, 0)] {
			promises[string(old.Document)] = open
			if err := env.Repo.DeleteConfiguration(ctx, old.UID); err != nil {
				return err
			}
		}
		return nil
	})
}

// requireRecordsKept checks the holds and the configurations.
func (w *world) requireRecordsKept(ctx context.Context, env run.Env) {
	w.t.Helper()
	for _, a := range w.completed() {
		if a.hold != open {
			record, err := env.Repo.Backup(ctx, a.uid)
			require.NoError(w.t, err)
			_, held := record.Backup.Annotations[v1alpha1.HoldAnnotation]
			require.Equal(w.t, a.hold == completed, held, "whether %s is on hold", a.name)
		}
	}
	records, err := env.Repo.Configurations(ctx)
	require.NoError(w.t, err)
	var stored []string
	for _, record := range records {
		require.NoError(w.t, record.Err)
		stored = append(stored, string(record.Document))
	}
	for text, promise := range w.configurations {
		require.True(w.t, promise == open || slices.Contains(stored, text), "the configuration %s is lost", text)
	}
}

// loseRecords removes every index and record from the bucket, and perhaps all else but the packs and the key.
func (w *world) loseRecords() {
	lost := []string{"x", "cofferdam_b_", "cofferdam_r_", "cofferdam_c_"}
	if pick(w, false, true) {
		lost = []string{"x", "cofferdam_", "witness", "s"}
	}
	for _, key := range w.keys() {
		if slices.ContainsFunc(lost, func(prefix string) bool { return strings.HasPrefix(path.Base(key), prefix) }) {
			require.NoError(w.t, w.bucket.Client.RemoveObject(w.t.Context(), w.bucket.Name, key, minio.RemoveObjectOptions{}))
		}
	}
	w.lostRecords = true
	for _, a := range w.attempts {
		if a.mayBeSalvaged {
			a.promise = open
		}
	}
}

// salvage ends with the verify that the manual asks for, which writes the key's copies again.
func (c *client) salvage() error {
	err := c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error {
		_, err := env.Repo.Maintenance().Salvage(ctx)
		return err
	})
	if err == nil {
		c.world.lostRecords = false
		_, err = c.world.newClient(conditions{}).verify()
	}
	return err
}

func (w *world) loseRecordsAndSalvage() {
	w.loseRecords()
	c := w.troubledClient()
	if c.judge(c.salvage()); w.lostRecords {
		require.NoError(w.t, w.newClient(conditions{}).salvage())
	}
	w.requirePromisesKept()
}
