package location_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// FuzzLocation reads its input as a repository's URL and as a credentials file. It opens nothing.
func FuzzLocation(f *testing.F) {
	for _, seed := range []string{
		"s3://bucket/a%20b/c?endpoint=http://127.0.0.1:9000&region=eu-west-1", "gs://bucket/prefix", "azblob://container/prefix?account=name",
		"[default]\naws_access_key_id = a\naws_secret_access_key = \"b\" # c\n", "export AZURE_STORAGE_ACCOUNT_ACCESS_KEY=YQ==\r\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if l, err := repository.ParseLocation(text); err == nil && !l.IsZero() && !l.IsDirectory() {
			again, err := repository.ParseLocation(l.String())
			require.NoError(t, err)
			require.Equal(t, l.String(), again.String())
		}
		for _, provider := range []v1alpha1.Provider{v1alpha1.ProviderAWS, v1alpha1.ProviderAzure, v1alpha1.ProviderGCP} {
			credentials, err := location.ParseCredentials(provider, "", text)
			if err != nil {
				require.Less(t, len(err.Error()), 300, "an error does not quote the file")
				continue
			}
			require.NotZero(t, credentials)
			if file, err := location.CredentialsFile(repository.Config{Credentials: credentials}); err == nil {
				again, err := location.ParseCredentials(provider, "", file)
				require.NoError(t, err)
				require.Equal(t, credentials, again)
			}
		}
	})
}
