package store

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/badinput"
)

func TestParseLocation(t *testing.T) {
	t.Setenv("HOME", "/home/me")
	for text, want := range map[string]string{
		"/var/backups/":          "/var/backups",
		"\ufeff /var/a b\r\n":    "/var/a b",
		"~/backups":              "/home/me/backups",
		"file:///var/backups":    "/var/backups",
		"S3://backups":           "s3://backups",
		"s3://backups//a b/c%26": "s3://backups/a%20b/c%26",
		"gs://backups/prod/":     "gs://backups/prod",

		"s3://backups/p?Region=eu-1&endpoint=https://minio:9000/": "s3://backups/p?endpoint=https://minio:9000&region=eu-1",
		"azblob://backups?endpoint=http://azurite/me&account=me":  "azblob://backups?account=me&endpoint=http://azurite/me",
	} {
		l, err := ParseLocation(text)
		require.NoError(t, err, text)
		require.Equal(t, want, l.String())
		var again Location
		require.NoError(t, again.UnmarshalText([]byte(want)))
		require.Equal(t, l, again)
	}
}

func TestParseBadLocation(t *testing.T) {
	for text, want := range map[string]string{
		" ":                                       "is empty",
		"s3:backups":                              `lacks "//"`,
		"s3:/backups":                             `lacks "//"`,
		"ftp://host/x":                            "unknown kind",
		"file://relative":                         "absolute path",
		"s3://":                                   "not a bucket's name",
		"s3://minio:9000/backups":                 "?endpoint=URL",
		"s3://id:hunter2@backups":                 "credentials in the environment",
		"s3://backups/../x":                       `cannot hold ".."`,
		"s3://backups/x&region=r":                 `options start with "?"`,
		"s3://backups?secret=hunter2":             `unknown option "secret"`,
		"s3://backups?region=a&Region=b":          "given twice",
		"s3://backups?region=":                    "empty or invalid",
		"s3://backups?addressing=dns":             "takes path or virtual",
		"s3://backups?sse=AES256&kms-key-id=k":    "needs the server-side encryption aws:kms",
		"azblob://backups?authority=http://login": "https://",
		"gs://backups?region=r":                   "unknown option",
		"s3://backups?endpoint=minio":             "https://",
		"/tmp/a\x1b[2J":                           "control character",

		"s3://backups?endpoint=https://id:hunter2@minio": "cannot hold credentials",
		"s3://backups?endpoint=https://minio/backups":    "has no path",
	} {
		_, err := ParseLocation(text)
		require.ErrorContains(t, err, want, text)
		require.NotContains(t, err.Error(), "hunter2")
		require.True(t, badinput.Is(err))
	}
}

// isolate hides the machine's own credentials, and keeps the SDKs from looking for an instance's.
func isolate(t *testing.T) string {
	for _, variable := range os.Environ() {
		name, _, _ := strings.Cut(variable, "=")
		if prefix, _, _ := strings.Cut(name, "_"); prefix == "AWS" || prefix == "AZURE" || prefix == "GOOGLE" || prefix == "STORAGE" {
			t.Setenv(name, "")
		}
	}
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	dir := t.TempDir()
	t.Setenv("AWS_CONFIG_FILE", filepath.Join(dir, "config"))
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", filepath.Join(dir, "credentials"))
	return dir
}

func portable(t *testing.T, text string) (string, Credentials, error) {
	t.Helper()
	l, err := ParseLocation(text)
	require.NoError(t, err)
	l, access, err := Portable(t.Context(), l, Access{})
	return l.String(), access.Credentials, err
}

func requirePortable(t *testing.T, text, wantLocation string, want Credentials) {
	t.Helper()
	location, credentials, err := portable(t, text)
	require.NoError(t, err)
	require.Equal(t, wantLocation, location)
	require.Equal(t, want, credentials)
}

func TestS3Environment(t *testing.T) {
	dir := isolate(t)
	_, _, err := portable(t, "s3://backups")
	require.ErrorIs(t, err, ErrRefused)
	require.ErrorContains(t, err, "AWS_ACCESS_KEY_ID")

	require.NoError(t, os.WriteFile(filepath.Join(dir, "config"), []byte("[profile prod]\nregion = eu-1\nendpoint_url = https://minio.test\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "credentials"), []byte("[default]\r\naws_access_key_id = a\r\naws_secret_access_key = b\r\n"+
		"[prod]\r\naws_access_key_id = c\r\naws_secret_access_key = d\r\n"), 0o600))
	prod := Credentials{S3: S3Credentials{"c", "d", ""}}
	requirePortable(t, "s3://backups", "s3://backups", Credentials{S3: S3Credentials{"a", "b", ""}})
	requirePortable(t, "s3://backups?profile=prod", "s3://backups?endpoint=https://minio.test&region=eu-1", prod)
	_, _, err = portable(t, "s3://backups?profile=typo")
	require.ErrorContains(t, err, "typo")
	t.Setenv("AWS_PROFILE", "prod")
	requirePortable(t, "s3://backups?region=us-2", "s3://backups?endpoint=https://minio.test&region=us-2", prod)

	t.Setenv("AWS_ACCESS_KEY_ID", "e\n")
	_, _, err = portable(t, "s3://backups")
	require.ErrorContains(t, err, "half of the access key")
	t.Setenv("AWS_SECRET_ACCESS_KEY", "f")
	t.Setenv("AWS_ENDPOINT_URL", "http://other.test")
	requirePortable(t, "s3://backups", "s3://backups?endpoint=http://other.test", Credentials{S3: S3Credentials{"e", "f", ""}})
}

func TestGCSEnvironment(t *testing.T) {
	const account = `{"type":"service_account","client_email":"me@example.test","private_key":"unused"}`
	path := filepath.Join(isolate(t), "key.json")
	t.Setenv("GOOGLE_APPLICATION_CREDENTIALS", path)
	_, _, err := portable(t, "gs://backups")
	require.ErrorIs(t, err, ErrRefused)
	require.NoError(t, os.WriteFile(path, []byte(account), 0o600))
	requirePortable(t, "gs://backups", "gs://backups", Credentials{GCS: GCSCredentials{JSON: account}})
	t.Setenv("STORAGE_EMULATOR_HOST", "emulator.test:4443")
	requirePortable(t, "gs://backups", "gs://backups?endpoint=http://emulator.test:4443", Credentials{})
}

func TestAzureEnvironment(t *testing.T) {
	isolate(t)
	t.Setenv("AZURE_STORAGE_SAS_TOKEN", "sig=1")
	_, _, err := portable(t, "azblob://backups")
	require.ErrorContains(t, err, "?account=NAME")
	t.Setenv("AZURE_STORAGE_CONNECTION_STRING", "DefaultEndpointsProtocol=https;AccountName=me;AccountKey=a2V5==;EndpointSuffix=example.test")
	requirePortable(t, "azblob://backups", "azblob://backups?account=me&endpoint=https://me.blob.example.test",
		Credentials{Azure: AzureCredentials{AccountKey: "a2V5==", SASToken: "sig=1"}})
	requirePortable(t, "azblob://backups?account=you", "azblob://backups?account=you&endpoint=https://you.blob.core.windows.net",
		Credentials{Azure: AzureCredentials{SASToken: "sig=1"}})
}
