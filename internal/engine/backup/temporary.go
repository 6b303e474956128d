package backup

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/tidwall/gjson"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/data/quiesce"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
)

// Runs make objects, change the user's and take some away for a while, and a killed run leaves them so.
// A backup holds the cluster as it would be without all that.

// isTemporary recognises what exists only because of some run.
func isTemporary(resource schema.GroupResource, obj kube.Object) bool {
	if resource == kube.PersistentVolumes {
		claim := obj.Get("spec.claimRef")
		if strings.HasPrefix(claim.Get("namespace").Str, mark.DrillPrefix) || strings.HasPrefix(claim.Get("name").Str, mark.Product+"-"+mark.Mover+"-") {
			return true
		}
	}
	return obj.Label(mark.Temporary) == "true" || csisnapshot.Ours(resource, obj) || quiesce.IsStoppedRevision(resource, obj)
}

// withoutTemporaryChanges undoes what a restore has done to an object for as long as it runs.
func withoutTemporaryChanges(resource schema.GroupResource, obj kube.Object) kube.Object {
	if obj = transform.Final(resource, withoutRestoreManager(resource, obj)); resource != kube.Claims {
		return quiesce.Unstopped(resource, obj)
	}
	if csisnapshot.IsTemporaryName(obj.Get("spec.dataSource.name").Str) {
		obj = obj.Without("spec.dataSource").Without("spec.dataSourceRef")
	}
	for _, key := range []string{transform.UnfilledAnnotation, mark.Replaces, mark.PassedOn, mark.HandedBack} {
		obj = obj.WithoutAnnotation(key)
	}
	return obj.WithoutLabel(mark.Overwriting).WithoutLabel(nodelocal.ClaimLabel)
}

// withoutRestoreManager drops the field manager of an object that a restore has not finished with. A Service keeps
// the entry under Cofferdam's plain name, since only that tells its chosen node ports from allocated ones.
func withoutRestoreManager(resource schema.GroupResource, obj kube.Object) kube.Object {
	const manager = mark.Product + "-restore"
	if !strings.Contains(obj.JSON, `"`+manager+`"`) {
		return obj
	}
	for i, entry := range slices.Backward(obj.Meta("managedFields").Array()) {
		switch path := "metadata.managedFields." + strconv.Itoa(i); {
		case entry.Get("manager").Str != manager:
		case resource == schema.GroupResource{Resource: "services"}:
			obj = obj.With(path+".manager", strconv.Quote(mark.Product))
		default:
			obj = obj.Without(path)
		}
	}
	return obj
}

// withOwnReclaimPolicy undoes the Retain that --replace-lost gives a PersistentVolume while it replaces its claim.
func (c *objectCapture) withOwnReclaimPolicy(ctx context.Context, pv kube.Object) (kube.Object, error) {
	const policy = "spec.persistentVolumeReclaimPolicy"
	if pv.Get(policy).Str != string(corev1.PersistentVolumeReclaimRetain) {
		return pv, nil
	}
	secrets, err := c.restoreSecrets(ctx)
	for _, secret := range secrets {
		old := kube.ParseObject(gjson.GetBytes(secret.Data[mark.LostClaimKey], "oldVolume").Raw)
		if secret.Type == mark.LostClaimType && old.UID() == pv.UID() && old.Get(policy).Exists() {
			return pv.With(policy, old.Get(policy).Raw), nil
		}
	}
	return pv, err
}

// restoreSecrets returns the Secrets in which restores keep what they have taken away.
func (c *objectCapture) restoreSecrets(ctx context.Context) (secrets []*corev1.Secret, err error) {
	select {
	case <-c.secretsDone:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	// Pods, claims and PersistentVolumes are listed in different rounds, so the calls never overlap.
	if !c.secretsListed {
		if c.temporarySecrets, err = c.listLabelled(ctx, kube.Resource{Plural: kube.Secrets.Resource}, slices.Collect(maps.Keys(c.inScope)), mark.Temporary); err != nil {
			return nil, fmt.Errorf("look for what restores have set aside: %w", err)
		}
		c.secretsListed = true
	}
	for _, listed := range c.temporarySecrets {
		if !c.inScope[listed.Namespace] {
			continue
		}
		secret, err := kube.Decode[corev1.Secret](listed)
		if err != nil {
			return nil, fmt.Errorf("read Secret %s/%s: %w", listed.Namespace, listed.Name, err)
		}
		secrets = append(secrets, secret)
	}
	return secrets, nil
}

// takenAway returns the pods or claims that restores have deleted, and keep in Secrets until they make them again.
func (c *objectCapture) takenAway(ctx context.Context, resource schema.GroupResource) (objects []kube.Object, err error) {
	secrets, err := c.restoreSecrets(ctx)
	if err != nil {
		return nil, err
	}
	for _, secret := range secrets {
		if obj := keptIn(secret, resource); obj.Name != "" {
			objects = append(objects, obj)
		}
	}
	return objects, nil
}

// keptIn returns nothing for what is no pod or claim. Anyone in the namespace can write such a Secret,
// so the object is written anew from its type, in which nothing can name another namespace.
func keptIn(secret *corev1.Secret, resource schema.GroupResource) kube.Object {
	var kept metav1.Object
	switch {
	case resource == kube.Pods:
		if pod, err := kube.DecodeUntrusted[corev1.Pod](quiesce.ParkedPod(secret)); err == nil {
			pod.APIVersion, pod.Kind, kept = "v1", "Pod", pod
		}
	case secret.Type == mark.LostClaimType:
		if claim, err := kube.DecodeUntrusted[corev1.PersistentVolumeClaim]([]byte(gjson.GetBytes(secret.Data[mark.LostClaimKey], "claim").Raw)); err == nil {
			metav1.SetMetaDataAnnotation(&claim.ObjectMeta, transform.UnfilledAnnotation, "lost")
			claim.APIVersion, claim.Kind, kept = "v1", "PersistentVolumeClaim", claim
		}
	}
	if kept == nil || len(validation.IsDNS1123Subdomain(kept.GetName())) > 0 {
		return kube.Object{}
	}
	kept.SetNamespace(secret.Namespace)
	text, _ := json.Marshal(kept) // It came from JSON.
	return kube.ParseObject(string(text))
}

// addTakenAway completes a list of pods or claims.
func (l *listing) addTakenAway() error {
	resource := l.resource.GroupResource()
	if resource != kube.Pods && resource != kube.Claims {
		return nil
	}
	objects, err := l.capture.takenAway(l.ctx, resource)
	if err != nil {
		return err
	}
	for _, obj := range objects {
		if l.picked[selection.KeyOf(obj)] {
			continue
		}
		keep, err := l.keep(obj)
		if err == nil && keep {
			err = l.store(obj)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// listLabelled returns the objects with a label that this user may list in some namespaces, and perhaps in others too.
func (r *execution) listLabelled(ctx context.Context, resource kube.Resource, namespaces []string, label string) (all []kube.Object, err error) {
	cluster := r.env.Cluster
	if len(namespaces) > 1 {
		if all, err = cluster.ListLabelled(ctx, resource.Path("v1", "", ""), label); !apierrors.IsForbidden(err) {
			return all, err
		}
	}
	for _, namespace := range namespaces {
		objects, err := cluster.ListLabelled(ctx, resource.Path("v1", namespace, ""), label)
		if err != nil && !apierrors.IsForbidden(err) {
			return nil, err
		}
		all = append(all, objects...)
	}
	return all, nil
}
