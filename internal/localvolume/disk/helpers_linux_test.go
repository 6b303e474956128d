package disk

import (
	"crypto/rand"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/localvolume/disk/disktest"
)

const mib = 1 << 20

func TestMain(m *testing.M) { os.Exit(disktest.Main(m)) }

// rig is a pool on a disk of its own.
type rig struct {
	*Pool
	t    testing.TB
	disk string
}

func newRig(t testing.TB, kind string, size int64) *rig {
	r := &rig{t: t, disk: disktest.Mount(t, kind, size)}
	r.open()
	t.Cleanup(func() { require.NoError(t, r.Close()) })
	require.Equal(t, kind != "ext4", r.Reflinks())
	return r
}

func onEveryDisk(t *testing.T, test func(*testing.T, *rig)) {
	for _, kind := range []string{"xfs", "btrfs", "ext4"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			test(t, newRig(t, kind, 1024*mib))
		})
	}
}

func (r *rig) open() {
	var err error
	r.Pool, err = Open(Options{Dir: filepath.Join(r.disk, "pool"), ReservePercent: 10})
	require.NoError(r.t, err)
}

func (r *rig) restart() {
	require.NoError(r.t, r.Close())
	r.open()
}

func (r *rig) create(name string, mode Mode, size int64, source Source) {
	r.t.Helper()
	_, err := r.CreateVolume(r.t.Context(), VolumeSpec{Name: name, Mode: mode, Size: SizeRange{Least: size}, Source: source})
	require.NoError(r.t, err)
}

func (r *rig) place(id string) Publication {
	return Publication{StagedAt: filepath.Join(r.disk, id+" staged"), Target: filepath.Join(r.disk, id+" published")}
}

// use stages and publishes a volume, and returns its path.
func (r *rig) use(id string) string {
	r.t.Helper()
	at := r.place(id)
	require.NoError(r.t, r.Stage(r.t.Context(), id, at.StagedAt, nil))
	require.NoError(r.t, r.Publish(r.t.Context(), id, at))
	return at.Target
}

func (r *rig) start(name string, mode Mode, size int64, source Source) string {
	r.t.Helper()
	r.create(name, mode, size, source)
	return r.use(name)
}

func (r *rig) stop(id string) {
	r.t.Helper()
	require.NoError(r.t, r.Unpublish(r.t.Context(), id, r.place(id).Target))
	require.NoError(r.t, r.Unstage(r.t.Context(), id, r.place(id).StagedAt))
}

// check stops a volume and has xfs_repair examine it.
func (r *rig) check(id string) {
	r.t.Helper()
	r.stop(id)
	disktest.Run(r.t, "xfs_repair", "-n", "-f", r.path(volumes, id, imageFile))
}

func (r *rig) room() int64 {
	available, err := r.Available()
	require.NoError(r.t, err)
	return available
}

// frozen reports whether a volume is frozen, and leaves it thawed.
func (r *rig) frozen(id string) bool {
	root, err := r.openRoot(id)
	require.NoError(r.t, err)
	defer release(root)
	ours, err := freezeFS(root)
	require.NoError(r.t, err)
	require.NoError(r.t, thawFS(root))
	return !ours
}

func noise(size int) []byte {
	data := make([]byte, size)
	_, _ = rand.Read(data)
	return data
}

// write does not truncate or sync, so it also suits devices, and leaves its data in the cache.
func write(t testing.TB, path string, data []byte) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(t, err)
	_, err = file.Write(data)
	require.NoError(t, err)
	require.NoError(t, file.Close())
}

func read(t testing.TB, path string) []byte {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return data
}

// fillUp writes to a file until that fails, and returns the file's size and the failure.
func fillUp(t testing.TB, path string) (size int64, err error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	require.NoError(t, err)
	defer release(file)
	for chunk := noise(mib); err == nil; {
		var n int
		n, err = file.Write(chunk)
		size += int64(n)
	}
	require.NoError(t, file.Sync(), "what was accepted must reach the disk")
	return size, err
}
