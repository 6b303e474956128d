package hook

import (
	"context"
	"fmt"
	"math"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
)

// Command is the first argument with which the guard's pod runs cofferdam.
const Command = "hook-deadline"

const (
	component = Command
	jobLabel  = batchv1.JobNameLabel
	// imageUser is the unprivileged user of Cofferdam's image.
	imageUser = 65532
	// nodeLossSeconds replaces Kubernetes' five minutes of waiting for a node that is down.
	nodeLossSeconds = 10
)

// execRole names the guard's Role and RoleBinding in a workload's namespace.
func execRole(guard string) string { return guard + "-exec" }

// deploy makes the guard's objects. The store comes first, and lists or owns all the others.
func (g *guard) deploy(ctx context.Context, run lease.Ref) error {
	g.run = run
	// A creation that is cut short has an unknown result.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
	defer cancel()
	ours, create := g.config.Namespace, metav1.CreateOptions{}
	object, err := g.hookStore.client.Create(ctx, &corev1.ConfigMap{ObjectMeta: g.meta(g.name), Data: map[string]string{
		stateKey: storeOpen, leaseKey: run.String(), namespacesKey: strings.Join(g.namespaces, " "),
	}}, create)
	if err != nil {
		return err
	}
	g.listen(ctx)
	owned := g.meta(g.name, metav1.OwnerReference{APIVersion: "v1", Kind: "ConfigMap", Name: g.name, UID: object.UID})
	if _, err := g.client.CoreV1().ServiceAccounts(ours).Create(ctx, &corev1.ServiceAccount{ObjectMeta: owned}, create); err != nil {
		return err
	}
	// It may read any Lease, since the store passes to whichever run cleans up after this one.
	err = g.grant(ctx, ours, owned, rule("", "configmaps", []string{g.name}, "get", "patch", "delete"), rule(coordinationv1.GroupName, "leases", nil, "get"))
	if err != nil {
		return err
	}
	job := g.job(owned)
	g.fitter().FitJob(ctx, job)
	if _, err := g.client.BatchV1().Jobs(ours).Create(ctx, job, create); err != nil {
		return err
	}
	for _, namespace := range g.namespaces {
		role, pods := execRole(g.name), g.pods[namespace]
		err := g.grant(ctx, namespace, g.meta(role),
			rule("", "pods", pods, "get"), rule("", "pods/exec", pods, "get", "create"),
			rule("", "events", nil, "create"), rule(rbacv1.GroupName, "roles", []string{role}, "delete"))
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *guard) fitter() *podlabel.Fitter {
	return &podlabel.Fitter{Client: g.client, Given: g.config.Mover.Labels, Workloads: g.config.Workloads}
}

// Rehearse returns admission's refusal of the guard's pod, if the hooks need one. It stores nothing.
func Rehearse(ctx context.Context, config Config, sets []Set) error {
	if err := checkAuthor(ctx, config.Author, sets); err != nil || config.Image == "" || len(podsWithPostHooks(sets)) == 0 {
		return err
	}
	r, err := newRunner(ctx, config, nil)
	if err != nil {
		return err
	}
	defer r.exec.Close()
	g := r.newGuard("cofferdam-hooks", nil)
	pod := podlabel.PodOf(g.job(g.meta(g.name)))
	pod.Spec.ServiceAccountName = "" // its own does not exist yet
	return guardError(g.fitter().Fit(ctx, pod, nil))
}

func rule(group, resource string, names []string, verbs ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{APIGroups: []string{group}, Resources: []string{resource}, ResourceNames: names, Verbs: verbs}
}

// grant gives the guard rights in one namespace. The binding goes when its Role does.
func (g *guard) grant(ctx context.Context, namespace string, meta metav1.ObjectMeta, rules ...rbacv1.PolicyRule) error {
	role, err := g.client.RbacV1().Roles(namespace).Create(ctx, &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	if err == nil {
		_, err = g.client.RbacV1().RoleBindings(namespace).Create(ctx, &rbacv1.RoleBinding{
			ObjectMeta: g.meta(role.Name, metav1.OwnerReference{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "Role", Name: role.Name, UID: role.UID}),
			RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "Role", Name: role.Name},
			Subjects:   []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: g.config.Namespace, Name: g.name}},
		}, metav1.CreateOptions{})
	}
	if err != nil {
		return fmt.Errorf("give it rights in namespace %s: %w", namespace, err)
	}
	return nil
}

func (g *guard) meta(name string, owners ...metav1.OwnerReference) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: name, OwnerReferences: owners,
		Labels:      map[string]string{mark.Temporary: "true", mark.Component: component, mark.ManagedBy: mark.Product},
		Annotations: map[string]string{mark.Run: g.config.runName(), mark.RunUID: g.config.Run.UID},
	}
}

func (g *guard) job(meta metav1.ObjectMeta) *batchv1.Job {
	podMeta := g.meta("")
	podMeta.Labels["sidecar.istio.io/inject"] = "false"
	podMeta.Annotations["linkerd.io/inject"] = "disabled"
	settings := g.config.Mover
	spec := corev1.PodSpec{
		ServiceAccountName: g.name, RestartPolicy: corev1.RestartPolicyOnFailure, EnableServiceLinks: new(false),
		TerminationGracePeriodSeconds: new(int64(5)),
		PriorityClassName:             settings.PriorityClassName,
		NodeSelector:                  map[string]string{corev1.LabelOSStable: "linux"},
		SecurityContext: &corev1.PodSecurityContext{
			RunAsNonRoot: new(true), RunAsUser: new(int64(imageUser)), RunAsGroup: new(int64(imageUser)),
			SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
		},
		Containers: []corev1.Container{{
			Name: "guard", Image: g.config.Image, ImagePullPolicy: corev1.PullIfNotPresent,
			Args: []string{Command, g.config.Namespace, g.name},
			Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{
				corev1.ResourceCPU: resource.MustParse("10m"), corev1.ResourceMemory: resource.MustParse("48Mi"),
			}},
			SecurityContext: &corev1.SecurityContext{
				AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
				Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
			},
			TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
		}},
	}
	for _, name := range settings.ImagePullSecrets {
		spec.ImagePullSecrets = append(spec.ImagePullSecrets, corev1.LocalObjectReference{Name: name})
	}
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
			Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(nodeLossSeconds)),
		})
	}
	spec.Tolerations = append(spec.Tolerations, settings.Tolerations...)
	meta.Namespace = g.config.Namespace
	return &batchv1.Job{ObjectMeta: *meta.DeepCopy(), Spec: batchv1.JobSpec{
		BackoffLimit: new(int32(math.MaxInt16)), Template: corev1.PodTemplateSpec{ObjectMeta: podMeta, Spec: spec},
	}}
}
