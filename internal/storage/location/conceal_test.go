package location

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func TestAConcealedMessageKeepsAllButTheAddress(t *testing.T) {
	conceal := Concealer(v1alpha1.BackupStorageLocationSpec{
		Provider: v1alpha1.ProviderAWS, ObjectStorage: v1alpha1.ObjectStorage{Bucket: "backups"}, Config: v1alpha1.StoreConfig{S3URL: "https://store.example:9000"},
	})
	for message, want := range map[string]string{
		`Put "https://store.example:9000/backups/p1": dial tcp 192.0.2.1:9000: refused`: `Put "(the store)": (the store) refused`,
		"open s3://backups/prod?endpoint=x: store.example is away":                      "open (the store) (the store) is away",
		"the hook of two backups called https://shop.example/flush":                     "the hook of two backups called https://shop.example/flush",
	} {
		require.Equal(t, want, conceal(message))
	}
}
