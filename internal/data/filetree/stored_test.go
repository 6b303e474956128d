//go:build linux

package filetree

import (
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kopia/kopia/repo"
	"github.com/kopia/kopia/repo/blob/filesystem"
	"github.com/kopia/kopia/repo/manifest"
	"github.com/kopia/kopia/snapshot"
	kopiarestore "github.com/kopia/kopia/snapshot/restore"
	"github.com/kopia/kopia/snapshot/snapshotfs"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

func TestStockKopiaRestoresASnapshot(t *testing.T) {
	f := newFixture(t)
	s := f.source
	s.write("d/big", noise(1, 9<<20))
	s.text("d/empty", "")
	s.text("odd\xff", "one")
	s.text("odd\xfe", "two")
	s.text(strings.Repeat("\xff", 255), "long")
	s.writeAt("sparse", 20<<20, []byte("end"))
	s.must(os.Link(s.at("d/big"), s.at("link")))
	s.must(os.Symlink("d/big", s.at("symlink")))
	s.must(unix.Mkfifo(s.at("fifo"), 0o600))
	s.must(unix.Chmod(s.at("d/big"), 0o4750))
	result := f.backup()
	target := f.restoreWithKopia(result)

	for _, path := range []string{"d/big", "d/empty", "link", "symlink", "sparse", "odd\xff", "odd\xfe", strings.Repeat("\xff", 255)} {
		copied := "data/" + sidecar.StoredName(path)
		require.True(t, s.read(path) == target.read(copied), "content of %q", path)
		require.Equal(t, s.stat(path).Mode, target.stat(copied).Mode, "%q", path)
	}
	require.Equal(t, s.stat("d/big").Mtim, target.stat("data/d/big").Mtim)
	require.True(t, strings.HasPrefix(target.read("sidecar/index"), "cofferdam-sidecar 1\n"))
}

func (f *fixture) restoreWithKopia(result Result) tree {
	t, ctx, target := f.T, f.Context(), newTree(f.T)
	storage, err := filesystem.New(ctx, &filesystem.Options{Path: f.config.Location.String()}, false)
	require.NoError(t, err)
	config := filepath.Join(t.TempDir(), "kopia.config")
	require.NoError(t, repo.Connect(ctx, config, storage, repositorytest.Password, nil))
	stock, err := repo.Open(ctx, config, repositorytest.Password, nil)
	require.NoError(t, err)
	defer func() { require.NoError(t, stock.Close(ctx)) }()
	stored, err := snapshot.LoadSnapshot(ctx, stock, manifest.ID(result.Snapshot))
	require.NoError(t, err)
	root, err := snapshotfs.SnapshotRoot(stock, stored)
	require.NoError(t, err)
	output := &kopiarestore.FilesystemOutput{TargetPath: target.root, OverwriteDirectories: true, SkipOwners: !isRoot()}
	require.NoError(t, output.Init(ctx))
	_, err = kopiarestore.Entry(ctx, stock, output, root, kopiarestore.Options{RestoreDirEntryAtDepth: math.MaxInt32})
	require.NoError(t, err)
	return target
}

// saveSidecar stores a snapshot that no backup would write.
func (f *fixture) saveSidecar(index []byte, records ...sidecar.Record) repository.SnapshotID {
	f.Helper()
	var encoder sidecar.Encoder
	for i := range records {
		encoder.Add(&records[i])
	}
	segment, _ := encoder.Rest()
	return f.saveSegment(index, segment.Data)
}

func (f *fixture) saveSegment(index, segment []byte) repository.SnapshotID {
	f.Helper()
	writer, err := f.repo.NewWriter(f.Context())
	require.NoError(f, err)
	builder := treeBuilder{writer: writer}
	var files []repository.Entry
	for name, data := range map[string][]byte{sidecar.IndexName: index, sidecar.SegmentName(0): segment} {
		file, err := builder.storeSidecarFile(f.Context(), name, data)
		require.NoError(f, err)
		files = append(files, file)
	}
	dir, err := builder.plainDirectory(f.Context(), sidecarName, files)
	require.NoError(f, err)
	root, err := builder.plainDirectory(f.Context(), "", []repository.Entry{dir})
	require.NoError(f, err)
	id, err := writer.Save(f.Context(), repository.Snapshot{Source: testSource, Run: testRun, Root: root})
	require.NoError(f, err)
	return id
}

func TestANewerFormatIsRefusedByName(t *testing.T) {
	f, target := newFixture(t), newTree(t)
	id := f.saveSidecar([]byte("cofferdam-sidecar 7\n"))

	_, err := Restore(t.Context(), f.repo, id, target.at("new"), RestoreOptions{})
	require.ErrorIs(t, err, repository.ErrNewerFormat)
	require.ErrorContains(t, err, "version 7")
	require.NoDirExists(t, target.at("new"))

	result, err := f.tryBackup(BackupOptions{})
	require.NoError(t, err, "an unusable parent does not prevent a backup")
	require.Equal(t, []int{0, 1}, []int{result.Lost, result.Warnings})
}

func TestStoredNamesCannotLeadOutOfTheTarget(t *testing.T) {
	f, outside := newFixture(t), newTree(t)
	outside.text("file", "outside")
	outside.must(os.Mkdir(outside.at("dir"), 0o755))
	before := outside.state()
	root := sidecar.Record{Type: sidecar.Directory, Mode: 0o755}
	link := sidecar.Record{Path: "a", Type: sidecar.Symlink, Target: outside.root}
	for _, bad := range []sidecar.Record{
		{Path: "a/made", Type: sidecar.FIFO},
		{Path: "a/dir", Type: sidecar.Directory},
		{Path: "b/../../made", Type: sidecar.FIFO},
		{Path: outside.at("made"), Type: sidecar.FIFO},
	} {
		id := f.saveSidecar(sidecar.Index{Segments: []string{""}}.Encode(), root, link, bad)
		_, err := Restore(t.Context(), f.repo, id, t.TempDir(), RestoreOptions{Overwrite: true})
		require.ErrorIs(t, err, sidecar.ErrMalformed, bad.Path)
	}
	require.Equal(t, before, outside.state())
}

func TestContentThatIsGoneIsNotTakenFromAParent(t *testing.T) {
	f := newFixture(t)
	f.source.text("file", "content")
	stat := f.source.stat("file")
	id := f.saveSidecar(sidecar.Index{Segments: []string{""}}.Encode(), sidecar.Record{Type: sidecar.Directory}, sidecar.Record{
		Path: "file", Type: sidecar.Regular, Size: stat.Size, Object: strings.Repeat("ab", 16),
		ModTime: sidecar.Time(stat.Mtim), ChangeTime: sidecar.Time(stat.Ctim), Inode: stat.Ino,
	})
	restored, err := Restore(t.Context(), f.repo, id, t.TempDir(), RestoreOptions{})
	require.ErrorIs(t, err, repository.ErrCorrupt)
	require.Equal(t, 1, restored.Lost)

	f.roundTrip()
}
