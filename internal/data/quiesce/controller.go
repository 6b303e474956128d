package quiesce

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/util/retry"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// priorAnnotation holds a stopped controller's prior settings, as JSON.
	priorAnnotation = "cofferdam.dev/stopped"
	// noNodeLabel is on no node, so a DaemonSet that selects it has no pods.
	noNodeLabel = "cofferdam.dev/stopped"
)

// workload is one thing that can be stopped.
type workload interface {
	// name is kind/name.
	name() string
	// isStopped is as of the survey that found it.
	isStopped() bool
	// rehearse asks the API server whether it would allow the changes.
	rehearse(ctx context.Context) error
	stop(ctx context.Context) error
	// start does nothing unless a stop is on record. It makes one attempt.
	start(ctx context.Context) error
}

// switches are the settings that stop a controller. Each kind has some of them.
type switches struct {
	Replicas   *int32                                          `json:"replicas,omitempty"`
	WhenScaled appsv1.PersistentVolumeClaimRetentionPolicyType `json:"whenScaled,omitempty"`
	Suspend    *bool                                           `json:"suspend,omitempty"`
	NoNode     *bool                                           `json:"noNode,omitempty"`
}

// off returns the same switches, set to stop.
func (s switches) off() switches {
	var off switches
	if s.Replicas != nil {
		off.Replicas = new(int32(0))
	}
	// Set in the same write as the replicas, or scaling down would delete the claims.
	if s.WhenScaled != "" {
		off.WhenScaled = appsv1.RetainPersistentVolumeClaimRetentionPolicyType
	}
	if s.Suspend != nil {
		off.Suspend = new(true)
	}
	if s.NoNode != nil {
		off.NoNode = new(true)
	}
	return off
}

func (s switches) areOff() bool {
	return (s.Replicas == nil || *s.Replicas == 0) && (s.Suspend == nil || *s.Suspend) && (s.NoNode == nil || *s.NoNode)
}

func (s switches) specPatch() kube.Fields {
	spec := kube.Fields{}
	if s.Replicas != nil {
		spec["replicas"] = s.Replicas
	}
	if s.WhenScaled != "" {
		spec["persistentVolumeClaimRetentionPolicy"] = kube.Fields{"whenScaled": s.WhenScaled}
	}
	if s.Suspend != nil {
		spec["suspend"] = s.Suspend
	}
	if s.NoNode != nil {
		selector := kube.Fields{noNodeLabel: nil}
		if *s.NoNode {
			selector[noNodeLabel] = "true"
		}
		spec["template"] = kube.Fields{"spec": kube.Fields{"nodeSelector": selector}}
	}
	return spec
}

// controller is a Deployment, StatefulSet, Job or the like, as it was when it was read.
type controller struct {
	kind     string
	meta     metav1.Object
	template *corev1.PodTemplateSpec
	switches switches
	// claimTemplates are the names of a StatefulSet's volumeClaimTemplates.
	claimTemplates []string
	// lagging is set until the controller has acted on the latest spec.
	lagging  bool
	finished bool

	reread func(ctx context.Context) (*controller, error)
	patch  func(ctx context.Context, patch []byte, options metav1.PatchOptions) error
}

func (c *controller) name() string { return strings.ToLower(c.kind) + "/" + c.meta.GetName() }

func (c *controller) isStopped() bool { return c.switches.areOff() }

func (c *controller) prior() (prior switches, recorded bool, err error) {
	text, recorded := c.meta.GetAnnotations()[priorAnnotation]
	if !recorded {
		return c.switches, false, nil
	}
	if err := json.Unmarshal([]byte(text), &prior); err != nil {
		return prior, true, fmt.Errorf("its annotation %s is damaged: %w", priorAnnotation, err)
	}
	return prior, true, nil
}

func (c *controller) rehearse(ctx context.Context) error {
	return c.switchOff(ctx, metav1.PatchOptions{DryRun: []string{metav1.DryRunAll}})
}

func (c *controller) stop(ctx context.Context) error { return c.switchOff(ctx, metav1.PatchOptions{}) }

func (c *controller) switchOff(ctx context.Context, options metav1.PatchOptions) error {
	edit := func(now *controller) error {
		prior, recorded, err := now.prior()
		if err != nil || now.isStopped() {
			return err
		}
		if recorded {
			// Someone has started it since a killed run, and their settings are the newer.
			prior.Replicas, prior.Suspend = now.switches.Replicas, now.switches.Suspend
			prior.WhenScaled = cmp.Or(now.switches.WhenScaled, prior.WhenScaled)
		}
		record, err := json.Marshal(prior)
		if err != nil {
			return err
		}
		return now.set(ctx, prior.off(), new(string(record)), options)
	}
	return retry.RetryOnConflict(backoff, func() error { return c.change(ctx, edit) })
}

func (c *controller) start(ctx context.Context) error {
	return c.change(ctx, func(now *controller) error {
		prior, recorded, err := now.prior()
		if err != nil || !recorded {
			return err
		}
		if !now.isStopped() {
			// Scaling it down from where someone put it could delete claims.
			prior.Replicas = maxReplicas(prior.Replicas, now.switches.Replicas)
		}
		return now.set(ctx, prior, nil, metav1.PatchOptions{})
	})
}

func maxReplicas(a, b *int32) *int32 {
	if a == nil || b == nil {
		return a
	}
	return new(max(*a, *b))
}

// change applies an edit to the controller as it is now, if it still exists.
func (c *controller) change(ctx context.Context, edit func(now *controller) error) error {
	now, err := c.reread(ctx)
	if err == nil {
		err = edit(now)
	}
	return kube.IgnoreNotFound(err)
}

// set writes the switches and the record of their prior state together.
func (c *controller) set(ctx context.Context, to switches, record *string, options metav1.PatchOptions) error {
	patch := kube.Fields{
		"metadata": kube.Fields{"resourceVersion": c.meta.GetResourceVersion(), "annotations": kube.Fields{priorAnnotation: record}},
		"spec":     to.specPatch(),
	}.JSON()
	options.FieldManager = "cofferdam"
	return c.patch(ctx, patch, options)
}

// resourceClient is the part of client-go's typed clients that is the same for every kind.
type resourceClient[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (*T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, data []byte, options metav1.PatchOptions, subresources ...string) (*T, error)
}

// adapt turns the objects of one kind into controllers.
func adapt[T any](client resourceClient[T], objects []T, describe func(*T) *controller) []*controller {
	var bind func(object *T) *controller
	bind = func(object *T) *controller {
		c := describe(object)
		c.reread = func(ctx context.Context) (*controller, error) {
			now, err := client.Get(ctx, c.meta.GetName(), metav1.GetOptions{})
			if err != nil {
				return nil, err
			}
			return bind(now), nil
		}
		c.patch = func(ctx context.Context, patch []byte, options metav1.PatchOptions) error {
			_, err := client.Patch(ctx, c.meta.GetName(), types.MergePatchType, patch, options)
			return err
		}
		return c
	}
	controllers := make([]*controller, len(objects))
	for i := range objects {
		controllers[i] = bind(&objects[i])
	}
	return controllers
}
