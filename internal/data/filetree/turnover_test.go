package filetree

import (
	"bytes"
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func (f *fixture) turnoverSince(earlier Result, exclude ...string) (*v1alpha1.Turnover, Result) {
	f.Helper()
	settle()
	result, err := f.tryBackup(BackupOptions{Earlier: earlier.Snapshot, Exclude: exclude})
	require.NoError(f, err)
	return result.Turnover, result
}

func TestTurnoverSaysWhatBecameOfEachFile(t *testing.T) {
	const size, large = 10_000, 12 << 20
	f := newFixture(t)
	text := func(word string) []byte { return bytes.Repeat([]byte(word), size/len(word)) }
	for name, word := range map[string]string{"a-gone": "aaaa", "dir/kept": "bbbb", "encrypted": "cccc", "log": "dddd", "log.1": "eeee", "touched": "ffff", "z-moved": "gggg", "zz-gone": "hhhh"} {
		f.source.write(name, text(word))
	}
	f.source.write("large", noise(1, large))
	f.source.write("empty", nil)
	f.source.must(os.Link(f.source.at("dir/kept"), f.source.at("link")))
	f.source.touch("a-gone", 1e9, 0)
	turnover, first := f.turnoverSince(Result{})
	require.Nil(t, turnover)
	before := v1alpha1.Tally{Files: 9, Bytes: 8*size + large}
	turnover, second := f.turnoverSince(first)
	require.Equal(t, &v1alpha1.Turnover{Before: before}, turnover)

	for _, name := range []string{"a-gone", "zz-gone", "empty"} {
		f.source.must(os.Remove(f.source.at(name)))
	}
	f.source.write("encrypted", noise(2, size+16))
	f.source.must(os.Rename(f.source.at("log"), f.source.at("log.1")))
	f.source.write("log", text("iiii"))
	f.source.touch("touched", 1e9, 0)
	f.source.must(os.Rename(f.source.at("z-moved"), f.source.at("dir/moved")))
	f.source.writeAt("large", 0, noise(3, 100))

	// The second time, the snapshot to compare with is no longer the parent.
	var last Result
	for range 2 {
		turnover, last = f.turnoverSince(second)
		require.Equal(t, v1alpha1.Turnover{
			Before: before, Rewritten: v1alpha1.Tally{Files: 3, Bytes: 2*size + large}, Renamed: v1alpha1.Tally{Files: 2, Bytes: 2 * size},
			Gone: v1alpha1.Tally{Files: 2, Bytes: 2 * size}, Settled: v1alpha1.Tally{Files: 1, Bytes: size}, Opaque: v1alpha1.Tally{Files: 2, Bytes: size + large},
			Lost: turnover.Lost, New: turnover.New,
		}, *turnover)
		chunk := turnover.Lost.Bytes - 4*size
		require.True(t, chunk >= 512<<10 && chunk <= 4<<20, "one chunk of the large file is lost, and not %d bytes", chunk)
		require.Equal(t, chunk+2*size+16, turnover.New.Bytes)
		require.InDelta(t, chunk, turnover.Lost.Compressed, 500)
		require.InDelta(t, chunk+size, turnover.New.Compressed, 500)
	}

	turnover, _ = f.turnoverSince(last, "large")
	require.Equal(t, &v1alpha1.Turnover{}, turnover, "what is left out is not gone")
	turnover, _ = f.turnoverSince(Result{Snapshot: "expired"})
	require.Nil(t, turnover)
}

func TestAFileThatRotationReplacesIsNotOpaque(t *testing.T) {
	for _, names := range [][2]string{{"log.1.gz", "log.2.gz"}, {"log.2.gz", "log.1.gz"}} {
		f := newFixture(t)
		f.source.write(names[0], noise(1, 10_000))
		f.source.write(names[1], noise(2, 10_000))
		_, first := f.turnoverSince(Result{})
		f.source.must(os.Rename(f.source.at(names[0]), f.source.at(names[1])))
		turnover, _ := f.turnoverSince(first)
		require.EqualValues(t, 1, turnover.Renamed.Files)
		require.Zero(t, turnover.Opaque)
	}
}

// The next backup compares with the last round's snapshot, so nothing else would see these changes.
func TestALastRoundCountsWhatChangedAfterTheFirstCopy(t *testing.T) {
	f := newFixture(t)
	for _, name := range []string{"encrypted", "kept", "wiped"} {
		f.source.write(name, bytes.Repeat([]byte(name[:4]), 1000))
	}
	_, earlier := f.turnoverSince(Result{})
	_, base := f.turnoverSince(earlier)
	f.source.write("encrypted", noise(1, 4000))
	f.source.must(os.Remove(f.source.at("wiped")))
	delta := f.openDelta(base)
	delta.options.Earlier = earlier.Snapshot
	_, err := delta.Refresh(t.Context())
	require.NoError(t, err)
	result, err := delta.Store(t.Context())
	require.NoError(t, err)
	one := v1alpha1.Tally{Files: 1, Bytes: 4000}
	require.Equal(t, []v1alpha1.Tally{{Files: 3, Bytes: 12_000}, one, one}, []v1alpha1.Tally{result.Turnover.Before, result.Turnover.Opaque, result.Turnover.Gone})
}
