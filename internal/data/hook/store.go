package hook

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"

	"cofferdam.dev/cofferdam/internal/kube"
)

// The keys of a store's ConfigMap.
const (
	// leaseKey names the Lease of the process that is to run the pending hooks: the run's own, or
	// that of one which cleans up after it.
	leaseKey = "lease"
	// guardBeatKey changes for as long as the guard lives. The run times its silence by its own clock.
	guardBeatKey = "guard-heartbeat"
	// stateKey is storeOpen until the guard starts to clean up.
	stateKey = "state"
	// namespacesKey lists the namespaces in which the guard has a Role.
	namespacesKey = "namespaces"
	pendingPrefix = "owed-"

	storeOpen   = "open"
	storeClosed = "closed"
)

const (
	beatInterval = 2 * time.Second
	// heartbeatTimeout is the silence after which a guard is taken for dead.
	heartbeatTimeout = 15 * time.Second
	pollInterval     = 100 * time.Millisecond
)

var (
	errNoStore = errors.New("the record of owed hooks is gone")
	errChanged = errors.New("the record of owed hooks was changed by another")
)

// pendingState says who is to run pending hooks.
type pendingState string

const (
	// stateHeld is between the pre and the post hooks.
	stateHeld pendingState = "held"
	// stateRunning is while the run runs the post hooks.
	stateRunning pendingState = "paying"
	// stateTaken means that the guard is to run them.
	stateTaken pendingState = "taken"
	// stateLate means that they ran while a pre hook may have been running. They are due again after Within, and no sooner.
	stateLate pendingState = "late"
)

// pendingHooks is the post hooks that are still to run in one group.
type pendingHooks struct {
	State pendingState `json:"state"`
	// Within is how long it may stay in this state before the guard takes it.
	Within time.Duration `json:"within"`
	// Late is how long a pre hook may yet run, and so freeze the application after the post hooks. It is zero once all have ended.
	Late time.Duration `json:"late,omitempty"`
	Pods []podHooks    `json:"pods"`
}

type podHooks struct {
	Pod   Pod    `json:"pod"`
	Hooks []Hook `json:"hooks"`
}

// in returns the text of the store's entry in some state.
func (d pendingHooks) in(state pendingState, within time.Duration) string {
	d.State, d.Within = state, within
	text, _ := json.Marshal(d) // strings and numbers cannot fail
	return string(text)
}

// afterRun returns the text of the entry after its hooks were run, or "" if it can go.
func (d pendingHooks) afterRun() string {
	if d.Late == 0 {
		return ""
	}
	return pendingHooks{Pods: d.Pods}.in(stateLate, d.Late)
}

// longest is the most time that its hooks can take, once they are reached.
func (d pendingHooks) longest() (longest time.Duration) {
	for _, pod := range d.Pods {
		longest = max(longest, totalTimeout(pod.Hooks))
	}
	return longest
}

func (d pendingHooks) overlaps(other pendingHooks) bool {
	return slices.ContainsFunc(d.Pods, func(ours podHooks) bool {
		return slices.ContainsFunc(other.Pods, func(theirs podHooks) bool { return ours.Pod == theirs.Pod })
	})
}

// pendingIn returns a store's entries by key.
func pendingIn(object *corev1.ConfigMap) map[string]pendingHooks {
	pending := map[string]pendingHooks{}
	for key, text := range object.Data {
		var d pendingHooks
		if strings.HasPrefix(key, pendingPrefix) && json.Unmarshal([]byte(text), &d) == nil {
			pending[key] = d
		}
	}
	return pending
}

func namespacesOf(object *corev1.ConfigMap) []string {
	return strings.Fields(object.Data[namespacesKey])
}

// hookStore is the ConfigMap that a run shares with its guard. Each key changes on its own, so that
// groups do not wait for each other.
type hookStore struct {
	client coreclient.ConfigMapInterface
	name   string
}

func (l hookStore) read(ctx context.Context) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	object, err := l.client.Get(ctx, l.name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, errNoStore
	}
	return object, err
}

func (l hookStore) patch(ctx context.Context, operations ...kube.Operation) (*corev1.ConfigMap, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return l.client.Patch(ctx, l.name, types.JSONPatchType, kube.JSONPatch(operations...), metav1.PatchOptions{})
}

// swap changes a key only if it still has the value from; the empty value is no key. It tries
// until ctx ends, and returns errChanged or errNoStore if another was quicker.
func (l hookStore) swap(ctx context.Context, key, from, to string) error {
	test, change := kube.Op("test", "/data/"+key, from), kube.Op("add", "/data/"+key, to)
	if from == "" {
		test = kube.Op("test", "/data/"+stateKey, storeOpen)
	}
	if to == "" {
		change = kube.Op("remove", change.Path, nil)
	}
	for {
		_, err := l.patch(ctx, test, change)
		if err == nil {
			return nil
		}
		// The answer does not say which test failed, and a lost answer may hide a success.
		object, readErr := l.read(ctx)
		switch {
		case errors.Is(readErr, errNoStore), readErr == nil && object.Data[stateKey] != storeOpen:
			return errNoStore
		case readErr == nil && object.Data[key] == to:
			return nil
		case readErr == nil && object.Data[key] != from:
			return errChanged
		case apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || kube.Sleep(ctx, 5*pollInterval) != nil:
			return fmt.Errorf("write ConfigMap %s: %w", l.name, err)
		}
	}
}

// changeTimer measures, by this process's clock, how long a value has stayed the same.
type changeTimer struct {
	value string
	since time.Time
}

func (s *changeTimer) see(value string) time.Duration {
	if value != s.value || s.since.IsZero() {
		s.value, s.since = value, time.Now()
	}
	return time.Since(s.since)
}
