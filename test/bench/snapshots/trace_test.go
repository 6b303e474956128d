package snapshots

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"cofferdam.dev/cofferdam/internal/localvolume"
)

// trace prints each new state of a backup's temporary objects, until it is stopped.
func (s *shop) trace(home string) (stop func()) {
	ctx, cancel := context.WithCancel(s.b.Context())
	start := time.Now()
	var watchers sync.WaitGroup
	follow := func(resource schema.GroupVersionResource, namespace string) {
		changes, err := s.Dynamic.Resource(resource).Namespace(namespace).Watch(ctx, metav1.ListOptions{})
		require.NoError(s.b, err)
		watchers.Go(func() {
			last := map[string]string{}
			for event := range changes.ResultChan() {
				if object, ok := event.Object.(*unstructured.Unstructured); ok && last[object.GetName()] != stateOf(event.Type, object) {
					last[object.GetName()] = stateOf(event.Type, object)
					fmt.Printf("%6.2f s  %s %s/%s: %s\n", time.Since(start).Seconds(), object.GetKind(), namespace, object.GetName(), last[object.GetName()])
				}
			}
		})
	}
	follow(localvolume.Snapshots, s.namespace)
	follow(localvolume.Snapshots, home)
	follow(schema.GroupVersionResource{Version: "v1", Resource: "pods"}, home)
	follow(schema.GroupVersionResource{Version: "v1", Resource: "persistentvolumeclaims"}, home)
	follow(schema.GroupVersionResource{Group: "batch", Version: "v1", Resource: "jobs"}, home)
	follow(schema.GroupVersionResource{Group: "coordination.k8s.io", Version: "v1", Resource: "leases"}, home)
	return func() {
		cancel()
		watchers.Wait()
	}
}

func stateOf(change watch.EventType, object *unstructured.Unstructured) string {
	phase, _, _ := unstructured.NestedString(object.Object, "status", "phase")
	node, _, _ := unstructured.NestedString(object.Object, "spec", "nodeName")
	switch ready, _, _ := unstructured.NestedBool(object.Object, "status", "readyToUse"); {
	case change == watch.Deleted:
		return "gone"
	case object.GetDeletionTimestamp() != nil:
		return "going"
	case ready:
		return "ready"
	}
	return strings.TrimSpace("made " + phase + " " + node)
}
