package fsat_test

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
	"cofferdam.dev/cofferdam/internal/localvolume/disk/disktest"
)

func TestMain(m *testing.M) { os.Exit(disktest.Main(m)) }

// PostgreSQL's checkpointer opens a file only to flush it, and hears of a failed write only if nobody has before.
func TestAwaitWritesLeavesAFailedWriteForItsOwnerToHearOf(t *testing.T) {
	small := disktest.Mount(t, "ext4", 16<<20)
	image, thin := filepath.Join(small, "image"), filepath.Join(small, "thin")
	disktest.Run(t, "mkfs.ext4", "-q", "-O", "^has_journal", image, "64M")
	disktest.Run(t, "mount", "--mkdir", "-o", "loop", image, thin)
	path := filepath.Join(thin, "table")
	require.NoError(t, os.WriteFile(path, bytes.Repeat([]byte("row\n"), 6<<20), 0o600))
	disktest.Run(t, "sh", "-c", "sync -f \"$0\" || true", thin) // the disk has no room for this

	dir, err := fsat.OpenRoot(thin)
	require.NoError(t, err)
	defer dir.Release()
	read, _, err := dir.OpenFile("table", false)
	require.NoError(t, err)
	read.AwaitWrites()
	read.Release()

	owner, err := os.OpenFile(path, os.O_RDWR, 0)
	require.NoError(t, err)
	defer func() { require.NoError(t, owner.Close()) }()
	require.Error(t, unix.SyncFileRange(int(owner.Fd()), 0, 0, unix.SYNC_FILE_RANGE_WAIT_BEFORE))
}
