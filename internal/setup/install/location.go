package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Store says where the default location's repository is.
type Store struct {
	// Repo is as this machine reaches it.
	Repo        repository.Location
	PodEndpoint string
	CABundle    []byte
	// Implicit says that Repo came from the environment, where it may have been left for other commands.
	Implicit bool
	// None makes no location.
	None bool
}

func (s Store) validate() error {
	if s.Repo.IsZero() {
		return nil
	}
	_, err := location.FromURL(s.Repo)
	return err
}

// profile names a section of an AWS credentials file.
func (s Store) profile() string {
	parsed, err := url.Parse(s.Repo.String())
	if err != nil {
		return ""
	}
	return parsed.Query().Get("profile")
}

// Location returns the default location's repository as pods reach it, or the zero value.
func (p *OperatorPlan) Location() repository.Location {
	if p.values.Location == nil {
		return repository.Location{}
	}
	where, _ := location.URL(*p.values.Location) // checked by the plan
	return where
}

// locationName is that of the location which install looks after. Only a recovery gives it another than the usual.
func (o OperatorOptions) locationName(installed []v1alpha1.BackupStorageLocation) string {
	if o.Recovered != nil {
		return o.Recovered.Location.Name
	}
	if at := slices.IndexFunc(installed, func(l v1alpha1.BackupStorageLocation) bool { return l.Annotations[ownLocationAnnotation] != "" }); at >= 0 {
		return installed[at].Name
	}
	return location.DefaultName
}

func (p *OperatorPlan) findLocations(ctx context.Context) error {
	all, err := location.List(ctx, p.dynamic, p.options.Namespace)
	p.locationName = p.options.locationName(all)
	p.installedLocation, p.otherLocations = splitLocations(all, p.locationName)
	return err
}

// splitLocations returns the location of a name, or nil, and the others.
func splitLocations(all []v1alpha1.BackupStorageLocation, name string) (own *v1alpha1.BackupStorageLocation, others []v1alpha1.BackupStorageLocation) {
	for _, l := range all {
		if l.Name == name {
			own = &l
		} else {
			others = append(others, l)
		}
	}
	return own, others
}

func (p *OperatorPlan) resolveLocation(ctx context.Context, secrets bool) error {
	store := p.options.Store
	switch absent := store.Repo.IsZero() && p.installedLocation == nil; {
	case store.None:
		return nil
	case absent && p.installed != nil:
		p.noticef("There is no location called %s, and no %s to make it from: no setting of a location was applied.", p.locationName, option.Repo)
		return nil
	case absent:
		return badinput.Errorf("the operator needs a repository: give %s or set COFFERDAM_REPO, or add %s to install nothing but storage", option.Repo, option.LocalStorageOnly)
	}
	spec := p.keptLocation()
	p.values.Location = spec
	if err := p.resolveCredentials(ctx, spec, secrets); err != nil {
		return err
	}
	if err := p.resolveKey(ctx, spec, secrets); err != nil {
		return err
	}
	if err := p.checkMove(spec); err != nil {
		return err
	}
	return p.changeLocation(spec)
}

// changeLocation applies the location's settings that were given.
func (p *OperatorPlan) changeLocation(spec *v1alpha1.BackupStorageLocationSpec) error {
	store := p.options.Store
	if store.CABundle != nil {
		spec.ObjectStorage.CACert = store.CABundle
	}
	p.options.ChangeLocation(spec)
	if store.PodEndpoint != "" {
		location.SetPodEndpoint(spec, store.PodEndpoint)
	}
	p.resolveDefault(spec)
	return checkLocation(spec)
}

// resolveDefault marks a new location as the default, unless another has that mark.
func (p *OperatorPlan) resolveDefault(spec *v1alpha1.BackupStorageLocationSpec) {
	if p.installedLocation != nil || p.options.Recovered != nil && len(p.otherLocations) == 0 {
		return
	}
	marked := slices.IndexFunc(p.otherLocations, func(l v1alpha1.BackupStorageLocation) bool { return l.Spec.Default })
	switch spec.Default = marked < 0; {
	case marked >= 0:
		p.noticef("Location %s stays the default. To use this repository instead, run cofferdam backup-location set %s %s.",
			p.otherLocations[marked].Name, p.locationName, option.Default)
	case len(p.otherLocations) == 1:
		p.noticef("Backups that name no location now go to location %s, and no longer to %s.", p.locationName, p.otherLocations[0].Name)
	}
}

// checkMove lets only the command line send an installation's backups elsewhere.
func (p *OperatorPlan) checkMove(spec *v1alpha1.BackupStorageLocationSpec) error {
	store := p.options.Store
	if p.installedLocation == nil {
		if p.installed == nil || p.options.Recovered != nil || !store.Implicit || len(p.otherLocations) == 0 {
			return nil
		}
		return badinput.Errorf("COFFERDAM_REPO would add a location called %s beside the installed ones: unset it, or give %s", p.locationName, option.Repo)
	}
	before, now := p.installedLocation.Spec.ObjectStorage, spec.ObjectStorage
	switch {
	case p.onInstalledServer(spec) && before.Bucket == now.Bucket && before.Prefix == now.Prefix:
	case store.Implicit:
		return badinput.Errorf("COFFERDAM_REPO is not where location %s is: unset it to stay, or give %s to move", p.locationName, option.Repo)
	default:
		p.noticef("Location %s moves to %s. The backups in %s stay there.", p.locationName, store.Repo, path.Join(before.Bucket, before.Prefix))
	}
	return nil
}

// keptLocation returns what carries over from the installed location.
func (p *OperatorPlan) keptLocation() *v1alpha1.BackupStorageLocationSpec {
	if p.installedLocation == nil {
		return &v1alpha1.BackupStorageLocationSpec{}
	}
	spec := p.installedLocation.Spec.DeepCopy()
	if p.installed != nil && slices.Equal(spec.Mover.ImagePullSecrets, p.installed.PullSecrets) {
		spec.Mover.ImagePullSecrets = nil // they go on following the operator's
	}
	if p.options.ResetSettings {
		spec.DataPath, spec.VolumeCapture = v1alpha1.DataPath{}, v1alpha1.VolumeCapture{}
	}
	return spec
}

// point makes spec name the store of config. While that is on the same server, the pods' address for it stays.
func (p *OperatorPlan) point(spec *v1alpha1.BackupStorageLocationSpec, config repository.Config) error {
	given, err := location.FromURL(config.Location)
	if err != nil {
		return err
	}
	if p.onInstalledServer(&given) {
		location.KeepServer(&given, p.installedLocation.Spec)
	}
	if config.CABundle != nil {
		given.ObjectStorage.CACert = config.CABundle
	}
	spec.Provider, spec.ObjectStorage, spec.Config = given.Provider, given.ObjectStorage, given.Config
	return nil
}

func (p *OperatorPlan) onInstalledServer(given *v1alpha1.BackupStorageLocationSpec) bool {
	if p.installedLocation == nil {
		return false
	}
	installed, endpoint := p.installedLocation.Spec, location.Endpoint(*given)
	if endpoint == "" && installed.Config.PublicURL == "" && location.Endpoint(installed) != "" {
		endpoint = p.options.Store.PodEndpoint // The provider's own address is not stored as a public one.
	}
	return installed.Provider == given.Provider && installed.Config.StorageAccount == given.Config.StorageAccount &&
		(endpoint == location.Endpoint(installed) || endpoint != "" && endpoint == installed.Config.PublicURL)
}

func checkLocation(spec *v1alpha1.BackupStorageLocationSpec) error {
	where, err := location.URL(*spec)
	if err != nil {
		return err
	}
	config := repository.Config{Location: where, Password: "any", CABundle: spec.ObjectStorage.CACert, Cache: spec.Cache, Transfer: spec.Transfer}
	return cmp.Or(mover.CheckEndpoint(where.Endpoint()), config.Validate(), checkResources("mover", spec.Mover.Resources))
}

// tryRepository refuses a key or a bucket that is plainly wrong. That this machine cannot reach the store proves nothing.
func (p *OperatorPlan) tryRepository(ctx context.Context) (err error) {
	spec := p.values.Location
	if spec == nil || p.options.Recovered != nil || p.credentials == "" || p.options.Store.Repo.IsZero() && p.values.Key == "" {
		return nil
	}
	config := repository.Config{Location: p.Location(), Password: p.key, CABundle: spec.ObjectStorage.CACert, ReadOnly: true}
	if config.Credentials, err = location.ParseCredentials(spec.Provider, spec.Config.Profile, p.credentials); err != nil {
		return fmt.Errorf("the credentials in Secret %s: %w", spec.Credential.Name, err)
	}
	if config, err = location.FromOutside(config, *spec); err != nil {
		return err
	}
	switch repo, err := repository.Open(ctx, config); {
	case err == nil:
		return repo.Close(ctx)
	case errors.Is(err, repository.ErrNotInitialized) && p.hadRepository():
		p.noticef("Warning: the repository at %s is gone. Bring it back, or delete location %s and install again to start anew.", config.Location, p.locationName)
	case errors.Is(err, repository.ErrNotInitialized) && spec.AccessMode != v1alpha1.AccessReadOnly:
		p.noticef("There is no repository at %s yet, so the operator will make one.", config.Location)
	case errors.Is(err, repository.ErrWrongKey), errors.Is(err, repository.ErrNoBucket), errors.Is(err, repository.ErrNotInitialized):
		return badinput.Mark(err)
	default:
		p.noticef("Warning: the repository cannot be opened from this machine: %v", err)
	}
	return ctx.Err()
}

func (p *OperatorPlan) hadRepository() bool {
	l := p.installedLocation
	return l != nil && l.Status.RepositoryID != "" && location.Place(l.Spec) == location.Place(*p.values.Location)
}
