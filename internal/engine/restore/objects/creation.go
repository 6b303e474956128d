package objects

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/internal/data/crdversion"
	"cofferdam.dev/cofferdam/internal/engine/restore/attempt"
	"cofferdam.dev/cofferdam/internal/kube"
)

// The API server drops the status of a new object, but only at a version that has a status subresource.
// So a CRD gets one more version for a moment, which has none. An object created through it is stored
// with its status, and the operator, which watches its own version, never sees it without.

// maxAdditions ends a contest with something that keeps putting the CRD back.
const maxAdditions = 5

// errNoCreationVersion means that the object must be created in the ordinary way.
var errNoCreationVersion = errors.New("it could not be created together with its status")

// creationVersion is the state of kube.CreationVersion for one kind.
type creationVersion struct {
	mu        sync.Mutex
	additions int
	// present says that the CRD had it, or may have, when last seen.
	present bool
	// unusable is why the kind cannot have it.
	unusable error
}

// createWithStatus stores an object and its status in one write. A refusal is that of an ordinary create.
func (r *Restorer) createWithStatus(ctx context.Context, it *Item, obj *unstructured.Unstructured, status json.RawMessage) (kube.Object, error) {
	body, err := json.Marshal(obj.Object)
	if err != nil {
		return kube.Object{}, err
	}
	// Webhooks and policies that match one exact version must have their say too.
	admitted, err := r.Cluster.Create(ctx, it.Collection(), body, kube.WriteOptions{Manager: UnfinishedManager, DryRun: true})
	if err != nil {
		return admitted, err
	}
	apiVersion := it.Kind.Captured.APIVersion(it.Kind.version)
	for _, field := range []string{"uid", "creationTimestamp", "generation", "managedFields"} {
		admitted = admitted.Without("metadata." + field)
	}
	admitted = admitted.With("apiVersion", strconv.Quote(it.Kind.Captured.APIVersion(kube.CreationVersion))).With("status", string(status))
	live, err := r.createAtCreationVersion(ctx, it, []byte(admitted.JSON))
	switch {
	case apierrors.IsAlreadyExists(err) || kube.Fatal(ctx, err):
		return live, err
	case err != nil:
		return live, fmt.Errorf("%w: %w", errNoCreationVersion, err)
	}
	// A field manager must not name a version that is about to go. If this fails, HandOver removes the entry.
	const entry = "/metadata/managedFields/0/"
	patch := kube.JSONPatch(kube.Op("test", entry+"manager", UnfinishedManager), kube.Op("replace", entry+"apiVersion", apiVersion))
	if patched, err := r.Cluster.Patch(ctx, it.Path(), types.JSONPatchType, patch, kube.WriteOptions{Manager: UnfinishedManager}); err == nil {
		live = live.With("metadata.resourceVersion", patched.Meta("resourceVersion").Raw).With("metadata.managedFields", patched.Meta("managedFields").Raw)
	}
	return live.With("apiVersion", strconv.Quote(apiVersion)), nil
}

// createAtCreationVersion waits for the version to be served, and adds it again if another restore has removed it.
func (r *Restorer) createAtCreationVersion(ctx context.Context, it *Item, body []byte) (kube.Object, error) {
	collection := it.Kind.Captured.Path(kube.CreationVersion, it.Result.Namespace, "")
	deadline := time.Now().Add(attempt.LagTimeout)
	for try := 0; ; try++ {
		if err := r.addCreationVersion(ctx, it.Kind, try%5 == 4); err != nil {
			return kube.Object{}, err
		}
		live, err := r.Cluster.Create(ctx, collection, body, kube.WriteOptions{Manager: UnfinishedManager})
		if !apierrors.IsNotFound(err) {
			return live, err
		}
		if time.Now().After(deadline) {
			it.Kind.creation.mu.Lock()
			defer it.Kind.creation.mu.Unlock()
			it.Kind.creation.unusable = errors.New("the API server did not serve the version that was added to its CRD")
			return live, it.Kind.creation.unusable
		}
		if err := kube.Sleep(ctx, attempt.PollInterval/5); err != nil {
			return live, err
		}
	}
}

func (r *Restorer) addCreationVersion(ctx context.Context, k *kind, lookAgain bool) error {
	state := &k.creation
	state.mu.Lock()
	defer state.mu.Unlock()
	if state.unusable != nil || state.present && !lookAgain {
		return state.unusable
	}
	state.unusable = crdversion.Add(ctx, r.Cluster, k.Name.String(), r.Lease.Ref(), func(crd kube.Object) (kube.Fields, error) {
		switch {
		case crdversion.Has(crd):
			state.present = true
			return nil, nil
		case crd.Get("spec.conversion.strategy").Str == "Webhook":
			return nil, errors.New("its conversion webhook would not know a further version")
		case state.additions == maxAdditions:
			return nil, errors.New("something keeps undoing changes to its CRD")
		}
		state.additions, state.present = state.additions+1, true
		version := kube.Fields{
			"name": kube.CreationVersion, "served": true, "storage": false,
			"schema": json.RawMessage(crd.Get(`spec.versions.#(name=="` + k.version + `").schema`).Raw),
		}
		if !json.Valid(version["schema"].(json.RawMessage)) {
			return nil, fmt.Errorf("its CRD no longer has version %s", k.version)
		}
		r.hold.showAlive()
		return version, nil
	})
	return state.unusable
}

// removeCreationVersion leaves one that another restore has added.
func (r *Restorer) removeCreationVersion(ctx context.Context, k *kind) error {
	k.creation.additions, k.creation.present = 0, false
	return Leftover{Holder: r.Lease.Ref(), CRD: k.Name.String()}.Remove(ctx, r.Cluster)
}
