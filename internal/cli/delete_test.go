package cli

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/filetree"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/repository/repositorytest"
)

func TestDeleteDiscardsAnUnfinishedBackupByName(t *testing.T) {
	t.Parallel()
	s, config := newShell(t), repositorytest.NewConfig(t)
	s.env["COFFERDAM_REPO"], s.env[passwordVariable] = config.Location.String(), config.Password
	s.exits(exitCompleted, "files", "backup", t.TempDir(), "--name", "kept")
	_, err := filetree.Backup(t.Context(), repositorytest.Open(t, config), t.TempDir(), filetree.BackupOptions{
		Source: repository.Source{Kind: repository.SourceFiles, Name: "other"},
		Run:    repository.Run{Kind: v1alpha1.BackupKind, UID: "1", Name: "dead"},
	})
	require.NoError(t, err)
	require.Regexp(t, `Unfinished: +dead, last saved`, s.ok("repo", "info"))

	require.Equal(t, "Discarded unfinished backup dead.\n", s.ok("backup", "delete", "dead", "--confirm"))

	info := decode[repository.Info](t, s.ok("repo", "info", "-o", "json"))
	require.Empty(t, info.UnfinishedBackups)
	require.Equal(t, 1, info.Backups)
}
