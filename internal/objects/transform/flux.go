package transform

import (
	"cmp"
	"slices"
	"strings"
)

var fluxOwnerLabels = []string{"kustomize.toolkit.fluxcd.io/namespace", "helm.toolkit.fluxcd.io/namespace"}

// mapKustomization maps a Flux Kustomization, and suspends it if it could still apply or prune the original's objects.
func (o Options) mapKustomization(root node, moves, retargeted bool) []string {
	spec := root.at("spec")
	followed, shared := o.mapFluxInventory(root, moves)
	switch {
	case !retargeted && (moves || followed):
		return suspendFlux(spec, "it has no targetNamespace that the mapping moves, so its source still names the original")
	case moves && (shared || !followed || spec.at("kubeConfig") != nil):
		return suspendFlux(spec, "it may apply objects that it would share with the original")
	case slices.ContainsFunc(root.at("status", "inventory").list("entries"), isFluxApplier):
		return suspendFlux(spec, "it applies further Kustomizations or HelmReleases, which may name the original")
	}
	return nil
}

func isFluxApplier(entry node) bool {
	return strings.HasSuffix(entry.text("id"), ".fluxcd.io_Kustomization") || strings.HasSuffix(entry.text("id"), ".fluxcd.io_HelmRelease")
}

// mapHelmRelease keeps the name of a Flux HelmRelease's release, which was installed in target, and maps its inventory.
func (o Options) mapHelmRelease(root node, moves bool, target string) {
	metadata, spec, status := root.at("metadata"), root.at("spec"), root.at("status")
	if o.maps(target) && spec.text("releaseName") == "" {
		// Pin the release name. The default begins with the target namespace, so Flux would install a new release.
		name := target + "-" + metadata.text("name")
		if history := status.list("history"); len(history) > 0 {
			name = cmp.Or(history[0].text("name"), name) // a long name is shortened there
		}
		spec["releaseName"] = name
	}
	o.mapFluxInventory(root, moves)
}

// mapFluxInventory maps the list of objects that a Flux resource owns. followed says that some entries moved, and
// shared that some did not. If the resource itself moves, the latter are dropped, as they belong to the original.
func (o Options) mapFluxInventory(root node, moves bool) (followed, shared bool) {
	inventory := root.at("status", "inventory")
	kept := []any{}
	for _, entry := range inventory.list("entries") {
		id := entry.text("id")
		entry.rewrite("id", o.mapObjectID)
		moved := entry.text("id") != id
		followed, shared = followed || moved, shared || !moved
		if moved || !moves {
			kept = append(kept, map[string]any(entry))
		}
	}
	if followed || shared {
		inventory["entries"] = kept
	}
	return followed, shared
}

func suspendFlux(spec node, why string) []string {
	if spec == nil || spec["suspend"] == true {
		return nil
	}
	spec["suspend"] = true
	return []string{"it is suspended, since " + why + ": adapt it, and then run flux resume"}
}
