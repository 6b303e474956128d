package archive_test

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

var secrets = kube.Resource{Plural: "secrets", Kind: "Secret", Namespaced: true, Versions: []string{"v1"}}

func secret(namespace, name, resourceVersion, value string) string {
	return fmt.Sprintf("{\n\"metadata\":{\"name\":%q,\"namespace\":%q,\"resourceVersion\":%q},\n\"data\":{\"key\":%q}}", name, namespace, resourceVersion, value)
}

func store(t *testing.T, repo *repository.Repository, name string, objects ...string) *archive.Backup {
	t.Helper()
	writer, err := archive.NewWriter(t.Context(), repo)
	require.NoError(t, err)
	defer writer.Close(t.Context())
	streams := writer.Streams(t.Context(), secrets, "v1")
	for _, object := range objects {
		require.NoError(t, streams.Add(kube.ParseObject(object)))
	}
	require.NoError(t, streams.Finish())
	return record(t, repo, writer, name, &v1alpha1.Report{})
}

func open(t *testing.T, repo *repository.Repository, name string) *archive.Backup {
	t.Helper()
	stored, err := archive.OpenBackup(t.Context(), repo, name)
	require.NoError(t, err)
	return stored
}

func changes(t *testing.T, from, to *archive.Backup) (names []string, diffs string) {
	t.Helper()
	require.NoError(t, archive.Diff(t.Context(), from, to, func(change archive.Change) error {
		names, diffs = append(names, fmt.Sprint(change.Type, " ", change.ObjectRef)), diffs+change.Diff
		return nil
	}))
	return names, diffs
}

func TestUnsortedListsLoseNothing(t *testing.T) {
	repo := repositorytest.New(t)
	stored := store(t, repo, "nightly", secret("b", "1", "1", ""), secret("a", "2", "1", ""), secret("b", "3", "1", ""))
	var listed []string
	require.NoError(t, stored.Read(t.Context(), secrets, "v1", func(namespace string) bool { return namespace == "b" }, func(obj kube.Object) error {
		listed = append(listed, obj.Get("apiVersion").Str+" "+obj.Get("kind").Str+" "+obj.Name)
		return nil
	}))
	require.ElementsMatch(t, []string{"v1 Secret 1", "v1 Secret 3"}, listed)

	_, err := archive.OpenBackup(t.Context(), repo, "nightlx")
	require.True(t, badinput.Is(err))
	require.ErrorContains(t, err, `"nightly"`)
}

func TestDiffShowsChangesAndNoSecrets(t *testing.T) {
	repo := repositorytest.New(t)
	names, diffs := changes(t,
		store(t, repo, "old", secret("a", "changed", "1", "b2xk"), secret("a", "gone", "1", ""), secret("a", "touched", "1", ""), secret("b", "same", "1", "")),
		store(t, repo, "new", secret("a", "changed", "2", "bmV3"), secret("a", "touched", "2", ""), secret("b", "same", "1", ""), secret("c", "fresh", "1", "")))
	require.Equal(t, []string{"Changed secrets/a/changed", "Removed secrets/a/gone", "Added secrets/c/fresh"}, names)
	require.Contains(t, diffs, "+  key: (hidden, after)")
	require.NotRegexp(t, "b2xk|bmV3", diffs)
}

func TestMisencodedTextCanBeComparedAndDownloaded(t *testing.T) {
	repo := repositorytest.New(t)
	noted := func(text string) string {
		return `{"metadata":{"name":"s","namespace":"a","annotations":{"note":"` + text + `"}}}`
	}
	odd := store(t, repo, "odd", noted("it\u00e2\u0080\u0099s\u0085"))
	_, diffs := changes(t, store(t, repo, "plain", noted("it's")), odd)
	var out bytes.Buffer
	require.NoError(t, odd.Download(t.Context(), &out))
	for _, text := range []string{diffs, out.String()} {
		require.Contains(t, text, `note: "itâ\x80\x99s\N"`)
	}
}

func TestDiffNoticesVolumeData(t *testing.T) {
	repo, dir := repositorytest.New(t), t.TempDir()
	capture := func(name string) *archive.Backup {
		b := &v1alpha1.Backup{}
		b.Name = name
		_, err := backup.Files(t.Context(), run.Env{Repo: repo}, b, dir)
		require.NoError(t, err)
		return open(t, repo, name)
	}
	first := capture("first")
	names, _ := changes(t, first, capture("unchanged"))
	require.Empty(t, names)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "file"), []byte("new"), 0o600))
	names, _ = changes(t, first, capture("changed"))
	require.Equal(t, []string{"Changed " + archive.VolumeData}, names)
}

func TestDownloadHasOneExtractableFileForEachObject(t *testing.T) {
	long := strings.Repeat("n", 252)
	stored := store(t, repositorytest.New(t), "b",
		secret("a", "plain", "1", "dg=="), secret("a", long+"1", "1", ""), secret("a", long+"2", "1", ""), secret("a", "../up", "1", ""))
	var out bytes.Buffer
	require.NoError(t, stored.Download(t.Context(), &out))

	files := map[string]string{}
	for reader := tar.NewReader(&out); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		require.NoError(t, err)
		require.Equal(t, "a/secrets", path.Dir(header.Name))
		require.LessOrEqual(t, len(path.Base(header.Name)), 255)
		text, err := io.ReadAll(reader)
		require.NoError(t, err)
		files[header.Name] = string(text)
	}
	require.Len(t, files, 4)
	require.Equal(t, "apiVersion: v1\ndata:\n  key: dg==\nkind: Secret\nmetadata:\n  name: plain\n  namespace: a\n", files["a/secrets/plain.yaml"])
}
