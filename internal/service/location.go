package service

import (
	"context"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/schedule"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Secrets are what a location is to find in a Secret of its own. Either part may be empty.
type Secrets struct{ Key, Credentials string }

// LocationOptions go with a location that is made or changed.
type LocationOptions struct {
	Secrets

	// OwnIdentity gives a new location no credentials, so that it uses the operator's own identity.
	OwnIdentity bool
	// FindCredentials, if set, is asked for those that a new location lacks, in place of the default location.
	FindCredentials func(context.Context) (string, error)
	// Wait waits until the operator has tried the location, and fails unless it is Available.
	Wait bool
}

// ValidateLocation checks what can be checked without the store or the Secrets. Its errors are usage errors.
func ValidateLocation(name string, spec v1alpha1.BackupStorageLocationSpec) error {
	maintenance := spec.Maintenance
	if maintenance.CopyTo == name {
		return badinput.Errorf("%s: location %s would be copied onto itself: name another", option.CopyTo, name)
	}
	if maintenance.ReadDataPercent > 100 {
		return badinput.Errorf("%s is %d: use 0 to 100", option.ReadDataPercent, maintenance.ReadDataPercent)
	}
	for task, when := range map[string]string{"prune": maintenance.PruneSchedule, "verify": maintenance.VerifySchedule, "copy": maintenance.CopySchedule, "drill": maintenance.DrillSchedule} {
		if when == "" || strings.EqualFold(when, "never") {
			continue
		}
		if _, err := schedule.Parse(when, ""); err != nil {
			return fmt.Errorf("--%s-schedule: %w, or never", task, err)
		}
	}
	url, err := location.URL(spec)
	if err != nil {
		return err
	}
	config, err := location.FromOutside(repository.Config{
		Location: url, Password: "not known here", CABundle: spec.ObjectStorage.CACert, Cache: spec.Cache, Transfer: spec.Transfer,
	}, spec)
	if err != nil {
		return err
	}
	return config.Validate()
}
