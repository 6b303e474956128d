package provision

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	storagev1 "k8s.io/api/storage/v1"

	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

// pathKeys name, in lower case, the parameters and volume attributes by which drivers of shared
// file systems are told which directory, share or container a volume is.
var pathKeys = []string{"subdir", "subpath", "pathpattern", "sharename", "containername"}

// SharedPathParameter returns the parameter by which a class gives claims in two namespaces one directory, or "".
// With ownName, that is asked for a claim whose name no other has.
func SharedPathParameter(class *storagev1.StorageClass, ownName bool) string {
	distinct := []string{"pvc.metadata.namespace", "pv.metadata.name", ".pvc.namespace", ".pvname", ".pv.name", ".pvc.uid"}
	if ownName {
		distinct = append(distinct, "pvc.metadata.name", ".pvc.name")
	}
	for _, key := range slices.Sorted(maps.Keys(class.Parameters)) {
		pattern := strings.ToLower(class.Parameters[key])
		// The EFS driver makes its pattern unique unless it is told not to.
		isPath := slices.Contains(pathKeys, strings.ToLower(key)) || key == "subPathPattern" && class.Parameters["ensureUniqueDirectory"] == "false"
		if isPath && pattern != "" && !slices.ContainsFunc(distinct, func(field string) bool { return strings.Contains(pattern, field) }) {
			return key
		}
	}
	return ""
}

// Path returns the directory or device that a volume names outright, or "".
func Path(volume kube.Object) string {
	return cmp.Or(volume.Get("spec.local.path").Str, volume.Get("spec.hostPath.path").Str, volume.Get("spec.nfs.path").Str, volume.Get("spec.cephfs.path").Str)
}

// Location is the same for two volumes that are known to have the same storage.
func Location(volume kube.Object) string {
	csi := volume.Get("spec.csi")
	switch directory := Path(volume); {
	case volume.Label(mark.Component) == mark.Alias: // only a mover's way to another volume
		return volume.Name
	case directory != "" && volume.Get("spec.volumeMode").Str == "Block": // nodes reuse the names of devices
		return directory + " " + volume.Get("spec.nodeAffinity").Raw
	case directory != "":
		return strings.TrimPrefix(volume.Get("spec.nfs.server").Str+":"+path.Clean(directory), ":")
	case !csi.Exists():
		return volume.Name
	}
	// A handle may hold the volume's own name even where its attributes name a directory that is shared.
	var attributes []string
	hasPath := false
	for key, value := range csi.Get("volumeAttributes").ForEach {
		if !strings.Contains(key.Str, "/") { // the others describe the claim or the provisioner
			attributes = append(attributes, key.Str+"="+value.Str)
			hasPath = hasPath || value.Str != "" && slices.Contains(pathKeys, strings.ToLower(key.Str))
		}
	}
	if !hasPath {
		attributes = []string{csi.Get("volumeHandle").Str}
	}
	slices.Sort(attributes)
	return csi.Get("driver").Str + " " + strings.Join(attributes, " ")
}

// Twin returns the name of another of all volumes that has the same storage, or "".
func Twin(volume kube.Object, all []kube.Object) string {
	location := Location(volume)
	for _, other := range all {
		if other.Name != volume.Name && Location(other) == location {
			return other.Name
		}
	}
	return ""
}
