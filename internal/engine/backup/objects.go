package backup

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	parallelLists = 6
	// Up to this many needed objects are fetched by name: all of a cluster's CRDs can be 100 MB.
	fetchByNameLimit = 16
)

// objectCapture lists each resource once and stores what is picked.
type objectCapture struct {
	*execution
	*scope
	picker *selection.Picker
	task   progress.Task
	seen   atomic.Int64

	mu        sync.Mutex // guards the fields below, and run's report and count
	forbidden []string
	claims    []*corev1.PersistentVolumeClaim
	// pods is nil until pods have been listed.
	pods     *podSink
	labelled map[selection.Key][]labelledClaim
	// volumes gets its keys from the claims, and its values in a later round.
	volumes       volumeSink
	volumesListed bool
	// temporarySecrets may hold pods and claims that restores have deleted.
	temporarySecrets []kube.Object
	secretsListed    bool
	// secretsDone is closed once Secrets have had their turn.
	secretsDone chan struct{}
}

func newObjectCapture(r *execution, s *scope) *objectCapture {
	r.lasting, r.ownedClaims, r.shares = map[string]int64{}, map[string]bool{}, map[string]*repository.Share{}
	for _, namespace := range s.namespaces {
		r.lasting[namespace.Name] = 0
		r.shares[namespace.Name] = &repository.Share{Namespace: strings.Clone(namespace.Name), UID: types.UID(strings.Clone(string(namespace.UID())))}
	}
	return &objectCapture{execution: r, scope: s, picker: selection.New(s.filter, s.catalog.Resources), volumes: volumeSink{}, secretsDone: make(chan struct{})}
}

func (c *objectCapture) captureAll(ctx context.Context) (err error) {
	c.task = c.env.Reporter().Start("objects", progress.Objects)
	defer func() { c.task.Finish(err) }()
	for _, round := range selection.Rounds(c.catalog.Resources) {
		for _, batch := range c.batches(round) {
			group, ctx := errgroup.WithContext(ctx)
			group.SetLimit(parallelLists)
			for _, resource := range batch {
				group.Go(func() error { return c.capture(ctx, resource) })
			}
			if err := group.Wait(); err != nil {
				return err
			}
		}
	}
	if len(c.forbidden) > 0 {
		return fmt.Errorf("missing RBAC: this user may not list %s; grant get and list, or leave them out with %s",
			badinput.Enumerate(c.forbidden), option.ExcludeResources)
	}
	if c.captured == 0 {
		return c.emptyError()
	}
	c.task.Update(int64(c.captured), int64(c.captured))
	c.journal.Info("captured objects", "count", c.captured, "namespaces", len(c.namespaces))
	return nil
}

// batches splits a round so that the user's ordered resources go first. Secrets start no later than pods, whose listing waits for them.
func (c *objectCapture) batches(round []kube.Resource) [2][]kube.Resource {
	var batches [2][]kube.Resource
	pods, _ := c.catalog.Find(kube.Pods)
	for _, resource := range round {
		isSecrets, batch := resource.GroupResource() == kube.Secrets, &batches[1]
		if c.order.Has(resource) || isSecrets && c.order.Has(pods) {
			batch = &batches[0]
		}
		if isSecrets {
			*batch = slices.Insert(*batch, 0, resource)
		} else {
			*batch = append(*batch, resource)
		}
	}
	return batches
}

func (c *objectCapture) emptyError() error {
	for _, result := range c.report.Objects {
		if result.Outcome == v1alpha1.OutcomeFailed {
			return fmt.Errorf("nothing could be captured: %s: %s", result.ObjectRef, result.Message)
		}
	}
	// A Schedule's name that matches nothing is only a warning, until it is the reason for an empty backup.
	if warnings := c.filter.Warnings(); len(warnings) > 0 {
		return badinput.Errorf("the filters select no object, so there is nothing to back up: %s", strings.Join(warnings, "; "))
	}
	for _, result := range c.report.Objects {
		if result.Name != "" {
			return badinput.Errorf("the filters select nothing that can be backed up (%s: %s)", result.ObjectRef, result.Message)
		}
	}
	return badinput.Errorf("the filters select no object, so there is nothing to back up")
}

// capture stores one resource, at every version served, so that it can be restored into
// a cluster that has dropped the preferred one.
func (c *objectCapture) capture(ctx context.Context, resource kube.Resource) error {
	if resource.GroupResource() == kube.Secrets {
		defer close(c.secretsDone)
	}
	wanted, only := c.picker.Wants(resource)
	if !wanted || (resource.Namespaced && len(c.namespaces) == 0) || c.isOutOfReach(resource) || c.passOverEvents(resource) {
		return nil
	}
	// Where a conversion webhook is down, only the version at which the objects are stored can be read.
	var first *listing
	var failures []error
	var unread []string
	for _, version := range resource.Versions {
		var mirror map[selection.Key]bool
		if first != nil {
			mirror = first.picked
		}
		l := c.newListing(ctx, resource, version, mirror)
		err := l.run(only)
		switch {
		case isFatal(ctx, err):
			return err
		case err != nil && first == nil && (!resource.Custom() || apierrors.IsForbidden(err)):
			return c.listFailed(ctx, resource, err)
		case err != nil:
			failures, unread = append(failures, err), append(unread, version)
		case first == nil:
			first = l
			c.accept(first)
		}
		if first != nil && (first.count == 0 || c.archive == nil) {
			break
		}
	}
	if first == nil {
		return c.listFailed(ctx, resource, failures[0])
	}
	if len(failures) > 0 && first.count > 0 {
		c.mu.Lock()
		defer c.mu.Unlock()
		c.report.Warnings = append(c.report.Warnings,
			fmt.Sprintf("%s was captured at %s, but could not be read at %s too: %v", resource, first.version, badinput.Enumerate(unread), failures[0]))
	}
	return nil
}

// passOverEvents leaves out events, which are many and cannot be restored, unless they are asked for by name.
func (c *objectCapture) passOverEvents(resource kube.Resource) bool {
	name := resource.GroupResource()
	if (name != kube.Events && name != kube.EventsAPI) || c.filter.Named(resource) {
		return false
	}
	if name == kube.Events { // the other is a second view of the same objects
		c.add(v1alpha1.ObjectResult{
			ObjectRef: v1alpha1.ObjectRef{Resource: resource.String()},
			Outcome:   v1alpha1.OutcomeSkipped, Reason: v1alpha1.ReasonTransient,
			Message: fmt.Sprintf("events are captured only when %s names them", option.IncludeResources),
		})
	}
	return true
}

func (c *objectCapture) listFailed(ctx context.Context, resource kube.Resource, err error) error {
	switch {
	case isFatal(ctx, err):
		return err
	case apierrors.IsNotFound(err) && !c.stillServed(ctx, resource):
	case apierrors.IsForbidden(err) && c.env.Tenant != nil:
		c.add(v1alpha1.ObjectResult{
			ObjectRef: v1alpha1.ObjectRef{Resource: resource.String()},
			Outcome:   v1alpha1.OutcomeSkipped, Reason: v1alpha1.ReasonNotPermitted, Message: "the backup's author may not list them",
		})
	case apierrors.IsForbidden(err):
		c.mu.Lock()
		defer c.mu.Unlock()
		c.forbidden = append(c.forbidden, resource.String())
	case resource.GroupResource() == kube.Claims:
		// Restored, such a backup would start its workloads on empty volumes.
		return fmt.Errorf("list the claims: %w", err)
	default:
		c.add(v1alpha1.ObjectResult{
			ObjectRef: v1alpha1.ObjectRef{Resource: resource.String()},
			Outcome:   v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonUnavailable,
			Message: "it could not be listed: " + strings.TrimSpace(err.Error()),
		})
	}
	return nil
}

// stillServed tells a CRD that was deleted during the backup from a server that lost its way.
func (c *objectCapture) stillServed(ctx context.Context, resource kube.Resource) bool {
	catalog, err := c.env.Cluster.Discover(ctx)
	if err != nil {
		return true
	}
	_, served := catalog.Find(resource.GroupResource())
	return served || slices.Contains(catalog.Unavailable, resource.Group)
}

func (c *objectCapture) add(result v1alpha1.ObjectResult) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.report.Objects = append(c.report.Objects, result)
}

// accept takes over what a finished listing found.
func (c *objectCapture) accept(l *listing) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.captured += l.count
	for namespace, count := range l.lasting {
		c.lasting[namespace] += count
	}
	for namespace, count := range l.byNamespace {
		if share := c.shares[namespace]; share != nil {
			share.Objects += *count
		}
	}
	c.report.Objects = append(c.report.Objects, l.skipped...)
	switch l.resource.GroupResource() {
	case kube.Pods:
		c.pods = l.pods
	case kube.Secrets:
		c.temporarySecrets, c.secretsListed = l.temporary, true
	case kube.Claims:
		c.claims, c.labelled = l.claims, l.labelled
		for _, claim := range l.claims {
			if owner := metav1.GetControllerOf(claim); owner != nil && owner.Kind == "Pod" {
				c.ownedClaims[volumeSource(claim.Namespace, claim.Name)] = true
			}
			if name := claim.Spec.VolumeName; name != "" && !c.backup.Spec.SkipVolumeData {
				c.volumes[name] = nil
			}
		}
	case kube.PersistentVolumes:
		c.volumesListed = true // every claim needs its volume, so none was left out
	case csisnapshot.VolumeSnapshots:
		if l.count > 0 {
			c.report.Warnings = append(c.report.Warnings, fmt.Sprintf("the backup has the objects of VolumeSnapshots (%d), but not the data in them", l.count))
		}
	}
	if l.count > 0 {
		c.journal.Info("captured", "resource", l.resource.String(), "count", l.count)
	}
}

// fetch sends a resource's objects to sink. only, if set, names all that are of interest.
func (c *objectCapture) fetch(ctx context.Context, resource kube.Resource, version string, only []string, sink kube.PageSink) error {
	if len(only) == 0 || len(only) > fetchByNameLimit {
		return c.list(ctx, resource, version, sink)
	}
	return c.fetchByName(ctx, resource, version, only, sink)
}

func (c *objectCapture) fetchByName(ctx context.Context, resource kube.Resource, version string, names []string, sink kube.PageSink) error {
	var objects []kube.Object
	for _, name := range names {
		if !kube.ValidName(name) {
			continue // a reference that no object could answer to
		}
		obj, err := c.clusterFor(resource).Get(ctx, resource.Path(version, "", name))
		if apierrors.IsNotFound(err) {
			continue
		}
		if err != nil {
			return err
		}
		objects = append(objects, obj)
	}
	return sink.Page(objects)
}

// list sends one resource's objects to sink: with one list, unless RBAC allows only lists
// of single namespaces.
func (c *objectCapture) list(ctx context.Context, resource kube.Resource, version string, sink kube.PageSink) error {
	cluster := c.clusterFor(resource)
	if !resource.Namespaced || len(c.namespaces) > 1 {
		err := cluster.List(ctx, resource.Path(version, "", ""), sink)
		if !resource.Namespaced || !apierrors.IsForbidden(err) {
			return err
		}
		sink.Restart()
	}
	if len(c.namespaces) == 1 {
		return cluster.List(ctx, resource.Path(version, c.namespaces[0].Name, ""), sink)
	}
	for _, namespace := range c.namespaces {
		objects, err := cluster.ListAll(ctx, resource.Path(version, namespace.Name, ""))
		if err != nil {
			return err
		}
		if err := sink.Page(objects); err != nil {
			return err
		}
	}
	return nil
}
