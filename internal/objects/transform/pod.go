package transform

import (
	"cmp"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
)

// Network plugins record a pod's addresses in these.
var networkAnnotations = []string{
	"cni.projectcalico.org/containerID", "cni.projectcalico.org/podIP", "cni.projectcalico.org/podIPs",
	"k8s.v1.cni.cncf.io/network-status", "k8s.ovn.org/pod-networks",
}

func neutralizePod(pod node) {
	removeAdditions(pod)
	metadata, spec := pod.at("metadata"), pod.at("spec")
	if !pod.managed("f:spec", "f:nodeName") {
		spec.remove("nodeName")
	}
	// Admission computes the first three from classes; the last cannot be set on a new pod.
	spec.remove("priority", "preemptionPolicy", "overhead", "ephemeralContainers")
	metadata.at("annotations").remove(networkAnnotations...)
	metadata.removeValue("finalizers", batchv1.JobTrackingFinalizer)

	account := cmp.Or(spec.text("serviceAccountName"), "default")
	for _, volume := range spec.list("volumes") {
		if !isGeneratedToken(account, volume.at("secret").text("secretName")) {
			continue
		}
		isToken := func(named node) bool { return named.text("name") == volume.text("name") }
		spec.removeFrom("volumes", isToken)
		for _, container := range containers(spec) {
			container.removeFrom("volumeMounts", isToken)
		}
	}
}

func containers(podSpec node) []node {
	return slices.Concat(podSpec.list("initContainers"), podSpec.list("containers"))
}

func (r rewriter) podSpec(spec node) {
	for _, container := range containers(spec) {
		container.rewrite("image", r.image)
	}
	for _, volume := range spec.list("volumes") {
		volume.at("image").rewrite("reference", r.image)
		r.storage(volume.at("ephemeral", "volumeClaimTemplate"))
	}
}

// hasImagePrefix reports whether prefix matches whole parts of reference, so that
// "nginx" does not match "nginx-exporter".
func hasImagePrefix(reference, prefix string) bool {
	rest, matches := strings.CutPrefix(reference, prefix)
	return matches && prefix != "" && (rest == "" || strings.ContainsAny(rest[:1]+prefix[len(prefix)-1:], "/:@"))
}

// image replaces the longest mapped prefix.
func (o Options) image(reference string) string {
	best := ""
	for prefix := range o.Images {
		if len(prefix) > len(best) && hasImagePrefix(reference, prefix) {
			best = prefix
		}
	}
	if best == "" {
		return reference
	}
	return o.Images[best] + reference[len(best):]
}
