package location

import (
	"cmp"
	"fmt"
	"path"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Endpoint returns the store's address as pods reach it, or "" for the provider's own.
func Endpoint(spec v1alpha1.BackupStorageLocationSpec) string {
	return cmp.Or(spec.Config.S3URL, spec.Config.Endpoint)
}

// SetPodEndpoint gives pods another address for the store. The one that they had becomes the public one, unless there is one.
func SetPodEndpoint(spec *v1alpha1.BackupStorageLocationSpec, endpoint string) {
	if spec.Config.PublicURL = cmp.Or(spec.Config.PublicURL, Endpoint(*spec)); spec.Config.PublicURL == endpoint {
		spec.Config.PublicURL = ""
	}
	setEndpoint(spec, endpoint)
}

// setEndpoint uses the field that Velero does, and leaves no other to contradict it.
func setEndpoint(spec *v1alpha1.BackupStorageLocationSpec, endpoint string) {
	if spec.Provider == v1alpha1.ProviderAWS {
		spec.Config.S3URL, spec.Config.Endpoint = endpoint, ""
	} else {
		spec.Config.S3URL, spec.Config.Endpoint = "", endpoint
	}
}

// Place is the same for two specs that lead to one repository in one way, whatever their other settings.
func Place(spec v1alpha1.BackupStorageLocationSpec) string {
	return fmt.Sprintf("%s at %s", pathOf(spec.ObjectStorage), strings.Join(strings.Fields(string(spec.Provider)+" "+spec.Config.StorageAccount+" "+Endpoint(spec)), " "))
}

func pathOf(store v1alpha1.ObjectStorage) string {
	return path.Join(strings.TrimSpace(store.Bucket), strings.TrimSpace(store.Prefix))
}

// SameBucket reports whether two specs have one provider, bucket and prefix, on whichever server.
func SameBucket(a, b v1alpha1.BackupStorageLocationSpec) bool {
	return a.Provider == b.Provider && pathOf(a.ObjectStorage) == pathOf(b.ObjectStorage)
}

// KeepServer gives a spec that is on old's server what old knows of that server.
func KeepServer(given *v1alpha1.BackupStorageLocationSpec, old v1alpha1.BackupStorageLocationSpec) {
	given.Config.S3URL, given.Config.Endpoint, given.Config.PublicURL = old.Config.S3URL, old.Config.Endpoint, old.Config.PublicURL
	given.Config.Region, given.Config.Profile = cmp.Or(given.Config.Region, old.Config.Region), old.Config.Profile
	given.Config.Addressing = cmp.Or(given.Config.Addressing, old.Config.Addressing)
	given.Config.ActiveDirectoryAuthorityURI = cmp.Or(given.Config.ActiveDirectoryAuthorityURI, old.Config.ActiveDirectoryAuthorityURI)
	if given.ObjectStorage.Bucket == old.ObjectStorage.Bucket && given.Config.ServerSideEncryption+given.Config.KMSKeyID == "" {
		given.Config.ServerSideEncryption, given.Config.KMSKeyID = old.Config.ServerSideEncryption, old.Config.KMSKeyID
	}
	given.ObjectStorage.CACert, given.ObjectStorage.CACertRef = old.ObjectStorage.CACert, old.ObjectStorage.CACertRef
}
