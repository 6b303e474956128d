//go:build linux

package filetree

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestCompareNamesEachKindOfDifferenceAndChangesNothing(t *testing.T) {
	f, source := newFixture(t), newTree(t)
	source.must(os.Mkdir(source.at("dir"), 0o755))
	source.text("dir/file", "content")
	source.touch("dir/file", 1000, 0)
	source.touch("dir", 1000, 0)
	saved, err := Backup(t.Context(), f.repo, source.root, BackupOptions{Source: testSource, Run: testRun})
	require.NoError(t, err)
	for name, c := range map[string]struct {
		spoil func(tree)
		want  string
	}{
		"content":   {func(to tree) { to.text("dir/file", "CONTENT"); to.touch("dir/file", 1000, 0) }, `"dir/file" differs`},
		"mode":      {func(to tree) { to.must(os.Chmod(to.at("dir/file"), 0o777)) }, `"dir/file" differs`},
		"time":      {func(to tree) { to.touch("dir", 2000, 0) }, `"dir" differs`},
		"root":      {func(to tree) { to.must(os.Chmod(to.root, 0o711)) }, `"." differs`},
		"extra":     {func(to tree) { to.text("extra", "") }, `"extra" is not in the backup`},
		"missing":   {func(to tree) { to.must(os.Remove(to.at("dir/file"))); to.touch("dir", 1000, 0) }, `without "dir/file"`},
		"all empty": {func(to tree) { to.must(os.RemoveAll(to.at("dir"))) }, `without "dir"`},
	} {
		target := newTree(t)
		f.restore(saved, target, RestoreOptions{})
		result, err := Compare(t.Context(), f.repo, saved.Snapshot, target.root, nil, nil)
		require.NoError(t, err)
		require.EqualValues(t, 1, result.Files)
		c.spoil(target)
		before := target.state()
		_, err = Compare(t.Context(), f.repo, saved.Snapshot, target.root, nil, nil)
		require.ErrorIs(t, err, ErrDiffers, name)
		require.ErrorContains(t, err, c.want, name)
		require.Equal(t, before, target.state(), name)
	}
}

func TestCompareReadsTheDataAndTheZerosOfADevice(t *testing.T) {
	image := append(noise(1, 1<<20), make([]byte, 15<<20)...)
	f, device := newFixture(t), newDevice(t, image)
	saved, err := Backup(t.Context(), f.repo, device.at("device"), BackupOptions{Source: testSource, Run: testRun})
	require.NoError(t, err)
	compare := func() error {
		_, err := Compare(t.Context(), f.repo, saved.Snapshot, device.at("device"), nil, nil)
		return err
	}
	for _, offset := range []int64{100, 12 << 20} {
		require.NoError(t, compare())
		device.writeAt("device", offset, []byte("changed"))
		require.ErrorIs(t, compare(), ErrDiffers)
		device.writeAt("device", offset, image[offset:][:7])
	}
}
