package kube

import (
	"context"
	"encoding/json"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/util/retry"
)

// conflictBackoff outlasts a controller that writes to the object in bursts.
var conflictBackoff = wait.Backoff{Duration: 10 * time.Millisecond, Factor: 1.5, Jitter: 0.5, Steps: 12}

// Edit reads an object, and sends what edit changes in it. It starts again if the object changed meanwhile.
func (c *Cluster) Edit(ctx context.Context, path string, opts WriteOptions, edit func(*unstructured.Unstructured)) error {
	return retry.RetryOnConflict(conflictBackoff, func() error {
		live, err := c.Get(ctx, path)
		if err != nil {
			return err
		}
		obj, err := live.Unstructured()
		if err != nil {
			return err
		}
		edit(obj)
		edited, err := json.Marshal(obj.Object)
		if err != nil {
			return err
		}
		patch, err := jsonpatch.CreateMergePatch([]byte(live.JSON), edited)
		if err != nil || string(patch) == "{}" {
			return err
		}
		guarded := ParseObject(string(patch)).With("metadata.resourceVersion", live.Meta("resourceVersion").Raw)
		_, err = c.Patch(ctx, path, types.MergePatchType, []byte(guarded.JSON), opts)
		return err
	})
}
