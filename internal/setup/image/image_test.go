package image_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/x509"
	"debug/elf"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/validate"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/setup/image"
)

func writeFile(t *testing.T, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	require.NoError(t, os.WriteFile(path, data, 0o600))
	return path
}

// executable writes the smallest ELF file that has the given headers.
func executable(t *testing.T, machine elf.Machine, system elf.OSABI, loader string) string {
	t.Helper()
	const headerSize, segmentSize = 64, 56
	header := elf.Header64{
		Ident: [16]byte{0x7f, 'E', 'L', 'F', byte(elf.ELFCLASS64), byte(elf.ELFDATA2LSB), 1, byte(system)},
		Type:  uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Entry: 1,
		Ehsize: headerSize, Phoff: headerSize, Phentsize: segmentSize, Phnum: 1,
	}
	segment := elf.Prog64{Off: headerSize + segmentSize, Filesz: uint64(len(loader))}
	if loader != "" {
		segment.Type = uint32(elf.PT_INTERP)
	}
	var file bytes.Buffer
	require.NoError(t, binary.Write(&file, binary.LittleEndian, header))
	require.NoError(t, binary.Write(&file, binary.LittleEndian, segment))
	file.WriteString(loader)
	return writeFile(t, file.Bytes())
}

func small(t *testing.T) string { return executable(t, elf.EM_AARCH64, elf.ELFOSABI_NONE, "") }

func archiveOf(t *testing.T, options image.Options) (archive []byte, digest string) {
	t.Helper()
	var buffer bytes.Buffer
	digest, err := image.WriteArchive(t.Context(), options, &buffer)
	require.NoError(t, err)
	return buffer.Bytes(), digest
}

// loadAsDocker reads an archive through its manifest.json.
func loadAsDocker(t *testing.T, archive []byte) (v1.Image, *v1.ConfigFile) {
	t.Helper()
	loaded, err := tarball.Image(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(archive)), nil }, nil)
	require.NoError(t, err)
	config, err := loaded.ConfigFile()
	require.NoError(t, err)
	return loaded, config
}

func untar(t *testing.T, r io.Reader) map[string][]byte {
	t.Helper()
	files := map[string][]byte{}
	for archive := tar.NewReader(r); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		require.NoError(t, err)
		files[header.Name], err = io.ReadAll(archive)
		require.NoError(t, err)
	}
}

func TestArchiveHoldsTheRunningBinary(t *testing.T) {
	archive, _ := archiveOf(t, image.Options{Reference: "cofferdam:v1", Version: "v1.2.3"})
	loaded, config := loadAsDocker(t, archive)
	require.Equal(t, "linux/"+runtime.GOARCH, config.Platform().String())
	require.Equal(t, []string{image.Entrypoint}, config.Config.Entrypoint)
	require.Equal(t, "v1.2.3", config.Config.Labels["org.opencontainers.image.version"])

	files := untar(t, mutate.Extract(loaded))
	path, err := os.Executable()
	require.NoError(t, err)
	self, err := os.ReadFile(path)
	require.NoError(t, err)
	require.True(t, bytes.Equal(self, files[image.Entrypoint[1:]]))
	require.Contains(t, string(files["etc/passwd"]), ":x:"+config.Config.User+":")
	require.True(t, x509.NewCertPool().AppendCertsFromPEM(files["etc/ssl/certs/ca-certificates.crt"]))
}

func TestArchitectureIsTheBinarys(t *testing.T) {
	archive, _ := archiveOf(t, image.Options{Binaries: []string{small(t)}, Reference: "cofferdam:v1"})
	_, config := loadAsDocker(t, archive)
	require.Equal(t, "arm64", config.Architecture)
}

func TestArchiveDependsOnlyOnContents(t *testing.T) {
	first, _ := archiveOf(t, image.Options{Binaries: []string{small(t)}, Reference: "cofferdam:v1"})
	older := small(t)
	require.NoError(t, os.Chtimes(older, time.Time{}, time.Now().Add(-time.Hour)))
	require.NoError(t, os.Chmod(older, 0o500))
	second, _ := archiveOf(t, image.Options{Binaries: []string{older}, Reference: "cofferdam:v1"})
	require.True(t, bytes.Equal(first, second))
}

func TestNamesAreSpelledAsTheKubeletAsks(t *testing.T) {
	const padded = " team/cofferdam:V1\n"
	for given, want := range map[string]string{
		"cofferdam":                       "docker.io/library/cofferdam:latest",
		padded:                            "docker.io/team/cofferdam:V1",
		"docker.io/cofferdam:v1":          "docker.io/library/cofferdam:v1",
		"localhost/cofferdam:v1":          "localhost/cofferdam:v1",
		"registry.test:5000/a/b__c:1.0-x": "registry.test:5000/a/b__c:1.0-x",
	} {
		archive, digest := archiveOf(t, image.Options{Binaries: []string{small(t)}, Reference: given})
		var index v1.IndexManifest
		require.NoError(t, json.Unmarshal(untar(t, bytes.NewReader(archive))["index.json"], &index))
		require.Equal(t, want, index.Manifests[0].Annotations["io.containerd.image.name"])
		require.Equal(t, digest, index.Manifests[0].Digest.String())
	}
}

func TestBadInputWritesNothing(t *testing.T) {
	const tag = "cofferdam:v1"
	for title, c := range map[string]struct{ binary, reference, want string }{
		"no name":        {small(t), "", "image name"},
		"capitals":       {small(t), "Cofferdam:v1", "image name"},
		"digest":         {small(t), "cofferdam@sha256:" + strings.Repeat("0", 64), "image name"},
		"URL":            {small(t), "https://registry.test/cofferdam:v1", "image name"},
		"trailing slash": {small(t), "registry.test/cofferdam/:v1", "image name"},
		"missing file":   {filepath.Join(t.TempDir(), "none"), tag, "no such file"},
		"directory":      {t.TempDir(), tag, "not a file"},
		"empty file":     {writeFile(t, nil), tag, "--binary"},
		"macOS":          {writeFile(t, append([]byte{0xcf, 0xfa, 0xed, 0xfe}, make([]byte, 99)...)), tag, "not a Linux executable"},
		"FreeBSD":        {executable(t, elf.EM_X86_64, elf.ELFOSABI_FREEBSD, ""), tag, "not a Linux executable"},
		"odd machine":    {executable(t, elf.EM_SPARCV9, elf.ELFOSABI_NONE, ""), tag, "EM_SPARCV9"},
		"missing loader": {executable(t, elf.EM_X86_64, elf.ELFOSABI_NONE, "/no/ld.so\x00"), tag, `"/no/ld.so" is not on this machine`},
	} {
		t.Run(title, func(t *testing.T) {
			var out bytes.Buffer
			_, err := image.WriteArchive(t.Context(), image.Options{Binaries: []string{c.binary}, Reference: c.reference}, &out)
			require.ErrorContains(t, err, c.want)
			require.True(t, badinput.Is(err))
			require.Zero(t, out.Len())
		})
	}
}

func TestEachArchitectureHasOneBinary(t *testing.T) {
	_, err := image.WriteArchive(t.Context(), image.Options{Binaries: []string{small(t), small(t)}, Reference: "cofferdam:v1"}, io.Discard)
	require.ErrorContains(t, err, "both built for arm64")
	require.True(t, badinput.Is(err))
}

func TestLinuxBuildsAreFoundBesideTheCommand(t *testing.T) {
	dir := t.TempDir()
	self, amd64, arm64 := filepath.Join(dir, "cofferdam"), filepath.Join(dir, "linux-amd64/cofferdam"), filepath.Join(dir, "linux-arm64/cofferdam")
	place := func(path string, machine elf.Machine) {
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.Rename(executable(t, machine, elf.ELFOSABI_NONE, ""), path))
	}
	_, err := image.BinariesBeside(self, "darwin", "arm64")
	require.ErrorContains(t, err, "--binary")

	place(amd64, elf.EM_X86_64)
	place(arm64, elf.EM_AARCH64)
	for system, want := range map[string][]string{"darwin": {amd64, arm64}, "windows": {amd64, arm64}, "linux": {self, arm64}} {
		found, err := image.BinariesBeside(self, system, "amd64")
		require.NoError(t, err)
		require.Equal(t, want, found)
	}

	place(arm64, elf.EM_X86_64)
	_, err = image.BinariesBeside(self, "darwin", "arm64")
	require.ErrorContains(t, err, "built for amd64, not arm64")
}

func TestCancelling(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := image.WriteArchive(ctx, image.Options{Binaries: []string{small(t)}, Reference: "cofferdam:v1"}, io.Discard)
	require.ErrorIs(t, err, context.Canceled)
}

func TestPushUsesDockersCredentials(t *testing.T) {
	login := &authn.Basic{Username: "ada", Password: "test-password"}
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != login.Username || password != login.Password {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	defer server.Close()
	host, dockerConfig := server.Listener.Addr().String(), t.TempDir()
	t.Setenv("DOCKER_CONFIG", dockerConfig)
	saveLogin := func(password string) {
		config := fmt.Sprintf(`{"auths": {%q: {"username": %q, "password": %q}}}`, host, login.Username, password)
		require.NoError(t, os.WriteFile(filepath.Join(dockerConfig, "config.json"), []byte(config), 0o600))
	}
	options := image.Options{Binaries: []string{small(t)}, Reference: host + "/tools/cofferdam:v1"}

	saveLogin("wrong")
	_, err := image.Push(t.Context(), options)
	require.ErrorContains(t, err, "docker login "+host)

	saveLogin(login.Password)
	digest, err := image.Push(t.Context(), options)
	require.NoError(t, err)
	tag, err := name.NewTag(options.Reference)
	require.NoError(t, err)
	pulled, err := remote.Image(tag, remote.WithAuth(login))
	require.NoError(t, err)
	require.NoError(t, validate.Image(pulled))
	pulledDigest, err := pulled.Digest()
	require.NoError(t, err)
	require.Equal(t, digest, pulledDigest.String())
	_, archived := archiveOf(t, options)
	require.Equal(t, digest, archived)

	options.Binaries = append(options.Binaries, executable(t, elf.EM_X86_64, elf.ELFOSABI_NONE, ""))
	digest, err = image.Push(t.Context(), options)
	require.NoError(t, err)
	index, err := remote.Index(tag, remote.WithAuth(login))
	require.NoError(t, err)
	require.NoError(t, validate.Index(index))
	for architecture, path := range map[string]string{"arm64": options.Binaries[0], "amd64": options.Binaries[1]} {
		pulled, err := remote.Image(tag, remote.WithAuth(login), remote.WithPlatform(v1.Platform{OS: "linux", Architecture: architecture}))
		require.NoError(t, err)
		want, err := os.ReadFile(path)
		require.NoError(t, err)
		require.Equal(t, want, untar(t, mutate.Extract(pulled))[image.Entrypoint[1:]])
	}
	slices.Reverse(options.Binaries)
	_, archived = archiveOf(t, options)
	require.Equal(t, digest, archived)
}
