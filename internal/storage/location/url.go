package location

import (
	"cmp"
	"net/url"
	"strconv"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

var schemes = map[v1alpha1.Provider]string{v1alpha1.ProviderAWS: "s3", v1alpha1.ProviderGCP: "gs", v1alpha1.ProviderAzure: "azblob"}

// URL returns where a location's repository is, as pods reach it.
func URL(spec v1alpha1.BackupStorageLocationSpec) (repository.Location, error) {
	scheme, bucket, config := schemes[spec.Provider], strings.TrimSpace(spec.ObjectStorage.Bucket), spec.Config
	switch {
	case scheme == "":
		return repository.Location{}, badinput.Errorf("unknown provider %q: use aws (for any S3 store), gcp or azure", spec.Provider)
	case strings.ContainsAny(bucket, "/?:@"):
		return repository.Location{}, badinput.Errorf("the bucket must be a bare name: a path goes in prefix, and a server in s3Url or endpoint")
	case config.S3URL != "" && config.Endpoint != "" && config.S3URL != config.Endpoint:
		return repository.Location{}, badinput.Errorf("s3Url and endpoint differ: give one")
	}
	if spec.Credential != nil {
		config.Profile = "" // It names a section of the Secret, not of a file on this machine.
	}
	options := url.Values{}
	for key, value := range map[string]string{
		"endpoint": Endpoint(spec), "region": config.Region, "profile": config.Profile, "account": config.StorageAccount,
		"addressing": config.Addressing, "sse": config.ServerSideEncryption, "kms-key-id": config.KMSKeyID, "authority": config.ActiveDirectoryAuthorityURI,
	} {
		if value != "" {
			options.Set(key, value)
		}
	}
	prefix := url.QueryEscape(strings.TrimSpace(spec.ObjectStorage.Prefix))
	return repository.ParseLocation(scheme + "://" + bucket + "/" + strings.ReplaceAll(prefix, "+", "%20") + "?" + options.Encode())
}

// Addressing translates Velero's s3ForcePathStyle. True needs no setting, as path style is tried first.
func Addressing(forcePathStyle string) (string, error) {
	forced, err := strconv.ParseBool(cmp.Or(forcePathStyle, "true"))
	switch {
	case err != nil:
		return "", badinput.Errorf("s3ForcePathStyle is true or false, not %q", forcePathStyle)
	case forced:
		return "", nil
	}
	return store.VirtualHosts, nil
}

// FromURL returns a spec with the provider, bucket, prefix and config of a repository's location.
// It leaves out a profile, which means something only on this machine.
func FromURL(l repository.Location) (v1alpha1.BackupStorageLocationSpec, error) {
	var spec v1alpha1.BackupStorageLocationSpec
	if l.IsZero() || l.IsDirectory() {
		return spec, badinput.Errorf("the operator needs a bucket, as pods cannot reach a directory: use s3://, gs:// or azblob://")
	}
	u, err := url.Parse(l.String())
	if err != nil {
		return spec, err
	}
	if u.Query().Has("as-of") {
		return spec, badinput.Errorf("a location cannot have as-of: give that URL to a command with %s", option.Repo)
	}
	for provider, scheme := range schemes {
		if scheme == u.Scheme {
			spec.Provider = provider
		}
	}
	spec.ObjectStorage = v1alpha1.ObjectStorage{Bucket: u.Host, Prefix: strings.Trim(u.Path, "/")}
	options := u.Query()
	spec.Config = v1alpha1.StoreConfig{
		Region: options.Get("region"), Addressing: options.Get("addressing"), ServerSideEncryption: options.Get("sse"), KMSKeyID: options.Get("kms-key-id"),
		StorageAccount: options.Get("account"), ActiveDirectoryAuthorityURI: options.Get("authority"),
	}
	setEndpoint(&spec, l.Endpoint())
	return spec, nil
}
