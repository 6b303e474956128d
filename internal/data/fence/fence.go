// Package fence has the API server refuse some writes for a while, through a ValidatingAdmissionPolicy.
// That holds any controller back from a few objects, wherever it runs, and leaves its other work alone.
package fence

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	policiesPath = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies"
	bindingsPath = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings"

	fenceLabel       = "cofferdam.dev/fence"
	coversAnnotation = "cofferdam.dev/covers"
	holderAnnotation = "cofferdam.dev/lease"

	// The API server looks for policies once a second.
	usualLag     = 2 * time.Second
	lagTimeout   = 10 * time.Second
	pollInterval = 100 * time.Millisecond
)

// ErrNotEnforced means that the fence is stored, and has no effect.
var ErrNotEnforced = errors.New("the API server does not enforce ValidatingAdmissionPolicies")

// Fence is a set of refusals.
type Fence struct {
	// Covers names what it protects, by which a run finds the fences of killed runs.
	Covers []string
	// Holder names the Lease of the run that needs it.
	Holder lease.Ref
	// Namespace exists, and is where the fence is tried out. With Confined, the fence applies only there, and goes when the namespace does.
	Namespace string
	Confined  bool

	Rules []admissionv1.NamedRuleWithOperations
	// Exempt and Refuse are CEL. A request that is not exempt is refused if any of Refuse is true.
	Exempt string
	Refuse []string
	// Why begins the message of a refusal.
	Why string
}

// Rule matches some operations on some resources of a group, at any version.
func Rule(group string, resources []string, operations ...admissionv1.OperationType) admissionv1.NamedRuleWithOperations {
	return admissionv1.NamedRuleWithOperations{RuleWithOperations: admissionv1.RuleWithOperations{
		Operations: operations, Rule: admissionv1.Rule{APIGroups: []string{group}, APIVersions: []string{"*"}, Resources: resources},
	}}
}

// List writes strings as a CEL list.
func List(values []string) string {
	quoted := make([]string, len(values))
	for i, value := range values {
		quoted[i] = strconv.Quote(value)
	}
	return "[" + strings.Join(quoted, ", ") + "]"
}

// name differs between fences that differ, so that one is never taken for an earlier one.
func (f *Fence) name() string {
	text, _ := json.Marshal(f) // it has only strings
	return "cofferdam-fence-" + mark.Digest(string(text))
}

// Rehearse asks the API server whether it would take the fence.
func (f *Fence) Rehearse(ctx context.Context, cluster *kube.Cluster) error {
	return f.create(ctx, cluster, true)
}

// Raise returns once the fence is in force. Whatever it returns, the caller must call Lower.
func (f *Fence) Raise(ctx context.Context, cluster *kube.Cluster) error {
	if err := f.create(ctx, cluster, false); err != nil {
		return err
	}
	inForce, err := await(ctx, cluster, f.Namespace, f.name(), true)
	if err == nil && !inForce {
		err = ErrNotEnforced
	}
	return err
}

func (f *Fence) create(ctx context.Context, cluster *kube.Cluster, dryRun bool) error {
	name := f.name()
	meta := metav1.ObjectMeta{
		Name:        name,
		Labels:      map[string]string{mark.Temporary: "true", mark.ManagedBy: mark.Product, fenceLabel: f.Namespace},
		Annotations: map[string]string{coversAnnotation: strings.Join(f.Covers, ","), holderAnnotation: f.Holder.String()},
	}
	match := &admissionv1.MatchResources{ResourceRules: append(slices.Clone(f.Rules), Rule("", []string{"configmaps"}, admissionv1.Create))}
	if f.Confined {
		namespace, err := cluster.Get(ctx, kube.NamespacesPath+"/"+f.Namespace)
		if err != nil {
			return err
		}
		meta.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: namespace.Name, UID: namespace.UID()}}
		match.NamespaceSelector = &metav1.LabelSelector{MatchLabels: map[string]string{corev1.LabelMetadataName: f.Namespace}}
	}
	policy := admissionv1.ValidatingAdmissionPolicy{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicySpec{
		// An object on which an expression fails is not one of those meant.
		FailurePolicy: new(admissionv1.Ignore), MatchConstraints: match,
		Validations: []admissionv1.Validation{{Expression: fmt.Sprintf("!(has(request.name) && request.name == %q)", name)}},
	}}
	for _, refuse := range f.Refuse {
		policy.Spec.Validations = append(policy.Spec.Validations, admissionv1.Validation{
			Expression: fmt.Sprintf("(%s) || !(%s)", f.Exempt, refuse),
			// Some operators answer Invalid, the default, by deleting the object and making it anew.
			Reason:  new(metav1.StatusReasonForbidden),
			Message: f.Why + "; if that restore was killed, run it again, or else: " + Standing{Name: name}.Command(),
		})
	}
	binding := admissionv1.ValidatingAdmissionPolicyBinding{ObjectMeta: meta, Spec: admissionv1.ValidatingAdmissionPolicyBindingSpec{
		PolicyName: name, ValidationActions: []admissionv1.ValidationAction{admissionv1.Deny},
	}}
	// The policy comes first and goes last, since Lower finds the binding through it.
	for _, part := range []struct {
		path   string
		object any
	}{{policiesPath, policy}, {bindingsPath, binding}} {
		body, err := json.Marshal(part.object)
		if err == nil {
			_, err = cluster.Create(ctx, part.path, body, kube.WriteOptions{Manager: mark.Product, DryRun: dryRun})
		}
		if err != nil && !apierrors.IsAlreadyExists(err) {
			return err
		}
	}
	return nil
}

// Lower removes the fences that cover any of some things, and returns once they are out of force.
// A user who may not list them has raised none.
func Lower(ctx context.Context, cluster *kube.Cluster, covers ...string) error {
	return LowerOthers(ctx, cluster, nil, covers)
}

// LowerOthers is Lower for all but one fence, which may be nil.
func LowerOthers(ctx context.Context, cluster *kube.Cluster, kept *Fence, covers []string) error {
	all, err := All(ctx, cluster)
	for _, s := range all {
		if !s.CoversAny(covers) || kept != nil && kept.name() == s.Name {
			continue
		}
		if err := s.Lower(ctx, cluster); err != nil {
			return err
		}
	}
	return err
}

// Standing is a fence that was found in the cluster.
type Standing struct {
	Name   string
	Covers []string
	Holder lease.Ref

	namespace string
}

// All returns every run's fences, or none to a user who may not list them.
func All(ctx context.Context, cluster *kube.Cluster) (all []Standing, err error) {
	policies, err := cluster.ListLabelled(ctx, policiesPath, fenceLabel)
	if apierrors.IsForbidden(err) || apierrors.IsNotFound(err) {
		return nil, nil
	}
	for _, policy := range policies {
		all = append(all, Standing{
			Name: policy.Name, Covers: strings.Split(policy.Annotation(coversAnnotation), ","),
			Holder: lease.ParseRef(policy.Annotation(holderAnnotation)), namespace: policy.Label(fenceLabel),
		})
	}
	return all, err
}

// CoversAny reports whether the fence protects any of some things.
func (s Standing) CoversAny(things []string) bool {
	return slices.ContainsFunc(s.Covers, func(thing string) bool { return slices.Contains(things, thing) })
}

// Command is how a user removes the fence.
func (s Standing) Command() string {
	return "kubectl delete validatingadmissionpolicy,validatingadmissionpolicybinding " + s.Name
}

// Lower removes the fence, and returns once it is out of force.
func (s Standing) Lower(ctx context.Context, cluster *kube.Cluster) error {
	for _, path := range []string{bindingsPath, policiesPath} {
		if err := cluster.Delete(ctx, path+"/"+s.Name); err != nil {
			return fmt.Errorf("remove ValidatingAdmissionPolicy %s and its binding: %w", s.Name, err)
		}
	}
	_, err := await(ctx, cluster, s.namespace, s.Name, false)
	return err
}

// await sends dry runs of a ConfigMap that has the fence's name, which the fence refuses, until it is in force or out of it.
func await(ctx context.Context, cluster *kube.Cluster, namespace, name string, inForce bool) (reached bool, err error) {
	probe := kube.Fields{"metadata": kube.Fields{"name": name}}.JSON()
	for deadline := time.Now().Add(lagTimeout); time.Now().Before(deadline); {
		_, err := cluster.Create(ctx, kube.NamespacesPath+"/"+namespace+"/configmaps", probe, kube.WriteOptions{Manager: mark.Product, DryRun: true})
		if kube.Fatal(ctx, err) {
			return false, err
		}
		refused := err != nil && strings.Contains(err.Error(), "ValidatingAdmissionPolicy '"+name+"'")
		if err != nil && !refused { // another refusal hides the answer
			return true, kube.Sleep(ctx, usualLag)
		}
		if refused == inForce {
			return true, nil
		}
		if err := kube.Sleep(ctx, pollInterval); err != nil {
			return false, err
		}
	}
	return false, nil
}
