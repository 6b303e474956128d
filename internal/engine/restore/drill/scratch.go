package drill

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

const (
	// idLabel is on a drill's namespaces. Drills of different versions sweep by it, so it never changes.
	idLabel = v1alpha1.Group + "/drill"
	// leaseAnnotation names the drill's Lease, which is in the namespace of its movers.
	leaseAnnotation = v1alpha1.Group + "/lease"
	policyName      = "cofferdam-deny-all"

	pollInterval   = 500 * time.Millisecond
	removalTimeout = 5 * time.Minute
)

var asDrill = kube.WriteOptions{Manager: "cofferdam-drill"}

// scratch is the namespaces of one drill.
type scratch struct {
	env run.Env
	id  string
	// lease is nil if the drill was another process's.
	lease *lease.Lease
	// inherited says that the drill was another process's.
	inherited bool
}

func newScratch(env run.Env) scratch { return scratch{env: env, id: rand.String(6)} }

func (s scratch) prefix() string { return mark.DrillPrefix + s.id + "-" }

func (s scratch) mapping(namespaces []string) map[string]string {
	names := map[string]string{}
	for _, name := range namespaces {
		names[name] = catalog.Label(s.prefix() + name)
	}
	return names
}

// create makes a namespace, and cuts it off before anything is put there. Of the original's labels
// it gets only the Pod Security levels: others may be what policies and controllers trust.
func (s scratch) create(ctx context.Context, name string, savedLabels map[string]string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx, cancel := run.CleanupContext(ctx) // a creation that is cut short has an unknown result
	defer cancel()
	labels := map[string]string{idLabel: s.id, mark.ManagedBy: mark.Product, policy.ExcludeLabel: "true"}
	for key, value := range savedLabels {
		if strings.HasPrefix(key, "pod-security.kubernetes.io/") {
			labels[key] = value
		}
	}
	err := post(ctx, s.env.Cluster, kube.NamespacesPath, &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels, Annotations: map[string]string{leaseAnnotation: s.lease.Ref().String()}},
	})
	if err != nil {
		return fmt.Errorf("make the scratch namespace %s: %w", name, err)
	}
	err = post(ctx, s.env.Cluster, "/apis/networking.k8s.io/v1/namespaces/"+name+"/networkpolicies", &networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: policyName},
		Spec:       networkingv1.NetworkPolicySpec{PolicyTypes: []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}},
	})
	if err != nil {
		return fmt.Errorf("cut off the scratch namespace %s: %w", name, err)
	}
	return nil
}

// post creates an object whose name nobody else would choose, so one that exists is from a try whose answer was lost.
func post(ctx context.Context, cluster *kube.Cluster, collection string, object metav1.Object) error {
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if _, err = cluster.Create(ctx, collection, body, asDrill); apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// byDrill returns the scratch namespaces that exist, by the id of their drill.
func byDrill(ctx context.Context, cluster *kube.Cluster) (map[string][]corev1.Namespace, error) {
	list, err := cluster.Typed.CoreV1().Namespaces().List(ctx, metav1.ListOptions{LabelSelector: idLabel})
	if err != nil {
		return nil, fmt.Errorf("list scratch namespaces: %w", err)
	}
	drills := map[string][]corev1.Namespace{}
	for _, namespace := range list.Items {
		// A label alone, which may have been copied, is no licence to delete a namespace.
		if s := (scratch{id: namespace.Labels[idLabel]}); strings.HasPrefix(namespace.Name, s.prefix()) {
			drills[s.id] = append(drills[s.id], namespace)
		}
	}
	return drills, nil
}

// removal is the cleaning up after one drill.
type removal struct {
	scratch

	// born remembers when each namespace was made.
	born map[string]time.Time
	// spared has a warning for each disk whose storage stays, and each namespace that does.
	spared map[string]string
	// settled has the claims whose disks have been dealt with.
	settled map[types.UID]bool
	// spares has the disks that were not made for the drill, as they were found.
	spares map[string]kube.Object
	// needSecrets says that some disks must go before the namespaces, which have their Secrets.
	needSecrets bool
}

// remove deletes the namespaces, and waits until they and their disks are gone. It works after ctx was cancelled.
func (s scratch) remove(ctx context.Context) (warnings []string, err error) {
	r := &removal{scratch: s, born: map[string]time.Time{}, spared: map[string]string{}, settled: map[types.UID]bool{}, spares: map[string]kube.Object{}}
	err = r.run(ctx)
	return slices.Sorted(maps.Values(r.spared)), err
}

func (r *removal) run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	for {
		left, err := r.removeOnce(ctx)
		if err == nil && len(left) == 0 {
			return nil
		}
		if apierrors.IsForbidden(err) || apierrors.IsUnauthorized(err) {
			return err
		}
		if kube.Sleep(ctx, pollInterval) != nil {
			return errors.Join(fmt.Errorf("not gone after %s: %s", removalTimeout, strings.Join(left, ", ")), err)
		}
	}
}

// removeOnce returns what is left.
func (r *removal) removeOnce(ctx context.Context) (left []string, err error) {
	drills, err := byDrill(ctx, r.env.Cluster)
	if err != nil {
		return nil, err
	}
	var living []corev1.Namespace
	for _, namespace := range drills[r.id] {
		r.born[namespace.Name] = namespace.CreationTimestamp.Time
		switch {
		case namespace.DeletionTimestamp == nil:
			living = append(living, namespace)
		case awaitsOnlyAnAPI(namespace):
			r.spared[namespace.Name] = fmt.Sprintf("namespace %s is empty, and goes once every API of the cluster answers again", namespace.Name)
			continue
		}
		left = append(left, "namespace "+namespace.Name)
	}
	claims, err := r.listClaims(ctx, drills[r.id])
	if err != nil {
		return left, err
	}
	// Disks are looked for before the namespaces go, while a claim waits for one, and at the end.
	waiting := slices.ContainsFunc(claims, func(claim kube.Object) bool { return !r.settled[claim.UID()] })
	if len(r.born) > 0 && (len(living) > 0 || waiting || len(left) == 0) {
		disks, err := r.settleDisks(ctx, len(claims) > 0)
		if left = append(left, disks...); err != nil {
			return left, err
		}
	}
	for _, claim := range claims {
		if err := r.keepOrRelease(ctx, claim); err != nil {
			return left, err
		}
	}
	for _, namespace := range living {
		if r.needSecrets {
			core, all := r.env.Cluster.Typed.CoreV1(), metav1.ListOptions{}
			err := errors.Join(core.Pods(namespace.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, all),
				core.PersistentVolumeClaims(namespace.Name).DeleteCollection(ctx, metav1.DeleteOptions{}, all))
			if err != nil {
				return left, err
			}
			continue
		}
		only := metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(namespace.UID))}
		if err := r.env.Cluster.Typed.CoreV1().Namespaces().Delete(ctx, namespace.Name, only); err != nil && !apierrors.IsNotFound(err) {
			return left, err
		}
	}
	return left, nil
}

// awaitsOnlyAnAPI is true of a namespace that Kubernetes has emptied, and keeps because an aggregated API is down.
func awaitsOnlyAnAPI(namespace corev1.Namespace) bool {
	has := func(kind corev1.NamespaceConditionType, status corev1.ConditionStatus) bool {
		return slices.ContainsFunc(namespace.Status.Conditions, func(c corev1.NamespaceCondition) bool { return c.Type == kind && c.Status == status })
	}
	return has(corev1.NamespaceDeletionDiscoveryFailure, corev1.ConditionTrue) && has(corev1.NamespaceContentRemaining, corev1.ConditionFalse)
}
