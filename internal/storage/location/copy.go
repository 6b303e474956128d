package location

import (
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// CheckCopy returns a usage error if target is known to be unfit as a copy of source.
func CheckCopy(source, target *v1alpha1.BackupStorageLocation) error {
	ours, theirs := source.Status.RepositoryID, target.Status.RepositoryID
	used := target.Status.Backups > 0 || meta.IsStatusConditionTrue(target.Status.Conditions, v1alpha1.ConditionUsed)
	switch {
	case target.Name == source.Name || target.Spec.Maintenance.CopyTo == source.Name:
		return badinput.Errorf("location %s would be copied onto itself", source.Name)
	case used && ours != "" && !repository.Related(ours, theirs):
		return badinput.Errorf("location %s holds another repository than %s", target.Name, source.Name)
	}
	return nil
}

// OriginalOf returns the name of the location of which l is kept as a copy, or "".
// A copy that cannot be made does not count, so that a mistake in copyTo stops no backups.
func OriginalOf(list []v1alpha1.BackupStorageLocation, l *v1alpha1.BackupStorageLocation) string {
	if i := slices.IndexFunc(list, func(source v1alpha1.BackupStorageLocation) bool {
		return source.Spec.Maintenance.CopyTo == l.Name && CheckCopy(&source, l) == nil
	}); i >= 0 {
		return list[i].Name
	}
	return ""
}

// RefuseCopy returns a usage error if l is kept as a copy, which is to have just what its original has.
func RefuseCopy(list []v1alpha1.BackupStorageLocation, l *v1alpha1.BackupStorageLocation) error {
	if original := OriginalOf(list, l); original != "" {
		return badinput.Errorf("location %s is kept as a copy of %s, so only copying changes its backups", l.Name, original)
	}
	return nil
}
