package tenant

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

// The settings in a DataPath, in a message.
const dataPathSettings = "a setting of caches, transfers or movers"

func refuse(asked bool, what string) error {
	if !asked {
		return nil
	}
	return badinput.Errorf("%s is only for administrators: a tenant's run keeps to its own namespace, and to the settings that it was given", what)
}

// ConfineBackup returns the spec as it runs for a namespace, also along with the usage error for what a tenant may not ask.
func ConfineBackup(namespace string, spec v1alpha1.BackupSpec) (v1alpha1.BackupSpec, error) {
	err := cmp.Or(
		confine(namespace, &spec.Selection, spec.DataPath, spec.StorageLocation),
		refuse(len(spec.IncludedClusterScopedResources) > 0, option.IncludeClusterScopedResources.String()),
		refuse(len(spec.SnapshotClasses) > 0, option.SnapshotClass.String()),
		// Such snapshots take room that no limit counts.
		refuse(!ptr.Deref(spec.SnapshotMoveData, true), option.SnapshotMoveData.String()+"=false"),
	)
	return spec, err
}

// ConfineRestore is ConfineBackup for a restore. It may go to another namespace, which Target names.
func ConfineRestore(namespace string, spec v1alpha1.RestoreSpec) (v1alpha1.RestoreSpec, error) {
	_, mapsOwn := spec.NamespaceMapping[namespace]
	inPlace := ptr.Deref(spec.InPlace, v1alpha1.InPlace{})
	err := cmp.Or(
		confine(namespace, &spec.Selection, spec.DataPath, spec.StorageLocation),
		refuse(len(spec.NamespaceMapping) > 1 || len(spec.NamespaceMapping) == 1 && !mapsOwn, option.NamespaceMappings.String()+" from another namespace"),
		refuse(slices.ContainsFunc(inPlace.Volumes, func(v string) bool { return !strings.HasPrefix(v, namespace+"/") }),
			option.Volume.String()+" that does not start with "+namespace+"/"),
		refuse(inPlace.ReplaceLost, option.ReplaceLost.String()),
		refuse(spec.ReattachVolumes, option.ReattachVolumes.String()),
		refuse(spec.MaxConcurrency > kube.DefaultConcurrency, option.MaxConcurrency.String()+" above the default"),
	)
	return spec, err
}

// Target returns the namespace that a tenant's restore writes to.
func Target(namespace string, spec v1alpha1.RestoreSpec) string {
	return cmp.Or(spec.NamespaceMapping[namespace], namespace)
}

func confine(namespace string, selection *v1alpha1.Selection, dataPath v1alpha1.DataPath, location string) error {
	others := slices.ContainsFunc(selection.IncludedNamespaces, func(name string) bool { return name != namespace && name != "*" })
	selection.IncludedNamespaces = []string{namespace}
	return cmp.Or(
		refuse(others, option.IncludeNamespaces.String()+" with another namespace than "+namespace),
		refuse(ptr.Deref(selection.IncludeClusterResources, false), option.IncludeClusterResources.String()),
		refuse(location != "", option.StorageLocation.String()),
		refuse(!equality.Semantic.DeepEqual(dataPath, v1alpha1.DataPath{}), dataPathSettings),
	)
}

// CheckName refuses one that leaves no room for Qualify, and for a suffix of some length.
func CheckName(namespace, name string, suffix int) error {
	prefix := Qualify(&v1alpha1.TenantRun{Namespace: namespace, NamespaceUID: "01234567"}, "")
	if most := validation.DNS1123SubdomainMaxLength - len(prefix) - suffix; len(name) > most {
		return badinput.Errorf("the name is too long: in namespace %s it may have %d characters", namespace, most)
	}
	return nil
}

// Decode reads a tenant's Backup, Restore or Schedule from JSON. It refuses a DataPath unread,
// since parsing a quantity with a huge exponent does not end.
func Decode[T v1alpha1.Backup | v1alpha1.Restore | v1alpha1.Schedule](text []byte) (*T, error) {
	type dataPath struct{ Cache, Transfer, Mover unset }
	var outline struct {
		Spec struct {
			dataPath
			Template dataPath
		}
	}
	object := new(T)
	err := json.Unmarshal(text, &outline)
	if errors.Is(err, errSet) {
		return nil, refuse(true, dataPathSettings)
	}
	if err == nil {
		err = json.Unmarshal(text, object)
	}
	return object, badinput.Mark(err)
}

var errSet = errors.New("it is set")

// unset decodes only from an empty object.
type unset struct{}

func (*unset) UnmarshalJSON(text []byte) error {
	var fields map[string]json.RawMessage
	if json.Unmarshal(text, &fields) != nil || len(fields) > 0 {
		return errSet
	}
	return nil
}
