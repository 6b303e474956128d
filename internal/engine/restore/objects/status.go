package objects

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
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
		if *choice.included, err = policy.NewResourceSet(option.StatusIncludeResources.String(), selection.IncludedResources, known); err != nil {
			return choice, err
		}
	}
	if len(selection.ExcludedResources) > 0 {
		choice.excluded = new(policy.ResourceSet)
		*choice.excluded, choice.warnings, err = policy.NewExcludedResourceSet(option.StatusExcludeResources.String(), selection.ExcludedResources, known)
	}
	return choice, err
}

// statusWish is what the user has said about one object's status.
type statusWish uint8

const (
	statusUnmentioned statusWish = iota
	statusWanted
	statusRefused
)

func (c statusChoice) choose(it *Item, d *Desired, obj kube.Object) statusWish {
	resource := it.Kind.Captured
	switch annotation := strings.ToLower(strings.TrimSpace(obj.Annotation(statusAnnotation))); {
	case annotation == "true":
		return statusWanted
	case annotation == "false", c.excluded != nil && c.excluded.Has(resource):
		return statusRefused
	case c.included != nil && c.included.Has(resource), c.included == nil && d.treatment.Status == operators.StatusKeep:
		return statusWanted
	case c.included != nil || !resource.Custom() || d.treatment.Status == operators.StatusDrop:
		return statusUnmentioned
	case it.besideOriginal && len(obj.Get("status").Map()) > 0:
		d.warnings = append(d.warnings, fmt.Sprintf("its status was left out, since its operator would take what the original uses for the clone's own; %s restores it",
			option.StatusIncludeResources))
		return statusUnmentioned
	}
	return statusWanted
}

// takeStatus moves the status that is to be restored out of the object, unless it is an ordinary
// field there. whole says that it is all of the status, whose field managers then come back too.
func (d *Desired) takeStatus(k *kind, wish statusWish) (whole bool, err error) {
	status, _ := d.Obj.Object["status"].(map[string]any)
	wanted := wish == statusWanted || wish == statusUnmentioned && d.statusModified
	if d.inlineStatus = wanted && d.Obj.Object["status"] != nil && !k.served.StatusSubresource; d.inlineStatus {
		return false, nil
	}
	switch {
	case k.statusForbidden:
		if wanted && len(status) > 0 {
			d.warnings = append(d.warnings, "its status was left out, since the restore's author may not write it")
		}
		status = nil
	case wanted:
	case k.Name == kube.Jobs && wish != statusRefused:
		status = transform.JobProgress(d.Obj)
	default:
		status = nil
	}
	delete(d.Obj.Object, "status")
	if d.original != nil {
		delete(d.original.Object, "status")
	}
	if len(status) > 0 {
		d.status, err = json.Marshal(status)
	}
	return wanted && d.status != nil, err
}

// putStatus replaces the status of an object that has a status subresource.
func (r *Restorer) putStatus(ctx context.Context, it *Item, status json.RawMessage) (kube.Object, error) {
	patch := kube.JSONPatch(kube.Op("add", "/status", status))
	live, err := r.Cluster.Patch(ctx, it.Path()+"/status", types.JSONPatchType, patch, kube.WriteOptions{Manager: UnfinishedManager})
	if err != nil {
		return live, err
	}
	return live, it.compareStatus(status, live)
}

func (it *Item) compareStatus(status json.RawMessage, live kube.Object) error {
	sent, err := kube.ParseObject(string(kube.Fields{"apiVersion": live.Get("apiVersion").Str, "kind": live.Get("kind").Str, "status": status}.JSON())).Unstructured()
	if err != nil {
		return err
	}
	return it.compare(sent, live)
}
