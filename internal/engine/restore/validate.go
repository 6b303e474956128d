package restore

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/engine/restore/volumes"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/option"
)

// Validate checks what can be checked without a cluster or a repository.
func Validate(restore *v1alpha1.Restore) error {
	spec := restore.Spec
	if restore.Name != "" {
		if err := run.CheckName(v1alpha1.RestoreKind, restore.Name); err != nil {
			return err
		}
	}
	switch policy := spec.ExistingResourcePolicy; {
	case spec.BackupName == "" && spec.ScheduleName == "" && !replacesLost(spec):
		return badinput.Errorf("name the backup with %s or %s; cofferdam backup get lists them", option.FromBackup, option.FromSchedule)
	case spec.BackupName != "" && spec.ScheduleName != "":
		return badinput.Errorf("give %s or %s, not both", option.FromBackup, option.FromSchedule)
	case policy != "" && policy != v1alpha1.ExistingResourceNone && policy != v1alpha1.ExistingResourceUpdate:
		return badinput.Errorf("%s is none or update, not %q", option.ExistingResourcePolicy, policy)
	case spec.FileOwners != "" && spec.FileOwners != v1alpha1.FileOwnersKeep && spec.FileOwners != v1alpha1.FileOwnersTarget:
		return badinput.Errorf("%s is keep or target, not %q", option.FileOwners, spec.FileOwners)
	case spec.MaxConcurrency < 0:
		return badinput.Errorf("%s is negative: %d", option.MaxConcurrency, spec.MaxConcurrency)
	}
	for _, mapping := range []struct {
		flag  string
		pairs map[string]string
		check func(string) []string
	}{
		{option.NamespaceMappings.String(), spec.NamespaceMapping, validation.IsDNS1123Label},
		{option.StorageClassMappings.String(), spec.StorageClassMapping, validation.IsDNS1123Subdomain},
		{option.ImageMappings.String(), spec.ImageMapping, checkImagePrefix},
	} {
		for from, to := range mapping.pairs {
			for _, name := range []string{from, to} {
				if faults := mapping.check(name); len(faults) > 0 {
					return badinput.Errorf("%s: %q: %s", mapping.flag, name, faults[0])
				}
			}
		}
	}
	if err := cmp.Or(validateLost(spec), validateInPlace(spec), hook.ValidateRestore(policy.NewHookScope, spec.Hooks)); err != nil {
		return err
	}
	return policy.Validate(spec.Selection, v1alpha1.ScopedResources{})
}

func checkImagePrefix(prefix string) []string {
	if prefix == "" || strings.ContainsAny(prefix, " \t\r\n") {
		return []string{"an image prefix cannot be empty or hold spaces"}
	}
	return nil
}

// validateInPlace refuses the options that an in-place restore would have to ignore.
func validateInPlace(spec v1alpha1.RestoreSpec) error {
	if spec.InPlace == nil {
		return nil
	}
	var clashes []string
	for flag, set := range map[string]bool{
		fmt.Sprintf("%s=false", option.RestoreVolumes): !volumes.RestoresSnapshots(spec),
		option.SkipVolumeData.String():                 spec.SkipVolumeData,
		option.ReattachVolumes.String():                spec.ReattachVolumes,
		option.ExistingResourcePolicy.String():         spec.ExistingResourcePolicy == v1alpha1.ExistingResourceUpdate,
		option.StorageClassMappings.String():           len(spec.StorageClassMapping) > 0,
		option.ImageMappings.String():                  len(spec.ImageMapping) > 0,
		option.LoadDumps.String():                      spec.LoadDumps != nil && *spec.LoadDumps,
		"hooks":                                        len(spec.Hooks.Resources) > 0,
		"resource modifiers":                           spec.ResourceModifier != nil,
	} {
		if set {
			clashes = append(clashes, flag)
		}
	}
	if len(clashes) > 0 {
		return badinput.Errorf("%s restores data and no objects, so it does not go with %s", option.InPlace, badinput.Enumerate(clashes))
	}
	return nil
}

func replacesLost(spec v1alpha1.RestoreSpec) bool {
	return spec.InPlace != nil && spec.InPlace.ReplaceLost
}

func validateLost(spec v1alpha1.RestoreSpec) error {
	if !replacesLost(spec) {
		return nil
	}
	if len(spec.InPlace.Paths)+len(spec.NamespaceMapping) > 0 {
		return badinput.Errorf("%s refills whole claims under their own names, so it does not go with %s or %s", option.ReplaceLost, option.Path, option.NamespaceMappings)
	}
	if len(spec.InPlace.Volumes) == 0 {
		return badinput.Errorf("name the claim to replace with %s NS/CLAIM", option.Volume)
	}
	first, _, _ := strings.Cut(spec.InPlace.Volumes[0], "/")
	for _, name := range spec.InPlace.Volumes {
		namespace, claim, _ := strings.Cut(name, "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(claim)) > 0 {
			return badinput.Errorf("%s %q is not NS/CLAIM", option.Volume, name)
		}
		if namespace != first {
			return badinput.Errorf("%s takes the claims of one namespace at a time, not of %s and %s", option.ReplaceLost, first, namespace)
		}
	}
	return nil
}
