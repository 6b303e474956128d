package convert

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
	"cofferdam.dev/cofferdam/internal/velero"
)

// ownSuffix is added to Velero's prefix or bucket to name ours. The repository cannot lie inside
// Velero's location, which Velero marks Unavailable if it finds an unknown folder there.
const ownSuffix = "-cofferdam"

const insideVeleroMessage = "lies in a location of Velero's, which Velero then takes for unavailable: give it a prefix or bucket of its own"

type locationSpec struct {
	Provider      string                 `json:"provider"`
	ObjectStorage v1alpha1.ObjectStorage `json:"objectStorage"`
	Config        struct {
		Region            string `json:"region"`
		S3URL             string `json:"s3Url"`
		PublicURL         string `json:"publicUrl"`
		Profile           string `json:"profile"`
		ForcePathStyle    string `json:"s3ForcePathStyle"`
		Encryption        string `json:"serverSideEncryption"`
		KMSKeyID          string `json:"kmsKeyId"`
		Authority         string `json:"activeDirectoryAuthorityURI"`
		StorageAccount    string `json:"storageAccount"`
		StorageAccountURI string `json:"storageAccountURI"`
		StoreEndpoint     string `json:"storeEndpoint"`
	} `json:"config"`
	Credential          *v1alpha1.SecretKey `json:"credential"`
	Default             bool                `json:"default"`
	AccessMode          string              `json:"accessMode"`
	BackupSyncPeriod    *metav1.Duration    `json:"backupSyncPeriod"`
	ValidationFrequency *metav1.Duration    `json:"validationFrequency"`
}

// veleroLocation is a location of Velero's, written as one of ours.
type veleroLocation struct {
	Manifest
	spec v1alpha1.BackupStorageLocationSpec
	url  repository.Location
}

func (c *converter) convertLocations(manifests []Manifest) error {
	var all []veleroLocation
	for _, m := range manifests {
		given, err := decode[locationSpec](c, m, "spec", m.Spec)
		if err != nil {
			return err
		}
		l := veleroLocation{Manifest: m}
		if l.spec, err = c.translate(given); err == nil {
			l.url, err = location.URL(l.spec)
		}
		if err = cmp.Or(run.CheckName("location", m.Name), err); err != nil {
			c.notef(NotConverted, m.String(), "%v", err)
			continue
		}
		all, c.veleroURLs = append(all, l), append(c.veleroURLs, l.url)
	}
	chosen := slices.IndexFunc(all, func(l veleroLocation) bool { return l.spec.Default })
	if chosen < 0 {
		chosen = slices.IndexFunc(all, func(l veleroLocation) bool { return l.Name == c.server.location || len(all) == 1 })
	}
	for i, l := range all {
		l.spec.Default = i == chosen
		if err := c.addLocation(l); err != nil {
			return fmt.Errorf("%s: %w", l, err)
		}
	}
	return nil
}

func (c *converter) translate(given *locationSpec) (spec v1alpha1.BackupStorageLocationSpec, err error) {
	spec = *c.shared.DeepCopy()
	provider, err := userfile.OneOf("provider", strings.TrimPrefix(given.Provider, "velero.io/"), "aws", "gcp", "azure")
	if err != nil {
		return spec, err
	}
	mode, err := userfile.OneOf("accessMode", cmp.Or(given.AccessMode, "ReadWrite"), "ReadWrite", "ReadOnly")
	spec.Provider, spec.AccessMode, spec.Default = v1alpha1.Provider(provider), v1alpha1.AccessMode(mode), given.Default
	spec.ObjectStorage, spec.EncryptionKey, spec.Credential = given.ObjectStorage, c.Key, cmp.Or(given.Credential, c.server.credential)
	spec.ObjectStorage.Prefix = strings.Trim(spec.ObjectStorage.Prefix, "/")
	spec.BackupSyncPeriod = cmp.Or(given.BackupSyncPeriod, unlessZero(c.server.syncPeriod))
	spec.ValidationFrequency = cmp.Or(given.ValidationFrequency, unlessZero(c.server.validationFrequency))
	switch config := given.Config; spec.Provider {
	case v1alpha1.ProviderAWS:
		addressing, styleErr := location.Addressing(config.ForcePathStyle)
		if err = cmp.Or(err, styleErr); config.KMSKeyID != "" {
			config.Encryption = "" // With a key, Velero sends aws:kms whatever this says.
		}
		spec.Config = v1alpha1.StoreConfig{
			Region: config.Region, S3URL: config.S3URL, PublicURL: config.PublicURL, Profile: config.Profile,
			Addressing: addressing, ServerSideEncryption: config.Encryption, KMSKeyID: config.KMSKeyID,
		}
	case v1alpha1.ProviderGCP:
		spec.Config = v1alpha1.StoreConfig{Endpoint: config.StoreEndpoint}
	case v1alpha1.ProviderAzure:
		spec.Config = v1alpha1.StoreConfig{StorageAccount: config.StorageAccount, Endpoint: config.StorageAccountURI, ActiveDirectoryAuthorityURI: config.Authority}
	}
	return spec, err
}

func unlessZero(d time.Duration) *metav1.Duration {
	if d == 0 {
		return nil
	}
	return &metav1.Duration{Duration: d}
}

func (c *converter) addLocation(l veleroLocation) error {
	ours := &v1alpha1.BackupStorageLocation{TypeMeta: typeMeta(v1alpha1.BackupStorageLocationKind), ObjectMeta: c.meta(l.Manifest), Spec: l.spec}
	if err := c.place(&ours.Spec); err != nil {
		return err
	}
	url, err := location.URL(ours.Spec)
	if err != nil {
		return err
	}
	subject := l.String()
	c.notef(Check, subject, "its repository is %s, as Velero allows no other folder in its own; that bucket must exist, and the credentials must reach it", url)
	command := fmt.Sprintf("cofferdam migrate backups %s '%s'", option.VeleroRepo, strings.ReplaceAll(externalURL(l).String(), "'", "%27"))
	if !ours.Spec.Default {
		command += fmt.Sprintf(" %s ", option.StorageLocation) + l.Name
	}
	c.notef(Check, subject, "copy its backups with: %s", command)
	if ours.Spec.AccessMode == v1alpha1.AccessReadOnly {
		c.notef(Check, subject, "it is read-only, so it is Unavailable until something else has made the repository")
	} else {
		metav1.SetMetaDataAnnotation(&ours.ObjectMeta, catalog.AdoptAnnotation, velero.ImportedFrom)
	}
	if ours.Spec.Credential == nil {
		c.notef(Check, subject, "it has no credential, so Cofferdam's ServiceAccounts need the cloud identity that Velero's has")
	}
	c.notef(Check, subject, "it needs these Secrets in namespace %s: %s (%s copies Velero's from a cluster; `cofferdam install` makes the key's)",
		c.Namespace, strings.Join(location.SecretNames(ours.Spec), ", "), option.Apply)
	c.Locations = append(c.Locations, ours)
	return nil
}

// externalURL returns Velero's location as this machine may reach it.
func externalURL(l veleroLocation) repository.Location {
	if config, err := location.FromOutside(repository.Config{Location: l.url}, l.spec); err == nil {
		return config.Location
	}
	return l.url
}

func (c *Config) insideVeleroLocation(spec v1alpha1.BackupStorageLocationSpec) bool {
	url, err := location.URL(spec)
	return err == nil && slices.ContainsFunc(c.veleroURLs, func(theirs repository.Location) bool { return theirs.Holds(url) })
}

// place moves a spec from Velero's prefix to one that lies in none of Velero's locations.
func (c *converter) place(spec *v1alpha1.BackupStorageLocationSpec) error {
	storage := &spec.ObjectStorage
	if spec.Default && !c.Repo.IsZero() && !c.Repo.IsDirectory() {
		if err := c.placeAtRepo(spec); err != nil || !c.insideVeleroLocation(*spec) {
			return err
		}
		return fmt.Errorf("%s %s %s", option.Repo, c.Repo, insideVeleroMessage)
	}
	prefix := storage.Prefix
	if storage.Prefix += ownSuffix; c.insideVeleroLocation(*spec) {
		storage.Bucket, storage.Prefix = storage.Bucket+ownSuffix, prefix
	}
	return nil
}

func (c *converter) placeAtRepo(spec *v1alpha1.BackupStorageLocationSpec) error {
	inside := c.Repo
	if c.PodEndpoint != "" {
		var err error
		if inside, err = inside.WithEndpoint(c.PodEndpoint); err != nil {
			return fmt.Errorf("%s: %w", option.PodEndpoint, err)
		}
	}
	given, err := location.FromURL(inside)
	if err != nil {
		return err
	}
	if inside != c.Repo {
		given.Config.PublicURL = c.Repo.Endpoint()
	}
	if given.Provider == spec.Provider {
		given.Config.Profile = spec.Config.Profile
	} else {
		spec.Credential = nil
	}
	spec.Provider, spec.Config = given.Provider, given.Config
	spec.ObjectStorage.Bucket, spec.ObjectStorage.Prefix = given.ObjectStorage.Bucket, given.ObjectStorage.Prefix
	return nil
}
