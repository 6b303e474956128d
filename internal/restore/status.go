package restore

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/policy"
)

// statusAnnotation lets one object overrule the restore's choice.
const statusAnnotation = "velero.io/restore-status"

// statusChoice says whose status is restored. Kubernetes' own controllers work theirs out
// again, while a custom resource's may be the only record of something outside the cluster.
type statusChoice struct {
	included, excluded *policy.ResourceSet
	warnings           []string
}

func newStatusChoice(selection *v1alpha1.StatusSelection, known []kube.Resource) (choice statusChoice, err error) {
	if selection == nil {
		return choice, nil
	}
	if len(selection.IncludedResources) > 0 {
		choice.included = new(policy.ResourceSet)
		if *choice.included, err = policy.NewResourceSet("--status-include-resources", selection.IncludedResources, known); err != nil {
			return choice, err
		}
	}
	if len(selection.ExcludedResources) > 0 {
		choice.excluded = new(policy.ResourceSet)
		*choice.excluded, choice.warnings, err = policy.NewExcludedResourceSet("--status-exclude-resources", selection.ExcludedResources, known)
	}
	return choice, err
}

func (c statusChoice) restores(resource kube.Resource, obj kube.Object) bool {
	switch strings.ToLower(strings.TrimSpace(obj.Annotation(statusAnnotation))) {
	case "true":
		return true
	case "false":
		return false
	}
	if c.excluded != nil && c.excluded.Has(resource) {
		return false
	}
	if c.included != nil {
		return c.included.Has(resource)
	}
	return resource.Custom()
}

// putStatus replaces the status of an object that has a status subresource.
func (r *run) putStatus(ctx context.Context, it *item, status json.RawMessage) (kube.Object, error) {
	patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, status)
	return r.cluster.Patch(ctx, it.path()+"/status", types.JSONPatchType, patch, kube.WriteOptions{Manager: unfinishedManager})
}
