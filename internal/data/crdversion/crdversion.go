// Package crdversion gives a CRD the temporary version kube.CreationVersion, and takes it away again.
//
// Either change takes spec.versions from its field managers, whose next server-side apply would then
// conflict. So a second write hands it back, and until then the CRD itself records who they were.
package crdversion

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/gjson"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	definitionsPath = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
	fieldManager    = "cofferdam-temporary-version"
	versionsField   = "fieldsV1.f:spec.f:versions"

	// changedKey is a label, and an annotation that names the restore's Lease. Both stay until the CRD is as it was.
	changedKey = v1alpha1.Group + "/temporary-version"
	// managersAnnotation holds the entries of managedFields that had spec.versions.
	managersAnnotation = v1alpha1.Group + "/version-managers"

	handBackTimeout = 30 * time.Second
)

func index(crd kube.Object) int {
	return slices.IndexFunc(crd.Get("spec.versions.#.name").Array(), func(name gjson.Result) bool { return name.Str == kube.CreationVersion })
}

// Has reports whether a CRD has the temporary version.
func Has(crd kube.Object) bool { return index(crd) >= 0 }

// Holder names the restore that changed a CRD.
func Holder(crd kube.Object) lease.Ref { return lease.ParseRef(crd.Annotation(changedKey)) }

// List returns the CRDs that restores have changed, and not yet put back.
func List(ctx context.Context, cluster *kube.Cluster) ([]kube.Object, error) {
	return cluster.ListLabelled(ctx, definitionsPath, changedKey)
}

// Add gives a CRD the version that describe returns. If that is nil, it changes nothing.
func Add(ctx context.Context, cluster *kube.Cluster, name string, holder lease.Ref, describe func(crd kube.Object) (kube.Fields, error)) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := cluster.Get(ctx, definitionsPath+"/"+name)
		if err != nil {
			return err
		}
		version, err := describe(crd)
		if version == nil {
			return err
		}
		return change(ctx, cluster, crd, holder, kube.Op("add", "/spec/versions/-", version))
	})
}

// Remove puts a CRD back as it was, if the holder's restore was the last to change it.
func Remove(ctx context.Context, cluster *kube.Cluster, name string, holder lease.Ref) error {
	return kube.IgnoreNotFound(retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := cluster.Get(ctx, definitionsPath+"/"+name)
		if err != nil || Holder(crd) != holder {
			return err
		}
		if !Has(crd) {
			return handBack(ctx, cluster, name)
		}
		return change(ctx, cluster, crd, holder, kube.Operation{Op: "remove", Path: fmt.Sprint("/spec/versions/", index(crd))})
	}))
}

func change(ctx context.Context, cluster *kube.Cluster, crd kube.Object, holder lease.Ref, edit kube.Operation) error {
	owners := crd.Meta("managedFields.#(" + versionsField + ")#").Raw
	if holdsVersions(crd) { // the last change was not handed back
		owners = crd.Annotation(managersAnnotation)
	}
	marked := crd.With("metadata.labels."+gjson.Escape(changedKey), `"true"`).
		With("metadata.annotations."+gjson.Escape(changedKey), strconv.Quote(holder.String()))
	annotations := marked.Annotations()
	annotations[managersAnnotation] = owners
	patch := kube.JSONPatch(unchanged(crd), kube.Op("add", "/metadata/labels", marked.Labels()), kube.Op("add", "/metadata/annotations", annotations), edit)
	_, err := cluster.Patch(ctx, definitionsPath+"/"+crd.Name, types.JSONPatchType, patch, kube.WriteOptions{Manager: fieldManager})

	// A request that failed or was cancelled may yet have been carried out.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), handBackTimeout)
	defer cancel()
	if failure := handBack(ctx, cluster, crd.Name); err == nil {
		return failure
	}
	return err
}

func unchanged(crd kube.Object) kube.Operation {
	return kube.Op("replace", "/metadata/resourceVersion", crd.Meta("resourceVersion").Str)
}

func holdsVersions(crd kube.Object) bool {
	return crd.Meta(`managedFields.#(manager=="` + fieldManager + `").` + versionsField).Exists()
}

func handBack(ctx context.Context, cluster *kube.Cluster, name string) error {
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		crd, err := cluster.Get(ctx, definitionsPath+"/"+name)
		if err != nil {
			return err
		}
		wanted := handedBack(crd)
		if wanted.JSON == crd.JSON {
			return nil
		}
		patch := kube.JSONPatch(kube.Op("replace", "/metadata", json.RawMessage(wanted.Get("metadata").Raw))) // with its resourceVersion
		_, err = cluster.Patch(ctx, definitionsPath+"/"+name, types.JSONPatchType, patch, kube.WriteOptions{Manager: fieldManager})
		return err
	})
}

// handedBack returns a CRD whose versions are with their former managers, and that is unmarked unless it has the temporary one.
func handedBack(crd kube.Object) kube.Object {
	if crd.Annotation(changedKey) == "" {
		return crd
	}
	if holdsVersions(crd) { // otherwise somebody has written them since
		for _, former := range gjson.Parse(crd.Annotation(managersAnnotation)).Array() {
			i := slices.IndexFunc(crd.Meta("managedFields").Array(), func(entry gjson.Result) bool {
				const identity = "[manager,operation,apiVersion,subresource]"
				return entry.Get(identity).Raw == former.Get(identity).Raw
			})
			if i < 0 {
				crd = crd.With("metadata.managedFields.-1", former.Raw)
			} else {
				crd = crd.With(fmt.Sprintf("metadata.managedFields.%d.%s", i, versionsField), "{}")
			}
		}
	}
	if i := slices.IndexFunc(crd.Meta("managedFields.#.manager").Array(), func(name gjson.Result) bool { return name.Str == fieldManager }); i >= 0 {
		crd = crd.Without(fmt.Sprint("metadata.managedFields.", i))
	}
	if crd = crd.WithoutAnnotation(managersAnnotation); Has(crd) {
		return crd
	}
	crd = crd.WithoutAnnotation(changedKey).WithoutLabel(changedKey)
	for _, section := range []string{"labels", "annotations"} {
		if len(crd.Meta(section).Map()) == 0 {
			crd = crd.Without("metadata." + section)
		}
	}
	return crd
}

// Final returns a CRD as it will be once it has been put back.
func Final(crd kube.Object) kube.Object {
	if Has(crd) {
		crd = crd.Without(fmt.Sprint("spec.versions.", index(crd)))
	}
	return handedBack(crd)
}
