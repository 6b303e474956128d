package repository

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestConfigurationsAreCopiedAndOutlastMaintenance(t *testing.T) {
	t.Parallel()
	primary, offsite, ctx := twoBackups(t), newWorld(t), t.Context()
	documents := func(w *world) (texts []string) {
		records, err := w.client().Configurations(ctx)
		require.NoError(t, err)
		for _, rec := range records {
			require.NoError(t, rec.Err)
			texts = append(texts, string(rec.Document))
		}
		return texts
	}
	versions := []string{`{"schedule":"first"}`, `{"schedule":"second"}`}
	for _, text := range versions {
		require.NoError(t, primary.client().PutConfiguration(ctx, []byte(text)))
	}
	primary.pruneDaily(3)
	primary.requireSound()
	require.Equal(t, 2, primary.copyTo(offsite, CopyOptions{}).Copied, "only backups are counted")
	require.Equal(t, versions, documents(offsite))

	primary.removeBlobs(configurationRecords.blobPrefix)
	require.Equal(t, versions, documents(primary), "the manifests are a second copy")

	records, err := primary.client().Configurations(ctx)
	require.NoError(t, err)
	require.NoError(t, primary.client().DeleteConfiguration(ctx, records[0].UID))
	primary.copyTo(offsite, CopyOptions{Delete: true})
	require.Equal(t, versions[1:], documents(offsite))
}

func TestAConfigurationOutlivesARotationAndTheOldKeyGetsNoNewOne(t *testing.T) {
	t.Parallel()
	w, offsite, rotated, ctx := twoBackups(t), newCopy(t), newPlaceWithKey(t, "new"), t.Context()
	require.NoError(t, w.client().PutConfiguration(ctx, []byte(`{"schedule":"first"}`)))
	w.copyTo(offsite, CopyOptions{})
	w.moveTo(rotated, rotation)
	records, err := rotated.client().Configurations(ctx)
	require.NoError(t, err)
	require.Len(t, records, 1)

	require.NoError(t, rotated.client().PutConfiguration(ctx, []byte(`{"schedule":"secret"}`)))
	_, err = rotated.client().Maintenance().CopyTo(ctx, offsite.config, CopyOptions{})
	require.ErrorContains(t, err, "before the key was rotated")
}
