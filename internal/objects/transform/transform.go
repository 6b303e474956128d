// Package transform edits objects so that another cluster accepts them: it removes what
// the old cluster assigned, and applies the user's mappings. Each kind has a file.
package transform

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
)

// Options are a restore's choices. The zero value changes as little as possible.
type Options struct {
	Namespaces        map[string]string
	StorageClasses    map[string]string
	Images            map[string]string
	PreserveNodePorts bool
	// Reassigned has, by their names in the backup, the namespaces to which OpenShift has given other IDs.
	Reassigned map[string]Reassignment
	// Operators say where custom resources name namespaces. Nil means the built-in rules.
	Operators *operators.Rules
}

var serverSetMetadata = []string{
	"uid", "resourceVersion", "generation", "selfLink", "creationTimestamp",
	"deletionTimestamp", "deletionGracePeriodSeconds", "ownerReferences", "managedFields",
}

// Neutralize removes what ties an object to one cluster, so that it can be created in any, or
// compared with the same object from another. The caller decides whether to keep status.
func (o Options) Neutralize(resource schema.GroupResource, obj *unstructured.Unstructured) (warnings []string) {
	root := node(obj.Object)
	switch resource {
	case kube.Services:
		neutralizeService(root, o.PreserveNodePorts)
	case kube.Pods:
		neutralizePod(root)
	case kube.Jobs:
		neutralizeJob(root)
	case kube.Deployments:
		root.at("metadata", "annotations").remove(revisionAnnotation) // the controller copies it from the newest ReplicaSet
	case kube.Claims:
		neutralizeClaim(root)
	case kube.PersistentVolumes:
		neutralizeVolume(root)
	case kube.ServiceAccounts:
		neutralizeServiceAccount(root)
	case kube.Secrets:
		neutralizeSecret(root)
	case kube.ClusterRoles:
		neutralizeClusterRole(root)
	case kube.CRDs:
		neutralizeCRD(root)
	case kube.MutatingWebhooks, kube.ValidatingWebhooks:
		warnings = neutralizeWebhooks(root)
	}
	neutralizeOpenShift(resource, root)
	metadata := root.at("metadata")
	metadata.remove(serverSetMetadata...)
	metadata.removeEmpty("annotations", "labels", "finalizers")
	return warnings
}

// MapContent applies the storage class and image mappings, and a namespace's new IDs.
func (o Options) MapContent(resource schema.GroupResource, obj *unstructured.Unstructured) {
	rewriter{class: o.storageClass, image: o.image}.object(resource, obj.Object)
	if reassignment, found := o.Reassigned[obj.GetNamespace()]; found {
		if template, makesPods := kube.PodTemplatePath(resource); makesPods {
			reassignment.podSpec(node(obj.Object).at(template...).at("spec"))
		}
	}
}

// rewriter knows where objects name StorageClasses and images.
type rewriter struct{ class, image func(string) string }

func (r rewriter) object(resource schema.GroupResource, root node) {
	if template, ok := kube.PodTemplatePath(resource); ok {
		r.podSpec(root.at(template...).at("spec"))
	}
	switch resource {
	case kube.Claims, kube.PersistentVolumes:
		r.storage(root)
	case kube.StatefulSets:
		for _, claim := range root.at("spec").list("volumeClaimTemplates") {
			r.storage(claim)
		}
	}
}

// Namespace returns the target's name for a namespace of the backup.
func (o Options) Namespace(name string) string {
	if mapped, ok := o.Namespaces[name]; ok {
		return mapped
	}
	return name
}

// MapNamespaces moves an object, and its references to namespaces.
func (o Options) MapNamespaces(resource schema.GroupResource, obj *unstructured.Unstructured) {
	if len(o.Namespaces) == 0 {
		return
	}
	root := node(obj.Object)
	root.at("metadata").rewrite("namespace", o.Namespace)
	switch resource {
	case kube.Namespaces:
		root.at("metadata").rewrite("name", o.Namespace)
		root.at("metadata", "labels").rewrite(namespaceNameLabel, o.Namespace)
	case kube.RoleBindings, kube.ClusterRoleBindings:
		o.mapSubjects(root)
	case kube.PersistentVolumes:
		root.at("spec", "claimRef").rewrite("namespace", o.Namespace)
	case kube.MutatingWebhooks, kube.ValidatingWebhooks:
		o.mapWebhooks(root)
	case kube.CRDs:
		root.at("spec", "conversion", "webhook", "clientConfig", "service").rewrite("namespace", o.Namespace)
	case kube.APIServices:
		root.at("spec", "service").rewrite("namespace", o.Namespace)
	case kube.NetworkPolicies:
		o.mapNetworkPolicy(root)
	}
}

// Relax edits an object that the API server refused, dropping the value that is taken or duplicated if the
// cluster can supply another. It returns a warning that says what changed, or "" if it cannot help.
func (o Options) Relax(resource schema.GroupResource, obj *unstructured.Unstructured, refusal string) string {
	switch resource {
	case kube.Services:
		return relaxService(obj.Object, refusal, o.PreserveNodePorts)
	case kube.PriorityClasses:
		return relaxPriorityClass(obj.Object, refusal)
	}
	if template, makesPods := kube.PodTemplatePath(resource); makesPods {
		return relaxInjected(node(obj.Object).at(template...).at("spec"), refusal)
	}
	return ""
}
