package transform

import "strings"

const (
	// argoTrackingAnnotation is [NAMESPACE_]APPLICATION:GROUP/KIND:NAMESPACE/NAME.
	argoTrackingAnnotation = "argocd.argoproj.io/tracking-id"
	argoInstanceLabel      = "argocd.argoproj.io/instance"
	argoCascadeFinalizer   = "resources-finalizer.argocd.argoproj.io"
)

// mapArgoTracking updates the marks that say which Argo CD Application owns an object. If the Application's namespace
// is mapped, they follow it. Otherwise an object that moves loses them, since the Application would prune it.
func (o Options) mapArgoTracking(metadata node, moves bool) {
	mapApplication := o.mapBefore("_")
	annotations, labels := metadata.at("annotations"), metadata.at("labels")
	if parts := strings.SplitN(annotations.text(argoTrackingAnnotation), ":", 3); len(parts) == 3 && mapApplication(parts[0]) != parts[0] {
		annotations[argoTrackingAnnotation] = mapApplication(parts[0]) + ":" + parts[1] + ":" + o.mapBefore("/")(parts[2])
	} else if moves {
		annotations.remove(argoTrackingAnnotation)
	}
	if name := labels.text(argoInstanceLabel); mapApplication(name) != name {
		labels[argoInstanceLabel] = mapApplication(name)
	} else if moves {
		labels.remove(argoInstanceLabel)
	}
}

// stopApplication turns off the automated sync of an Argo CD Application that moves, or that has followed the mapping. Mapping
// the destination is not enough: manifests that name their own namespace would still be synced to the original.
func stopApplication(application node, moves, followed bool) []string {
	spec, status := application.at("spec"), application.at("status")
	if !moves && !followed {
		return nil
	}
	status.remove("operationState") // Argo CD would resume one that was running
	if moves {
		for _, policy := range []string{"", "/background", "/foreground"} {
			application.at("metadata").removeValue("finalizers", argoCascadeFinalizer+policy)
		}
		application.at("metadata").removeEmpty("finalizers")
	}
	if spec.at("syncPolicy")["automated"] == nil {
		return nil
	}
	spec.at("syncPolicy").remove("automated")
	return []string{"its automated sync is off, since its source may still name the original: check its diff, and then turn that on"}
}
