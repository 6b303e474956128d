package drill

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/provision"
	"cofferdam.dev/cofferdam/internal/kube"
)

// A volume that is provisioned after its claim has gone is deleted at once, before a drill can judge
// it. So a claim that is waiting for its volume is kept by a finalizer until that has been settled.
const (
	awaitingFinalizer = v1alpha1.Group + "/drill-awaits-volume"
	// waitAnnotation says for how long after its deletion.
	waitAnnotation = v1alpha1.Group + "/drill-waits"
	// idleWait is for a provisioner that is not known to be working on the claim.
	idleWait = 30 * time.Second
	// busyWait is for one that is. It outlasts a drill, so a later one lets the claim go.
	busyWait = time.Hour
)

// mayYetSucceed matches the failures after which a driver carries on by itself.
var mayYetSucceed = regexp.MustCompile(`DeadlineExceeded|Aborted|Unavailable|Canceled|deadline exceeded`)

func (r *removal) listClaims(ctx context.Context, namespaces []corev1.Namespace) (all []kube.Object, err error) {
	for _, namespace := range namespaces {
		claims, err := r.env.Cluster.ListAll(ctx, kube.ClaimsPath(namespace.Name))
		if apierrors.IsForbidden(err) && !r.inherited { // then this drill has made none
			continue
		}
		if err != nil {
			return nil, err
		}
		all = append(all, claims...)
	}
	return all, nil
}

// keepOrRelease puts the finalizer on a claim, or takes it off. It comes after settleDisks.
func (r *removal) keepOrRelease(ctx context.Context, claim kube.Object) error {
	var finalizers []string
	for _, finalizer := range claim.Meta("finalizers").Array() {
		finalizers = append(finalizers, finalizer.Str)
	}
	var wait time.Duration
	switch held := slices.Index(finalizers, awaitingFinalizer); {
	case held >= 0 && (r.settled[claim.UID()] || claim.Deleting() && !volumeMayCome(claim)):
		finalizers = slices.Delete(finalizers, held, held+1)
	case held < 0 && !claim.Deleting() && !r.settled[claim.UID()] && r.wouldBeErased(ctx, claim):
		finalizers, wait = append(finalizers, awaitingFinalizer), r.waitFor(ctx, claim)
	default:
		return nil
	}
	patch := kube.MergePatch(kube.Fields{
		"resourceVersion": claim.Meta("resourceVersion").Str, "finalizers": finalizers, "annotations": kube.Fields{waitAnnotation: wait.String()},
	}, "metadata")
	_, err := r.env.Cluster.Patch(ctx, kube.ClaimsPath(claim.Namespace)+"/"+claim.Name, types.MergePatchType, patch, asDrill)
	return kube.IgnoreNotFound(err)
}

// wouldBeErased reports whether a late volume of a claim could be a directory that its provisioner deletes. In doubt it is true.
func (r *removal) wouldBeErased(ctx context.Context, claim kube.Object) bool {
	name := cmp.Or(claim.Annotation(corev1.BetaStorageClassAnnotation), claim.Get("spec.storageClassName").Str)
	class, err := r.env.Cluster.Typed.StorageV1().StorageClasses().Get(ctx, name, metav1.GetOptions{})
	return err != nil || *class.ReclaimPolicy == corev1.PersistentVolumeReclaimDelete && !isDevice(ctx, r.env.Cluster, class.Provisioner, claim)
}

// volumeMayCome is for a claim that is being deleted.
func volumeMayCome(claim kube.Object) bool {
	wait, err := time.ParseDuration(claim.Annotation(waitAnnotation))
	handedOver := claim.Annotation(provision.ProvisionerAnnotation)+claim.Annotation(kube.SelectedNodeAnnotation) != ""
	return err == nil && handedOver && time.Since(claim.Meta("deletionTimestamp").Time()) < wait
}

// waitFor goes by what a claim's provisioner last said. Events go with their namespace, so it cannot be asked later.
func (r *removal) waitFor(ctx context.Context, claim kube.Object) time.Duration {
	events, err := r.env.Cluster.Typed.CoreV1().Events(claim.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(claim.UID())})
	if err != nil {
		return busyWait
	}
	var begun, failed metav1.Time
	for _, event := range events.Items {
		switch {
		case event.Reason == "ProvisioningFailed" && !mayYetSucceed.MatchString(event.Message) && failed.Before(&event.LastTimestamp):
			failed = event.LastTimestamp
		case event.Reason == "Provisioning" && begun.Before(&event.LastTimestamp):
			begun = event.LastTimestamp
		}
	}
	if failed.Before(&begun) {
		return busyWait
	}
	return idleWait
}
