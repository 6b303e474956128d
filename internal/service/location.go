package service

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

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

// LocationChange is what is to be different in a location. All else stays.
type LocationChange struct {
	// Settings has the fields to set, and zeros for those that stay. The bucket and the key cannot be set here.
	Settings            v1alpha1.BackupStorageLocationSpec
	Labels, Annotations map[string]string
	// Default is nil if it stays.
	Default *bool
	// NoCopy stops the copying to another location.
	NoCopy bool
	// NoMove calls off a move.
	NoMove bool
	// Amend, if set, is given the merged spec, for what Settings cannot say, such as a zero. It returns any new secrets.
	Amend func(*v1alpha1.BackupStorageLocationSpec) (Secrets, error)
	// Wait is as in LocationOptions.
	Wait bool
}

// Apply returns a changed and validated copy of l.
func (c LocationChange) Apply(l *v1alpha1.BackupStorageLocation) (changed *v1alpha1.BackupStorageLocation, secrets Secrets, err error) {
	changed = l.DeepCopy()
	changed.Labels, changed.Annotations = labels.Merge(l.Labels, c.Labels), labels.Merge(l.Annotations, c.Annotations)
	if err = c.merge(&changed.Spec); err == nil && c.Amend != nil {
		secrets, err = c.Amend(&changed.Spec)
	}
	if err != nil {
		return nil, secrets, err
	}
	return changed, secrets, ValidateLocation(l.Name, changed.Spec)
}

// merge lays Settings over spec through JSON, which leaves out their zeros.
func (c LocationChange) merge(spec *v1alpha1.BackupStorageLocationSpec) error {
	given := c.Settings.DeepCopy()
	given.Provider, given.ObjectStorage, given.EncryptionKey = spec.Provider, spec.ObjectStorage, spec.EncryptionKey
	for _, class := range spec.SnapshotClasses {
		if !slices.ContainsFunc(given.SnapshotClasses, func(other v1alpha1.SnapshotClass) bool { return other.Driver == class.Driver }) {
			given.SnapshotClasses = append(given.SnapshotClasses, class)
		}
	}
	if len(given.Mover.Tolerations) > 0 {
		spec.Mover.Tolerations = nil // Decoding would blend the two lists.
	}
	text, err := json.Marshal(given)
	if err == nil {
		err = json.Unmarshal(text, spec)
	}
	if c.NoCopy {
		spec.Maintenance.CopyTo = ""
	}
	if c.NoMove {
		spec.MoveTo = nil
	}
	if c.Default != nil {
		spec.Default = *c.Default
	}
	return err
}

// ValidateLocation checks what can be checked without the store or the Secrets. Its errors are usage errors.
func ValidateLocation(name string, spec v1alpha1.BackupStorageLocationSpec) error {
	maintenance := spec.Maintenance
	if maintenance.CopyTo == name {
		return badinput.Errorf("%s: location %s would be copied onto itself: name another", option.CopyTo, name)
	}
	if percent := maintenance.ReadDataPercent; percent != nil && *percent > 100 {
		return badinput.Errorf("%s is %d: use 0 to 100", option.ReadDataPercent, *percent)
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
