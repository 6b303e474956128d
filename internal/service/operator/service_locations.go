package operator

import (
	"cmp"
	"context"
	"fmt"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// ListLocations implements service.Locations.
func (s *Service) ListLocations(ctx context.Context, c service.Choice) ([]*v1alpha1.BackupStorageLocation, error) {
	return chooseObjects(ctx, s.client.Locations, c)
}

// Location implements service.Locations.
func (s *Service) Location(ctx context.Context, name string) (*v1alpha1.BackupStorageLocation, error) {
	return s.client.Location(ctx, name)
}

// PlanLocationDeletion implements service.Locations.
func (s *Service) PlanLocationDeletion(ctx context.Context, c service.Choice) (service.Deletion, error) {
	return planRemoval(ctx, s.client.Locations, c)
}

// CreateLocation implements service.Locations.
func (s *Service) CreateLocation(ctx context.Context, l *v1alpha1.BackupStorageLocation, options service.LocationOptions) (err error) {
	if err := s.client.CheckCopyTo(ctx, l); err != nil {
		return err
	}
	if options.Key == "" && l.Spec.EncryptionKey.Name == "" {
		if options.Key, err = s.defaultLocationKey(ctx); err != nil {
			return badinput.Errorf("no key: give %s or %s, as the default location's cannot be copied: %w", option.PasswordFile, option.EncryptionKey, err)
		}
	}
	if options.Credentials == "" && l.Spec.Credential == nil && !options.OwnIdentity {
		if options.FindCredentials == nil {
			err = s.shareDefaultCredential(ctx, &l.Spec)
		} else {
			options.Credentials, err = options.FindCredentials(ctx)
		}
		if err != nil {
			return fmt.Errorf("%w; or give %s, %s or %s", err, option.Credential, option.SecretFile, option.NoSecret)
		}
	}
	if err := s.client.SaveLocation(ctx, l, options.Secrets, func() error { return s.client.Locations.Create(ctx, l) }); err != nil {
		return err
	}
	return s.finishLocation(ctx, l, options.Wait)
}

// ChangeLocation implements service.Locations.
func (s *Service) ChangeLocation(ctx context.Context, name string, change service.LocationChange) error {
	current, err := s.client.Location(ctx, name)
	if err != nil {
		return err
	}
	changed, secrets, err := change.Apply(current)
	if err != nil {
		return err
	}
	if changed.Spec.Maintenance.CopyTo != current.Spec.Maintenance.CopyTo {
		if err := s.client.CheckCopyTo(ctx, changed); err != nil {
			return err
		}
	}
	save := func() error { return s.client.Locations.Patch(ctx, current, func() { *current = *changed }) }
	if err := s.client.SaveLocation(ctx, changed, secrets, save); err != nil {
		return err
	}
	return s.finishLocation(ctx, current, change.Wait)
}

func (s *Service) defaultLocationKey(ctx context.Context) (string, error) {
	model, err := s.client.Location(ctx, "")
	if err != nil {
		return "", err
	}
	config, err := location.Config(ctx, s.client.Cluster.Typed, model)
	if err == nil {
		s.noticef("No key was given, so it gets that of location %s.", model.Name)
	}
	return config.Password, err
}

// shareDefaultCredential does as Velero does, where a location without credentials has those of the installation.
func (s *Service) shareDefaultCredential(ctx context.Context, spec *v1alpha1.BackupStorageLocationSpec) error {
	model, err := s.client.Location(ctx, "")
	if err != nil {
		return err
	}
	if model.Spec.Provider != spec.Provider || model.Spec.Credential == nil {
		s.noticef("No credentials were given, so it uses the operator's own identity.")
		return nil
	}
	spec.Credential, spec.Config.Profile = model.Spec.Credential, cmp.Or(spec.Config.Profile, model.Spec.Config.Profile)
	s.noticef("No credentials were given, so it shares those of location %s.", model.Name)
	return nil
}

func (s *Service) finishLocation(ctx context.Context, l *v1alpha1.BackupStorageLocation, wait bool) error {
	if l.Spec.Default {
		if err := s.client.ClearOtherDefaults(ctx, l.Name); err != nil {
			return err
		}
	}
	if target := l.Spec.Maintenance.CopyTo; target != "" {
		// The copy's location is best made afterwards, so this is no error.
		if _, err := s.client.Location(ctx, target); badinput.Is(err) {
			s.noticef("Warning: nothing can be copied yet, as %v.", err)
		}
	}
	if s.warnIfDown(ctx); !wait {
		return nil
	}
	return s.client.AwaitAvailable(ctx, l)
}
