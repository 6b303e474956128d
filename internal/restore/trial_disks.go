package restore

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/mover"
)

// DisposableAnnotation is on a PersistentVolume that holds only what a drill put there. A new volume alone proves
// nothing: some provisioners give two claims one directory. Drills of different versions sweep by it, so it never changes.
const DisposableAnnotation = v1alpha1.Group + "/drill-disposable"

// requireVacant has each claim filled only if it is empty, and its disk then marked as disposable.
func (r *run) requireVacant(ctx context.Context, groups []mover.Group) {
	mark := func(disk *corev1.PersistentVolume) {
		ctx, cancel := engine.CleanupContext(ctx)
		defer cancel()
		patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%q:"true"}}}`, disk.UID, DisposableAnnotation)
		if _, err := r.cluster.Patch(ctx, kube.PersistentVolumesPath+"/"+disk.Name, types.MergePatchType, patch, kube.WriteOptions{Manager: plainManager}); err != nil {
			r.journal.Warn("a volume could not be marked as the drill's own", "volume", disk.Name, "error", err)
		}
	}
	for _, group := range groups {
		for i := range group.Volumes {
			group.Volumes[i].Vacant = mark
		}
	}
}

// sharedPathParameter returns the parameter by which a class gives claims in two namespaces one directory, or "".
// It knows those of the NFS and SMB drivers, nfs-subdir-external-provisioner and local-path-provisioner.
func sharedPathParameter(class *storagev1.StorageClass) string {
	distinct := []string{"pvc.metadata.namespace", "pv.metadata.name", ".pvc.namespace", ".pvname", ".pvc.uid"}
	for key, pattern := range class.Parameters {
		isPath := pattern != "" && (strings.EqualFold(key, "subDir") || strings.EqualFold(key, "pathPattern"))
		if isPath && !slices.ContainsFunc(distinct, func(field string) bool { return strings.Contains(strings.ToLower(pattern), field) }) {
			return key
		}
	}
	return ""
}
