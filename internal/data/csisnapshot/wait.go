package csisnapshot

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"time"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// errorGrace outlasts the conflicts and rate limits that controllers report on the way to success.
	errorGrace = 30 * time.Second
	// controllerTimeout is how long an object may go without a sign that a controller has seen it.
	controllerTimeout = 2 * time.Minute
	removalTimeout    = 90 * time.Second
)

// ErrNotGone means that an object's deletion was accepted, and has not ended yet.
var ErrNotGone = errors.New("is still being deleted; is its CSI driver running?")

// stillWorking matches the errors with which a slow or rate-limited driver answers a sidecar that asks again.
var stillWorking = regexp.MustCompile(`code = (DeadlineExceeded|Aborted|Unavailable|Canceled|ResourceExhausted)`)

// goal is a state that an object should reach.
type goal struct {
	// state completes "it is not".
	state   string
	reached func(kube.Object) bool
	timeout time.Duration
	// setting is the flag behind timeout, if there is one.
	setting string
	// bearErrors is for a snapshot that was cut. An error from before that stays until it is ready.
	bearErrors bool
}

func isReady(obj kube.Object) bool { return obj.Get("status.readyToUse").Bool() }

func isCut(obj kube.Object) bool {
	return obj.Get("status.creationTime").String() != "" || isReady(obj)
}

// await returns an object once it has reached a goal, and fails early where waiting would not help.
func (c client) await(ctx context.Context, r ref, g goal) (last kube.Object, err error) {
	bounded, cancel := context.WithTimeout(ctx, g.timeout)
	defer cancel()
	began := time.Now()
	var failingSince time.Time
	err = c.Await(bounded, r.collection(r.namespace), r.name, func(obj kube.Object) (bool, error) {
		last = obj
		message := obj.Get("status.error.message").Str
		switch {
		case !obj.Exists() || obj.Deleting():
			return false, fmt.Errorf("%s was deleted before it was %s", r, g.state)
		case g.reached(obj):
			return true, nil
		case !obj.Get("status").Exists() && !obj.Meta("finalizers").Exists() && time.Since(began) > controllerTimeout:
			return false, fmt.Errorf("nothing serves %s; are the snapshot controller and the driver's csi-snapshotter running?", r)
		case message == "" || g.bearErrors || stillWorking.MatchString(message):
			failingSince = time.Time{}
		case failingSince.IsZero():
			failingSince = time.Now()
		case time.Since(failingSince) > errorGrace:
			return false, fmt.Errorf("%s: %s", r, message)
		}
		return false, nil
	})
	if err != nil && bounded.Err() != nil && ctx.Err() == nil {
		return last, g.missed(r, last)
	}
	return last, err
}

func (g goal) missed(r ref, last kube.Object) error {
	text := fmt.Sprintf("%s is not %s after %s", r, g.state, g.timeout)
	if g.setting != "" {
		text += " (" + g.setting + ")"
	}
	if message := last.Get("status.error.message").Str; message != "" {
		return fmt.Errorf("%s: %s", text, message)
	}
	return fmt.Errorf("%s; are the snapshot controller and the driver's csi-snapshotter running?", text)
}

func (c client) awaitGone(ctx context.Context, refs ...ref) error {
	bounded, cancel := context.WithTimeout(ctx, removalTimeout)
	defer cancel()
	for _, r := range refs {
		err := c.Await(bounded, r.collection(r.namespace), r.name, func(obj kube.Object) (bool, error) { return !obj.Exists(), nil })
		if err != nil && errors.Is(bounded.Err(), context.DeadlineExceeded) {
			return fmt.Errorf("%s %w", r, ErrNotGone)
		}
		if err != nil {
			return fmt.Errorf("wait for %s to go: %w", r, err)
		}
	}
	return nil
}

// outliving returns a context for requests that a cancelled run must still see through.
func outliving(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), removalTimeout+30*time.Second)
}
