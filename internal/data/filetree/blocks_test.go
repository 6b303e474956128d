//go:build linux

package filetree

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const sector = 512

// trackedDisk is an image, and a BlockMap of it that is exact to the sector.
type trackedDisk struct {
	*fixture
	now, base                []byte
	changedErr, allocatedErr error
	// hidden says that Allocated reports nothing.
	hidden bool
}

func (d *trackedDisk) differingFrom(other []byte) (extents []sidecar.Extent) {
	for at := 0; at < len(d.now); at += sector {
		if !bytes.Equal(d.now[at:at+sector], other[at:at+sector]) {
			extents = extend(extents, sidecar.Extent{Offset: int64(at), Length: sector})
		}
	}
	return extents
}

func (d *trackedDisk) Allocated(context.Context, int64) ([]sidecar.Extent, error) {
	if d.hidden {
		return nil, nil
	}
	return d.differingFrom(make([]byte, len(d.now))), d.allocatedErr
}

func (d *trackedDisk) Changed(context.Context, int64) ([]sidecar.Extent, error) {
	return d.differingFrom(d.base), d.changedErr
}

// backUp requires that the backup restores to the image.
func (d *trackedDisk) backUp(tracking Tracking) Result {
	d.Helper()
	d.source.write("image", d.now)
	result, err := BackupDevice(d.Context(), d.repo, d.source.at("image"), BackupOptions{Source: testSource, Run: testRun, CutAt: time.Now()}, tracking)
	require.NoError(d, err)
	require.Empty(d, result.Problems)
	target := newTree(d.T)
	d.restore(result, target, RestoreOptions{})
	require.True(d, string(d.now) == target.read(deviceName), "the backup differs from the device: %+v", result.Blocks)
	target.must(os.Remove(target.at(deviceName)))
	return result
}

func TestABackupOfChangedBlocksEqualsAFullRead(t *testing.T) {
	for seed := range uint64(3) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 17))
			d := &trackedDisk{fixture: newFixture(t), now: make([]byte, 20<<20+sector*random.IntN(2048))}
			var last Result
			for round := range 8 {
				want := v1alpha1.BlocksChanged
				if round == 0 || round == 4 {
					d.now, want = append(d.now, make([]byte, sector*(1+random.IntN(4096)))...), v1alpha1.BlocksAllocated
				}
				for range 1 + random.IntN(6) {
					length := sector * (1 + random.IntN(1<<random.IntN(15)))
					// Some reach past an end, so that the ends change too.
					at := sector*random.IntN((len(d.now)+length)/sector) - length
					if part := d.now[max(0, at):min(at+length, len(d.now))]; random.IntN(3) == 0 {
						clear(part)
					} else {
						copy(part, noise(random.Uint64(), len(part)))
					}
				}
				last = d.backUp(Tracking{Map: d, Base: last.Snapshot})
				require.Equal(t, want, last.Blocks.Method, "round %d: %s", round, last.Blocks.Cause)
				d.base = bytes.Clone(d.now)
			}

			t.Log("stock kopia reads it, and a device that held other data takes it")
			require.True(t, string(d.now) == d.restoreWithKopia(last).read("data/"+deviceName))
			device := newDevice(t, bytes.Repeat([]byte{0xAA}, len(d.now)))
			_, err := Restore(t.Context(), d.repo, last.Snapshot, device.at("device"), RestoreOptions{})
			require.NoError(t, err)
			require.True(t, string(d.now) == device.read("backing"))
		})
	}
}

func TestOnlyChangedBlocksAreRead(t *testing.T) {
	d := &trackedDisk{fixture: newFixture(t), now: slices.Concat(noise(1, 14<<20), make([]byte, 16<<20), noise(2, 2<<20))}
	first := d.backUp(Tracking{Map: d})
	require.Less(t, first.Blocks.Bytes, int64(17<<20))

	d.base = bytes.Clone(d.now)
	same := d.backUp(Tracking{Map: d, Base: first.Snapshot})
	require.Equal(t, v1alpha1.BlockRead{Method: v1alpha1.BlocksChanged}, *same.Blocks)
	require.Equal(t, d.restore(first, newTree(t), RestoreOptions{}).MovedBytes, d.restore(same, newTree(t), RestoreOptions{}).MovedBytes, "holes stay holes")

	d.now[8<<20]++
	d.now[24<<20]++
	require.LessOrEqual(t, d.backUp(Tracking{Map: d, Base: same.Snapshot}).Blocks.Bytes, int64(4<<20+readSize), "a chunk of data, and a block of the hole")
}

func TestDoubtAboutTheBaseMeansAFullRead(t *testing.T) {
	d := &trackedDisk{fixture: newFixture(t), now: append(noise(1, 2<<20), make([]byte, 2<<20)...)}
	good := d.backUp(Tracking{}).Snapshot
	foreign, err := BackupDevice(t.Context(), d.repo, d.source.at("image"), BackupOptions{Source: repository.Source{Kind: repository.SourceFiles, Name: "other"}, Run: testRun}, Tracking{})
	require.NoError(t, err)
	lost := d.saveSidecar(sidecar.Index{Block: true, Segments: []string{""}}.Encode(), sidecar.Record{Type: sidecar.Directory},
		sidecar.Record{Path: deviceName, Type: sidecar.Regular, Size: int64(len(d.now)), Object: strings.Repeat("ab", 16)})
	directory := d.backup().Snapshot
	// The map knows of no change, so whatever is taken from a base shows.
	d.now[1<<20]++
	d.base = d.now

	for cause, base := range map[string]repository.SnapshotID{
		"not found": "0123456789abcdef0123456789abcdef", "another volume": foreign.Snapshot, "damaged or gone": lost, "not of a block device": directory,
	} {
		read := d.backUp(Tracking{Map: d, Base: base}).Blocks
		require.Equal(t, v1alpha1.BlocksAllocated, read.Method, cause)
		require.Contains(t, read.Cause, cause)
	}
	d.changedErr = errors.New("no delta")
	require.Equal(t, "no delta", d.backUp(Tracking{Map: d, Base: good}).Blocks.Cause)
	d.allocatedErr = errors.New("no service")
	require.Equal(t, v1alpha1.BlockRead{Method: v1alpha1.BlocksAll, Bytes: 4 << 20, Cause: "no service"}, *d.backUp(Tracking{Map: d, Base: good}).Blocks)
	d.hidden = true
	require.Contains(t, d.backUp(Tracking{Map: d}).Blocks.Cause, "calls unallocated")
}

func TestASampleOfTheUnchangedBlocksIsChecked(t *testing.T) {
	d := &trackedDisk{fixture: newFixture(t), now: noise(1, 256<<10)}
	_, chunks, err := readBase(t.Context(), d.repo, d.backUp(Tracking{}).Snapshot, testSource)
	require.NoError(t, err)
	check := func() error {
		device, err := fsat.OpenDevice(d.source.at("image"), false)
		require.NoError(t, err)
		defer device.Release()
		return (&deviceBackup{device: device}).checkSample(d.repo, slices.Repeat(chunks, 200))
	}
	require.NoError(t, check())
	d.source.write("image", noise(2, len(d.now)))
	require.ErrorIs(t, check(), errUnreported)
}
