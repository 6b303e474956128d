package recovery

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// placeLocations finds out which of the stored locations the given repository is.
func (p *Plan) placeLocations() error {
	given, err := location.FromURL(p.request.Install.Store.Repo)
	if err != nil {
		return err
	}
	p.locations, p.stored.Schedules = slices.Clone(p.stored.Locations), slices.Clone(p.stored.Schedules)
	writtenTo := slices.IndexFunc(p.locations, func(l locationItem) bool { return l.Name == p.stored.StoredIn })
	if writtenTo < 0 {
		writtenTo, p.locations = 0, []locationItem{{Name: location.DefaultName, Spec: v1alpha1.BackupStorageLocationSpec{Default: true}}}
	}
	original := &p.locations[writtenTo]
	p.own = original
	// A copy may have the same bucket name on another server, and a server may have another address from here.
	switch at := slices.IndexFunc(p.locations, func(l locationItem) bool { return location.SameBucket(l.Spec, given) && sameServer(l.Spec, given) }); {
	case location.SameBucket(original.Spec, given) && (at < 0 || sameServer(original.Spec, given)):
	case at >= 0:
		p.promote(&p.locations[at], original)
	default:
		p.warnf("Location %s was at %s, and is now the repository that you gave.", original.Name, location.Place(original.Spec))
		if maintenance := &original.Spec.Maintenance; maintenance.CopyTo != "" {
			maintenance.CopySchedule = "never"
			p.warnf("Location %s may have newer backups, which copying would delete. Nothing is copied to it until you set %s again.", maintenance.CopyTo, option.CopySchedule)
		}
	}
	for i := range p.locations {
		l := &p.locations[i]
		l.Spec.Mover.PriorityClassName = p.usablePriorityClass(l.Spec.Mover.PriorityClassName, "each mover of location "+l.Name)
		if p.request.ReadOnly {
			l.Spec.AccessMode = v1alpha1.AccessReadOnly
		}
	}
	return nil
}

func sameServer(stored, given v1alpha1.BackupStorageLocationSpec) bool {
	endpoint := strings.TrimRight(location.Endpoint(given), "/")
	return stored.Provider == given.Provider && stored.Config.StorageAccount == given.Config.StorageAccount &&
		(endpoint == strings.TrimRight(location.Endpoint(stored), "/") || endpoint != "" && endpoint == strings.TrimRight(stored.Config.PublicURL, "/"))
}

// promote has a copy take its original's place. Someone who recovers from the copy has lost the original, or does not
// trust it: so that is never written, made anew, or copied over the copy.
func (p *Plan) promote(duplicate, original *locationItem) {
	p.own = duplicate
	if defaultName(p.locations) == original.Name {
		duplicate.Spec.Default, original.Spec.Default = true, false
	}
	settings := v1alpha1.Backup{Spec: v1alpha1.BackupSpec{DataPath: duplicate.Spec.DataPath, VolumeCapture: duplicate.Spec.VolumeCapture}}
	location.FillBackup(&settings, original.Spec)
	duplicate.Spec.DataPath, duplicate.Spec.VolumeCapture = settings.Spec.DataPath, settings.Spec.VolumeCapture
	if adopted := original.Annotations[catalog.AdoptAnnotation]; adopted != "" {
		duplicate.Annotations = labels.Merge(duplicate.Annotations, labels.Set{catalog.AdoptAnnotation: catalog.JoinWords(duplicate.Annotations[catalog.AdoptAnnotation], adopted)})
	}
	original.Spec.AccessMode, original.Spec.Maintenance.CopyTo = v1alpha1.AccessReadOnly, ""
	for i := range p.locations {
		if maintenance := &p.locations[i].Spec.Maintenance; maintenance.CopyTo == duplicate.Name {
			maintenance.CopyTo = ""
		}
	}
	for i := range p.stored.Schedules {
		if template := &p.stored.Schedules[i].Spec.Template; template.StorageLocation == original.Name {
			template.StorageLocation = duplicate.Name
		}
	}
	p.warnf("This is location %s, the copy of %s, and new backups go to it. Location %[2]s is ReadOnly, and nothing is copied until you set %s again.",
		duplicate.Name, original.Name, option.CopyTo)
}

// amendOwn adds the stored settings to a spec that says how to reach the given repository.
func (p *Plan) amendOwn(spec *v1alpha1.BackupStorageLocationSpec) {
	given := *spec
	*spec = *p.own.Spec.DeepCopy()
	stored := spec.Config
	if sameServer(*spec, given) { // The pods' address and the like still hold.
		config := &given.Config
		config.S3URL, config.Endpoint, config.PublicURL = stored.S3URL, stored.Endpoint, stored.PublicURL
		config.Addressing = cmp.Or(config.Addressing, stored.Addressing)
		config.ActiveDirectoryAuthorityURI = cmp.Or(config.ActiveDirectoryAuthorityURI, stored.ActiveDirectoryAuthorityURI)
		if location.SameBucket(*spec, given) {
			config.Region = cmp.Or(config.Region, stored.Region)
			if config.ServerSideEncryption+config.KMSKeyID == "" {
				config.ServerSideEncryption, config.KMSKeyID = stored.ServerSideEncryption, stored.KMSKeyID
			}
		}
		if given.ObjectStorage.CACert == nil {
			given.ObjectStorage.CACert = spec.ObjectStorage.CACert
		}
	}
	spec.Provider, spec.ObjectStorage, spec.Config = given.Provider, given.ObjectStorage, given.Config
	spec.EncryptionKey, spec.Credential = given.EncryptionKey, given.Credential
	if slices.Equal(spec.Mover.ImagePullSecrets, p.stored.Settings.PullSecrets) {
		spec.Mover.ImagePullSecrets = nil // They go on following the operator's.
	}
	if existing := p.present.locations[p.own.Name]; existing != nil {
		spec.Default = existing.Spec.Default
	}
}

// shareSecrets gives the recovered location's key and credentials to the locations that had the same. One that had
// something else in a Secret which install now writes gets a Secret of its own, for the user to fill.
func (p *Plan) shareSecrets(own v1alpha1.BackupStorageLocationSpec) {
	was := p.own.Spec
	p.own.Spec = own
	for i := range p.locations {
		l := &p.locations[i]
		if l == p.own {
			continue
		}
		apart := func(ref v1alpha1.SecretKey, key string) *v1alpha1.SecretKey {
			if ref.Name == install.KeySecret || ref.Name == install.CredentialsSecret {
				return &v1alpha1.SecretKey{Name: "cofferdam-location-" + strings.ReplaceAll(catalog.Label(l.Name), ".", "-"), Key: key}
			}
			return &ref
		}
		if l.Spec.EncryptionKey == was.EncryptionKey {
			l.Spec.EncryptionKey = own.EncryptionKey
		} else {
			l.Spec.EncryptionKey = *apart(l.Spec.EncryptionKey, "key")
		}
		switch credential := l.Spec.Credential; {
		case credential == nil:
		case sameRef(credential, was.Credential) && l.Spec.Provider == own.Provider && l.Spec.Config.Profile == was.Config.Profile:
			l.Spec.Credential, l.Spec.Config.Profile = own.Credential, own.Config.Profile
		default:
			l.Spec.Credential = apart(*credential, "credentials")
		}
		if bucket := &l.Spec.ObjectStorage; sameRef(bucket.CACertRef, was.ObjectStorage.CACertRef) && own.ObjectStorage.CACert != nil {
			bucket.CACert, bucket.CACertRef = own.ObjectStorage.CACert, nil
		}
		if p.present.locations[p.own.Name] != nil && own.Default {
			l.Spec.Default = false
		}
	}
}

func sameRef(a, b *v1alpha1.SecretKey) bool { return a != nil && b != nil && *a == *b }
