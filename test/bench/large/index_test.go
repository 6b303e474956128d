package large

import (
	"encoding/binary"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

var chunks = flag.Int("chunks", 10_000_000, "how many chunks the repository has")

// The commands on files open a repository as a mover does. The chunks are tiny, since only their number matters to the index.
func BenchmarkLargeIndex(b *testing.B) {
	dir, source := filepath.Join(b.TempDir(), "repository"), b.TempDir()
	u := testenv.NewBareUser(b, nil, "").With("COFFERDAM_PASSWORD=key", "COFFERDAM_REPO="+dir)
	u.Run(0, "repo", "init")
	location, err := repository.ParseLocation(dir)
	require.NoError(b, err)
	repo, err := repository.Open(b.Context(), repository.Config{Location: location, Password: "key"})
	require.NoError(b, err)
	w, err := repo.NewWriter(b.Context())
	require.NoError(b, err)
	for i := 0; i < *chunks && err == nil; i++ {
		_, err = w.WriteBytes(b.Context(), binary.AppendUvarint(nil, uint64(i)))
	}
	require.NoError(b, err)
	require.NoError(b, w.Flush(b.Context()))
	require.NoError(b, repo.Close(b.Context()))
	for i := range 20_000 { // Half of them are stored already.
		require.NoError(b, os.WriteFile(filepath.Join(source, fmt.Sprint(i)), binary.AppendUvarint(nil, uint64(i*(*chunks/10_000))), 0o600))
	}

	fmt.Printf("\n| With %d chunks | Time | Peak memory |\n|---|--:|--:|\n", *chunks)
	for _, args := range [][]string{{"backup", "get"}, {"files", "backup", source, "--name", "b"}, {"files", "restore", "b", b.TempDir()}} {
		began, command := time.Now(), u.Start(args...)
		peak, _ := watchMiB(command.Process.Pid)
		command.Exits(0)
		fmt.Printf("| `%s %s` | %.1f s | %d MiB |\n", args[0], args[1], time.Since(began).Seconds(), peak)
	}
}
