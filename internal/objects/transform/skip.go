package transform

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

// Skip is a rule by which an object is not restored. The zero value restores it.
type Skip struct {
	Reason  v1alpha1.Reason
	Message string
}

// The reasons to skip an object. The exported ones are also for callers that decide from related objects.
var (
	Rebuilt        = Skip{v1alpha1.ReasonRebuiltByController, "its controller makes it again"}
	ClusterManaged = Skip{v1alpha1.ReasonClusterManaged, "each cluster makes its own"}
	transient      = Skip{v1alpha1.ReasonTransient, "it describes a moment that has passed"}
	finished       = Skip{v1alpha1.ReasonFinished, "it had finished, and would run again"}
)

var neverRestored = map[string]Skip{
	"nodes":                                     ClusterManaged,
	"csinodes.storage.k8s.io":                   ClusterManaged,
	"csistoragecapacities.storage.k8s.io":       ClusterManaged,
	"volumeattachments.storage.k8s.io":          ClusterManaged,
	"ipaddresses.networking.k8s.io":             ClusterManaged,
	"resourceslices.resource.k8s.io":            ClusterManaged,
	"storageversions.internal.apiserver.k8s.io": ClusterManaged,
	"images.image.openshift.io":                 ClusterManaged,
	"rangeallocations.security.openshift.io":    ClusterManaged,

	"oauthaccesstokens.oauth.openshift.io":           transient,
	"oauthauthorizetokens.oauth.openshift.io":        transient,
	"builds.build.openshift.io":                      finished,
	"events":                                         transient,
	"events.events.k8s.io":                           transient,
	"certificatesigningrequests.certificates.k8s.io": transient,
	"podcertificaterequests.certificates.k8s.io":     transient,
	"leasecandidates.coordination.k8s.io":            transient,
	"backups." + v1alpha1.Group:                      finished,
	"restores." + v1alpha1.Group:                     finished,
}

// OperatorSkips has the Skip for each word of an operator rule.
var OperatorSkips = map[operators.Skip]Skip{
	operators.SkipFinished:       {v1alpha1.ReasonFinished, "it is a request that its operator would carry out again"},
	operators.SkipRebuilt:        Rebuilt,
	operators.SkipTransient:      transient,
	operators.SkipClusterManaged: ClusterManaged,
}

// SkipRule says whether an object, taken alone, should not be restored.
func SkipRule(resource schema.GroupResource, obj kube.Object) Skip {
	name := resource.String()
	switch rule, never := neverRestored[name]; {
	case never:
		return rule
	case isClusterManaged(resource, obj), isMadeByOpenShift(resource, obj), kube.IsView(resource):
		return ClusterManaged
	case isFinished(resource, obj):
		return finished
	case name == "leases.coordination.k8s.io" && obj.Get("spec.renewTime").Exists():
		return transient
	case name == "endpointslices.discovery.k8s.io" && strings.HasSuffix(obj.Label(discoveryv1.LabelManagedBy), "-controller.k8s.io"),
		resource == kube.Endpoints && obj.Label("endpoints.kubernetes.io/managed-by") == "endpoint-controller":
		return Rebuilt
	}
	return Skip{}
}

func isClusterManaged(resource schema.GroupResource, obj kube.Object) bool {
	if obj.Namespace == "default" && obj.Name == "kubernetes" && (resource == kube.Services || resource == kube.Endpoints || resource.Resource == "endpointslices") {
		return true
	}
	switch resource.Group {
	case rbacv1.GroupName:
		// Add-ons carry the same label and annotation, so only these names are certain. The other
		// default roles are recognised by already existing in the target cluster.
		return IsDefaultRBAC(obj) && (strings.HasPrefix(obj.Name, "system:controller:") ||
			slices.Contains([]string{"cluster-admin", "admin", "edit", "view"}, obj.Name))
	case "flowcontrol.apiserver.k8s.io":
		return obj.Annotation("apf.kubernetes.io/autoupdate-spec") == "true"
	}
	switch resource {
	case kube.ConfigMaps:
		return obj.Name == "kube-root-ca.crt" || obj.Name == "openshift-service-ca.crt" || (obj.Namespace == "kube-system" &&
			(obj.Name == "extension-apiserver-authentication" || obj.Name == "kube-apiserver-legacy-service-account-token-tracking"))
	case kube.Secrets:
		return obj.Get("type").Str == string(corev1.SecretTypeServiceAccountToken) &&
			isGeneratedToken(obj.Annotation(corev1.ServiceAccountNameKey), obj.Name)
	case kube.Pods:
		return obj.Annotation(corev1.MirrorPodAnnotationKey) != ""
	case kube.APIServices:
		return obj.Label("kube-aggregator.kubernetes.io/automanaged") != ""
	case kube.PriorityClasses:
		return strings.HasPrefix(obj.Name, "system-")
	}
	return resource.String() == "servicecidrs.networking.k8s.io" && obj.Name == "kubernetes"
}

// IsDefaultRBAC reports whether a role or binding is marked as one that the cluster keeps up to date.
func IsDefaultRBAC(obj kube.Object) bool {
	return obj.Label("kubernetes.io/bootstrapping") == "rbac-defaults" && obj.Annotation(rbacv1.AutoUpdateAnnotationKey) == "true"
}

func isFinished(resource schema.GroupResource, obj kube.Object) bool {
	switch resource.String() {
	case kube.Pods.String():
		phase := corev1.PodPhase(obj.Get("status.phase").Str)
		return phase == corev1.PodSucceeded || phase == corev1.PodFailed
	case kube.Jobs.String():
		for _, end := range []string{"Complete", "Failed", "SuccessCriteriaMet", "FailureTarget"} {
			if _, found := obj.Condition(end, "True"); found {
				return true
			}
		}
		return obj.Get("status.completionTime").Str != ""
	// Created again, these would snapshot today's data under yesterday's name.
	case "volumesnapshots.snapshot.storage.k8s.io":
		return obj.Get("spec.source.persistentVolumeClaimName").Exists() && obj.Get("status.boundVolumeSnapshotContentName").Exists()
	case "volumesnapshotcontents.snapshot.storage.k8s.io":
		return obj.Get("spec.source.volumeHandle").Exists()
	}
	return false
}

// HasNoHistory reports whether a Deployment has only ever had one ReplicaSet, which its
// controller will make again exactly.
func HasNoHistory(deployment kube.Object) bool {
	return deployment.Annotation(revisionAnnotation) == "1" && !deployment.Get("spec.paused").Bool()
}
