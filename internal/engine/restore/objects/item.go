package objects

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/operators"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/helm"
	"cofferdam.dev/cofferdam/internal/objects/objdiff"
	"cofferdam.dev/cofferdam/internal/objects/selection"
	"cofferdam.dev/cofferdam/internal/objects/transform"
	"cofferdam.dev/cofferdam/internal/option"
)

// kind is one resource of the backup, and how the target serves it.
type kind struct {
	Captured kube.Resource
	Name     schema.GroupResource
	Items    map[selection.Key]*Item

	served kube.Resource
	// version was captured and is served. It is empty while there is none such.
	version string
	// stored is the version that needs no call to the kind's conversion webhook, if it has one.
	stored   string
	creation creationVersion
	// statusForbidden says that a tenant may write the objects, but not their status.
	statusForbidden bool
	// existingInARow counts the latest objects that the target turned out to have.
	existingInARow atomic.Int32
}

func definitionKey(k *kind) selection.Key { return selection.Key{Name: k.Name.String()} }

// Item is one selected object. It holds no body: bodies are read again when their turn
// comes, so that memory does not follow the size of the backup.
type Item struct {
	Kind *kind
	// Key is its name in the backup; result has its name in the target.
	Key    selection.Key
	Result v1alpha1.ObjectResult
	Stage  stage

	// Owners are those of its owners that are selected too.
	Owners     []*Item
	controller *Item
	// Live is set once the target has it. Dependents read it while it is being restored.
	Live atomic.Pointer[identity]
	// Refusal is the server's last answer, while the object may yet be tried again.
	Refusal error
	// Unlinked says that it exists, and still lacks its owner references.
	Unlinked bool
	// interim says that this run has created it in an interim form, and it is still pending.
	interim bool
	// held says that it has been created in a form that its operator leaves alone, and is to be released.
	held bool
	// markedHeld says that the target has it in such a form, or may have, whether or not it is ready to be released.
	markedHeld bool
	// besideOriginal says that it is a clone of a custom resource that the target has too.
	besideOriginal bool
	// hasClonePatches says that a rule patches its clone, and originalAbsent that the target is known to lack its original.
	hasClonePatches, originalAbsent bool
	// startPatch undoes the clone patches that leave its application stopped.
	startPatch operators.Patch
	// adopts lists the dependents that its operator links to it.
	adopts []schema.GroupResource
	// loss is what the server did not store as it was sent. It is nil for most.
	loss *objdiff.Loss
	// hooked is set on a pod or workload that has restore hooks.
	hooked *hookedWorkload
	// plan is set on a pod that needs something before it starts, and asksForInit on one that has an init hook's annotations.
	plan        *PodPlan
	asksForInit bool
	// hasPlannedPods is set on the workload of such pods, and plannedPods counts those of a Deployment's ReplicaSet.
	hasPlannedPods bool
	plannedPods    int32
}

type identity struct {
	name    string
	UID     types.UID
	created time.Time
}

// Is reports whether the item is of a resource.
func (it *Item) Is(resource schema.GroupResource) bool { return it.Kind.Name == resource }

// Pending reports whether the item has no outcome yet.
func (it *Item) Pending() bool { return it.Result.Outcome == "" }

// Created reports whether this run has created the item.
func (it *Item) Created() bool { return it.Result.Outcome == v1alpha1.OutcomeCreated }

// RunsPods reports whether it is a pod, or a workload that keeps pods running and is no other's revision.
func (it *Item) RunsPods() bool {
	_, hasTemplate := kube.PodTemplatePath(it.Kind.Name)
	return hasTemplate && !isRevision(it) && !it.Is(kube.Jobs) && !it.Is(kube.CronJobs)
}

// Set gives the item its outcome.
func (it *Item) Set(outcome v1alpha1.Outcome, reason v1alpha1.Reason, message string) {
	it.Result.Outcome, it.Result.Reason, it.Result.Message, it.Refusal = outcome, reason, message, nil
}

// Reset makes an item pending again, after its object was taken back.
func (it *Item) Reset() {
	it.Set("", "", "")
	it.Live.Store(nil)
	it.Unlinked, it.loss = false, nil
}

// Skip passes the item over, by a rule.
func (it *Item) Skip(rule transform.Skip) { it.Set(v1alpha1.OutcomeSkipped, rule.Reason, rule.Message) }

// Fail gives the item the outcome Failed.
func (it *Item) Fail(reason v1alpha1.Reason, format string, args ...any) {
	it.Set(v1alpha1.OutcomeFailed, reason, fmt.Sprintf(format, args...))
}

// Warn adds a warning to the item's line of the report.
func (it *Item) Warn(format string, args ...any) {
	it.Result.Warnings = append(it.Result.Warnings, fmt.Sprintf(format, args...))
}

// Exists notes the object that stands for the item in the target.
func (it *Item) Exists(live kube.Object) {
	it.Live.Store(&identity{it.Result.Name, live.UID(), live.Meta("creationTimestamp").Time()})
}

// Collection and path address the item in the target.
func (it *Item) Collection() string {
	return it.Kind.Captured.Path(it.Kind.version, it.Result.Namespace, "")
}

// Path is the URL path of the item in the target.
func (it *Item) Path() string {
	return it.Kind.Captured.Path(it.Kind.version, it.Result.Namespace, it.Result.Name)
}

// contents is what a restore selected from a backup.
type contents struct {
	kinds []*kind
	items []*Item
	// owners finds an item by the UID that its dependents have for it in the backup.
	owners map[types.UID]*Item
	// Users lists, for each claim, the pods and workloads that mount it.
	Users map[*Item][]*Item
	// ClaimlessVolumes are the selected volumes that have no claim in the backup.
	ClaimlessVolumes []claimlessVolume
	// formerPods lists, for each workload, those of its saved pods that may have had hooks of their own.
	formerPods map[*Item][]formerPod
	// PodVolumes is the data of emptyDirs and the like, in the selected namespaces.
	PodVolumes []v1alpha1.VolumeResult
	// helmRecords are the items in which Helm keeps its releases.
	helmRecords map[*Item]helm.Revision
	// Providers are the workloads that provision or mount volumes.
	Providers map[*Item]provider

	ByName map[schema.GroupResource]*kind
}

func (c *contents) Find(resource schema.GroupResource, key selection.Key) *Item {
	if kind := c.ByName[resource]; kind != nil {
		return kind.Items[key]
	}
	return nil
}

// Where returns the items that match, in the backup's order.
func (c *contents) Where(match func(*Item) bool) []*Item {
	var found []*Item
	for _, it := range c.items {
		if match(it) {
			found = append(found, it)
		}
	}
	return found
}

// checkCollisions refuses namespace mappings that would put two objects in one place.
func (c *contents) checkCollisions(mapping map[string]string) error {
	if len(mapping) == 0 {
		return nil
	}
	sources := map[v1alpha1.ObjectRef]string{}
	for _, it := range c.items {
		if !it.Pending() || it.Key.Namespace == "" || (it.Is(kube.ServiceAccounts) && it.Key.Name == "default") {
			continue
		}
		if other, taken := sources[it.Result.ObjectRef]; taken {
			return badinput.Errorf("%s: namespaces %s and %s would both be restored to %s; choose one with %s", option.NamespaceMappings,
				other, it.Key.Namespace, it.Result.ObjectRef, option.IncludeNamespaces)
		}
		sources[it.Result.ObjectRef] = it.Key.Namespace
	}
	return nil
}

func (c *contents) PendingOf(resource schema.GroupResource) []*Item {
	return c.Where(func(it *Item) bool { return it.Is(resource) && it.Pending() })
}

// existsIn is false in any doubt.
func (it *Item) existsIn(ctx context.Context, cluster *kube.Cluster) bool {
	_, err := cluster.Get(ctx, it.Path())
	return err == nil
}
