package csisnapshot

import (
	"context"
	"fmt"
	"time"

	"cofferdam.dev/cofferdam/internal/kube"
)

const (
	// sidecarBackoff is the longest that a csi-snapshotter waits before it asks its driver again, and a little more.
	sidecarBackoff = 6 * time.Minute
	minRelapses    = 3
)

// awaitLastingError returns the error of a snapshot that fails after it was cut, or nil when it cannot tell or ctx ends.
//
// A sidecar clears a content's error only once the snapshot is ready, so one hiccup looks like a failure for as long as an
// upload takes. So this removes the error, and believes one that keeps coming back for as long as grace.
func (c client) awaitLastingError(ctx context.Context, content ref, grace time.Duration) (lasting error) {
	var first, last time.Time
	var relapses int
	var cleared string
	_ = c.Await(ctx, content.collection(""), content.name, func(obj kube.Object) (bool, error) {
		message, version := obj.Get("status.error.message").Str, obj.Meta("resourceVersion").Str
		if message == "" || stillWorking.MatchString(message) || version == cleared {
			return false, nil
		}
		if time.Since(last) > sidecarBackoff {
			first, relapses = time.Now(), 0
		}
		if last, cleared, relapses = time.Now(), version, relapses+1; relapses > minRelapses && last.Sub(first) > grace {
			lasting = fmt.Errorf("%s failed after it was cut: %s", content, message)
			return true, nil
		}
		_, err := c.merge(ctx, content, "/status", kube.MergePatch(nil, "status", "error"))
		return false, err
	})
	return lasting
}
