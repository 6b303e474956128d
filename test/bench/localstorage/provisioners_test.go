package localstorage

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"

	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	driverName = "bench.test"
	namespace  = "default"
	// inFlight is how many claims are created or deleted at once.
	inFlight = 16
)

// BenchmarkProvisioners runs many provisioners against one real API server and controller
// manager. There is no scheduler and there are no pods: claims are born with their node.
func BenchmarkProvisioners(b *testing.B) {
	received := [][]string{{"Nodes", "Filter", "PV events", "PV bytes", "Claim events", "Claim bytes", "Live heap", "Peak resident", "CPU"}}
	times := [][]string{{"Nodes", "Filter", "Claim to PV", "PV to bound", "All bound", "Delete to released", "Released to gone", "All gone", "Load"}}
	for size := range strings.SplitSeq(*clusterSizes, ",") {
		nodes, err := strconv.Atoi(size)
		require.NoError(b, err)
		for filter := range strings.SplitSeq(*filters, ",") {
			b.Run(size+"/"+filter, func(b *testing.B) {
				r, stages := provisionAndDelete(b, nodes, filter == "server")
				received = append(received, []string{
					size, filter, fmt.Sprint(r.VolumeEvents), mebibytes(r.VolumeBytes), fmt.Sprint(r.ClaimEvents), mebibytes(r.ClaimBytes),
					mebibytes(r.LiveHeap), mebibytes(r.PeakResident), seconds(r.CPU),
				})
				times = append(times, slices.Concat([]string{size, filter}, stages, []string{load()}))
			})
		}
	}
	printTable(fmt.Sprintf("What one node receives and uses while every node provisions and deletes %d volumes:", *volumesPerNode), received)
	printTable("The median volume's time in each stage, and the time for all:", times)
}

func provisionAndDelete(b *testing.B, nodes int, filtered bool) (reading, []string) {
	plane := testenv.NewControlPlane(b)
	read := startProvisioners(b, plane, nodes, filtered)
	clock := watchVolumes(b, plane)
	claims, total := plane.Client.CoreV1().PersistentVolumeClaims(namespace), nodes**volumesPerNode

	clock.each(b, total, created, func(name string, index int) error {
		claim := testenv.BlockClaim(namespace, name, driverName)
		claim.Annotations = map[string]string{"volume.kubernetes.io/selected-node": nodeName(index % nodes)}
		claim.Spec.Resources.Requests[corev1.ResourceStorage] = resource.MustParse("64Ki")
		_, err := claims.Create(b.Context(), claim, metav1.CreateOptions{})
		return err
	})
	clock.await(b, bound, total)
	full := read()
	clock.each(b, total, deleted, func(name string, _ int) error { return claims.Delete(b.Context(), name, metav1.DeleteOptions{}) })
	clock.await(b, gone, total)
	final := read()
	final.LiveHeap = full.LiveHeap
	return final, []string{
		clock.typical(created, provisioned), clock.typical(provisioned, bound), clock.overall(created, bound),
		clock.typical(deleted, released), clock.typical(released, gone), clock.overall(deleted, gone),
	}
}

func nodeName(index int) string { return fmt.Sprint("node-", index) }

func startProvisioners(b *testing.B, plane *testenv.ControlPlane, nodes int, filtered bool) (read func() reading) {
	_, err := plane.Client.StorageV1().StorageClasses().Create(b.Context(), &storagev1.StorageClass{
		ObjectMeta: metav1.ObjectMeta{Name: driverName}, Provisioner: driverName, VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer),
	}, metav1.CreateOptions{})
	require.NoError(b, err)
	var running errgroup.Group
	running.Go(func() error {
		return localvolume.RunCentral(b.Context(), localvolume.CentralConfig{REST: plane.REST, DriverName: driverName, Namespace: namespace})
	})
	testenv.Eventually(b, func() error {
		_, err := plane.Client.CoordinationV1().Leases(namespace).Get(b.Context(), driverName, metav1.GetOptions{})
		return err
	})
	for index := range nodes {
		i := instance{Kubeconfig: plane.Kubeconfig, Node: nodeName(index), Directory: b.TempDir(), Filtered: filtered}
		_, err := plane.Client.CoreV1().Nodes().Create(b.Context(), &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: i.Node}}, metav1.CreateOptions{})
		require.NoError(b, err)
		if index == 0 {
			read = startProbe(b, i)
		} else {
			running.Go(func() error { return i.run(b.Context(), &traffic{}) })
		}
	}
	b.Cleanup(func() { require.NoError(b, running.Wait()) })
	testenv.Eventually(b, func() error {
		published, err := plane.Client.StorageV1().CSIStorageCapacities(namespace).List(b.Context(), metav1.ListOptions{})
		if err == nil && len(published.Items) < nodes {
			return fmt.Errorf("%d provisioners have started", len(published.Items))
		}
		return err
	})
	return read
}

type stage int

const (
	created stage = iota
	provisioned
	bound
	deleted
	released
	gone
	stageCount
)

// clock records when each claim first reached each stage.
type clock struct {
	mu      sync.Mutex
	reached [stageCount]map[string]time.Time
}

func watchVolumes(b *testing.B, plane *testenv.ControlPlane) *clock {
	c := &clock{}
	for s := range c.reached {
		c.reached[s] = map[string]time.Time{}
	}
	note := func(item any, s stage) {
		if pv, ok := item.(*corev1.PersistentVolume); ok {
			c.note(pv.Spec.ClaimRef.Name, s)
		}
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(plane.Client.CoreV1().RESTClient(), "persistentvolumes", "", fields.Everything()),
		ObjectType:    &corev1.PersistentVolume{},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(item any) { note(item, provisioned) },
			DeleteFunc: func(item any) { note(item, gone) },
			UpdateFunc: func(_, item any) {
				if pv, ok := item.(*corev1.PersistentVolume); ok && pv.Status.Phase == corev1.VolumeReleased {
					note(item, released)
				}
			},
		},
	})
	go informer.RunWithContext(b.Context())
	_, claims := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: cache.NewListWatchFromClient(plane.Client.CoreV1().RESTClient(), "persistentvolumeclaims", namespace, fields.Everything()),
		ObjectType:    &corev1.PersistentVolumeClaim{},
		Handler: cache.ResourceEventHandlerFuncs{UpdateFunc: func(_, item any) {
			if claim, ok := item.(*corev1.PersistentVolumeClaim); ok && claim.Status.Phase == corev1.ClaimBound {
				c.note(claim.Name, bound)
			}
		}},
	})
	go claims.RunWithContext(b.Context())
	require.True(b, cache.WaitForCacheSync(b.Context().Done(), informer.HasSynced, claims.HasSynced))
	return c
}

func (c *clock) note(claim string, s stage) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, seen := c.reached[s][claim]; !seen {
		c.reached[s][claim] = time.Now()
	}
}

// each takes every claim to a stage.
func (c *clock) each(b *testing.B, total int, s stage, do func(name string, index int) error) {
	var group errgroup.Group
	group.SetLimit(inFlight)
	for index := range total {
		group.Go(func() error {
			name := fmt.Sprint("claim-", index)
			c.note(name, s)
			return do(name, index)
		})
	}
	require.NoError(b, group.Wait())
}

func (c *clock) await(b *testing.B, s stage, total int) {
	err := wait.PollUntilContextTimeout(b.Context(), 50*time.Millisecond, 20*time.Minute, true, func(context.Context) (bool, error) {
		c.mu.Lock()
		defer c.mu.Unlock()
		return len(c.reached[s]) == total, nil
	})
	require.NoError(b, err, "stage %d", s)
}

func (c *clock) typical(from, to stage) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	var times []time.Duration
	for claim, end := range c.reached[to] {
		times = append(times, end.Sub(c.reached[from][claim]))
	}
	return seconds(median(times))
}

func (c *clock) overall(from, to stage) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := slices.MinFunc(slices.Collect(maps.Values(c.reached[from])), time.Time.Compare)
	return seconds(slices.MaxFunc(slices.Collect(maps.Values(c.reached[to])), time.Time.Compare).Sub(first))
}
