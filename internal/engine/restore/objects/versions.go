package objects

import (
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/selection"
)

const establishTimeout = time.Minute

// chooseVersions picks, for each kind, a captured version that the target serves: the stored one, or else the first.
func (r *Restorer) chooseVersions() {
	for _, k := range r.Contents.kinds {
		k.served, _ = r.catalog.Find(k.Name)
		k.version = ""
		if i := slices.IndexFunc(k.Captured.Versions, func(v string) bool { return slices.Contains(k.served.Versions, v) }); i >= 0 {
			k.version = k.Captured.Versions[i]
		}
		if slices.Contains(k.Captured.Versions, k.stored) && slices.Contains(k.served.Versions, k.stored) {
			k.version = k.stored
		}
	}
}

// avoidConversion chooses the version at which the target stores each kind that a webhook
// converts. That webhook may be down, or be restored later.
func (r *Restorer) avoidConversion(ctx context.Context) error {
	for _, k := range r.Contents.kinds {
		k.stored = r.storedVersion(ctx, k.served)
	}
	r.chooseVersions()
	return ctx.Err()
}

// storedVersion returns "" unless the resource has a conversion webhook.
func (r *Restorer) storedVersion(ctx context.Context, resource kube.Resource) string {
	definitions, served := r.catalog.Find(kube.CRDs)
	if len(resource.Versions) < 2 || !resource.Custom() || !served {
		return ""
	}
	crd, err := r.Cluster.Get(ctx, definitions.Path(definitions.Versions[0], "", resource.String()))
	if err != nil || crd.Get("spec.conversion.strategy").Str != "Webhook" {
		return "" // without the right to look, the preferred version is the best guess
	}
	return strings.Clone(crd.Get("spec.versions.#(storage==true).name").Str)
}

// awaitServed repeats discovery until nothing is awaited any more, or timeout has passed.
func (r *Restorer) awaitServed(ctx context.Context, timeout time.Duration, awaited func() bool) error {
	deadline := time.Now().Add(timeout)
	for delay := 20 * time.Millisecond; !r.DryRun && awaited() && time.Now().Before(deadline); delay = min(2*delay, time.Second) {
		if err := kube.Sleep(ctx, delay); err != nil {
			return err
		}
		catalog, err := r.Cluster.Discover(ctx)
		if err != nil {
			return err
		}
		r.catalog = catalog
		r.chooseVersions()
	}
	return nil
}

// awaitDefinitions waits until the CRDs are established, which is when discovery shows them.
func (r *Restorer) awaitDefinitions(ctx context.Context) error {
	waiting := r.Contents.Where(func(it *Item) bool { return it.Is(kube.CRDs) && it.Live.Load() != nil })
	err := r.awaitServed(ctx, establishTimeout, func() bool {
		waiting = slices.DeleteFunc(waiting, func(crd *Item) bool { return r.definitionSettled(ctx, crd) })
		return len(waiting) > 0
	})
	if err != nil {
		return err
	}
	if !r.DryRun {
		for _, crd := range waiting {
			crd.Fail(v1alpha1.ReasonIncomplete, "it exists, but was not established within %s", establishTimeout)
		}
	}
	for _, k := range r.Contents.kinds {
		if k.version == "" && r.apiServiceFor(k) != nil {
			for _, it := range k.Items {
				it.Stage = stageAggregated
			}
		}
	}
	return nil
}

func (r *Restorer) definitionSettled(ctx context.Context, crd *Item) bool {
	name := schema.ParseGroupResource(crd.Result.Name)
	_, served := r.catalog.Find(name)
	k := r.Contents.ByName[name]
	// An update may be about to add the version that the objects need.
	if served && (k == nil || k.version != "" || crd.Result.Outcome != v1alpha1.OutcomeUpdated) {
		return true
	}
	live, err := r.Cluster.Get(ctx, crd.Path())
	if err != nil {
		return false
	}
	if conflict, refused := live.Condition("NamesAccepted", "False"); refused {
		crd.Fail(v1alpha1.ReasonRefused, "its names were not accepted: %s", conflict)
		return true
	}
	return !live.Get("spec.versions.#(served==true)").Exists()
}

func (r *Restorer) awaitAggregated(ctx context.Context) error {
	if r.Drill {
		return nil
	}
	timeout := attempt.LagTimeout
	if r.startedPods() {
		timeout = BackendTimeout
	}
	return r.awaitServed(ctx, timeout, func() bool {
		return slices.ContainsFunc(r.Contents.items, func(it *Item) bool {
			return it.Stage == stageAggregated && it.Pending() && it.Kind.version == ""
		})
	})
}

// apiServiceFor returns the selected APIService that serves a kind, if it is aggregated.
func (r *Restorer) apiServiceFor(k *kind) *Item {
	if services := r.Contents.ByName[kube.APIServices]; services != nil {
		for _, service := range services.Items {
			if apiServiceGroup(service.Key.Name) == k.Name.Group && service.Result.Outcome != v1alpha1.OutcomeSkipped {
				return service
			}
		}
	}
	return nil
}

// settleUnserved gives an outcome to an item that the target has no API for.
func (r *Restorer) settleUnserved(it *Item) bool {
	k := it.Kind
	if k.version != "" {
		return false
	}
	definition := r.Contents.Find(kube.CRDs, selection.Key{Name: k.Name.String()})
	if definition == nil {
		definition = r.apiServiceFor(k)
	}
	switch {
	case r.Drill && definition != nil && definition.Result.Outcome == v1alpha1.OutcomeCreated:
		it.Set(v1alpha1.OutcomeSkipped, v1alpha1.ReasonNotServed, "it cannot be tried, since the cluster lacks its API and a drill installs none")
	case r.DryRun && definition != nil && (definition.Result.Outcome == v1alpha1.OutcomeCreated || definition.Result.Outcome == v1alpha1.OutcomeUpdated):
		it.Set(v1alpha1.OutcomeCreated, "", "admission was not asked, since its API would be restored first")
	case definition != nil && definition.Refusal != nil:
		it.Fail(v1alpha1.ReasonNotServed, "its definition was refused: %v", definition.Refusal)
	case len(k.served.Versions) > 0:
		it.Fail(v1alpha1.ReasonNotServed, "it was captured at %s, and the cluster serves only %s",
			strings.Join(k.Captured.Versions, ", "), strings.Join(k.served.Versions, ", "))
	case slices.Contains(r.catalog.Unavailable, k.Name.Group):
		it.Fail(v1alpha1.ReasonUnavailable, "the API group %s does not answer", k.Name.Group)
	default:
		it.Fail(v1alpha1.ReasonNotServed, "the cluster does not serve %s", k.Name)
	}
	return true
}
