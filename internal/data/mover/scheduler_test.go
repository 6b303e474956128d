package mover

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"

	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// simulation is several runs that schedule movers in one cluster, in virtual time.
type simulation struct {
	t       *testing.T
	client  *fake.Clientset
	perNode int

	mu       sync.Mutex
	running  map[string]int
	finished int
}

func newSimulation(t *testing.T, perNode int) *simulation {
	client := fake.NewSimpleClientset()
	client.PrependReactor("create", "jobs", func(action clienttesting.Action) (bool, runtime.Object, error) {
		job := action.(clienttesting.CreateAction).GetObject().(*batchv1.Job)
		job.UID, job.CreationTimestamp = types.UID(job.Name), metav1.Now()
		return false, nil, nil
	})
	return &simulation{t: t, client: client, perNode: perNode, running: map[string]int{}}
}

func (s *simulation) newRun(id string) *Runner {
	var config Config
	config.DataPath.Mover.PerNode = s.perNode
	config = config.withDefaults()
	return &Runner{
		config: config, client: s.client, id: id, labels: config.fitter(s.client),
		lease: lease.New(s.client, config.Namespace, config.Run), scheduler: scheduler{slots: runSlots(s.perNode)},
	}
}

// move takes a mover through the scheduler, and keeps its node for a while.
func (s *simulation) move(ctx context.Context, r *Runner, turn Turn, node string, length time.Duration) {
	slot := r.scheduler.request(turn, node)
	defer slot.release()
	o := order{task: agent.Task{Operation: agent.Backup}, place: place{node: node}, turn: turn.id}
	if !assert.NoError(s.t, slot.wait(ctx)) {
		return
	}
	job, err := r.book(ctx, o, r.bookingFor(o))
	if !assert.NoError(s.t, err) {
		return
	}
	s.mu.Lock()
	s.running[node]++
	assert.LessOrEqual(s.t, s.running[node], s.perNode, node)
	s.mu.Unlock()
	time.Sleep(length)
	s.mu.Lock()
	s.running[node]--
	s.finished++
	s.mu.Unlock()
	assert.NoError(s.t, r.jobs().Delete(ctx, job.Name, metav1.DeleteOptions{}))
	r.scheduler.freed.fire()
}

// moveGroup is a group with hooks. Its movers each take a second.
func (s *simulation) moveGroup(ctx context.Context, r *Runner, nodes []string) {
	var volumes []Volume
	onNode, rounds := map[string]int{}, 0
	for _, node := range nodes {
		volumes = append(volumes, Volume{Pod: &corev1.Pod{Spec: corev1.PodSpec{NodeName: node}}})
		onNode[node]++
		rounds = max(rounds, (onNode[node]+s.perNode-1)/s.perNode)
	}
	turn, release, err := r.AwaitTurn(ctx, volumes, podindex.New())
	if !assert.NoError(s.t, err) {
		return
	}
	defer release()
	frozen := time.Now()
	var movers sync.WaitGroup
	for _, node := range nodes {
		movers.Go(func() { s.move(ctx, r, turn, node, time.Second) })
	}
	movers.Wait()
	assert.Equal(s.t, time.Duration(rounds)*time.Second, time.Since(frozen), "a frozen group waits only for its own movers")
}

func TestEveryMoverGetsItsTurnWithinTheLimits(t *testing.T) {
	for seed := range uint64(40) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random := rand.New(rand.NewPCG(seed, 0))
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Minute) // reached only by a deadlock
				defer cancel()
				s := newSimulation(t, 1+random.IntN(3))
				runs := []*Runner{s.newRun("a"), s.newRun("b"), s.newRun("c")}
				var work sync.WaitGroup
				movers := 0
				for range 12 {
					r, delay, hooked := runs[random.IntN(len(runs))], time.Duration(random.IntN(3000))*time.Millisecond, random.IntN(2) == 0
					nodes := make([]string, 1+random.IntN(5))
					for i := range nodes {
						nodes[i] = fmt.Sprint("node", random.IntN(3))
					}
					movers += len(nodes)
					if hooked {
						work.Go(func() { time.Sleep(delay); s.moveGroup(ctx, r, nodes) })
						continue
					}
					for _, node := range nodes {
						work.Go(func() { time.Sleep(delay); s.move(ctx, r, Turn{}, node, delay) })
					}
				}
				work.Wait()
				require.Equal(t, movers, s.finished)
			})
		})
	}
}

func TestSlotsKeepTheirLimitsAndServeTheOldestTicket(t *testing.T) {
	isGranted := func(t *ticket) bool {
		select {
		case <-t.granted:
			return true
		default:
			return false
		}
	}
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		total, perNode := 1+random.IntN(6), 1+random.IntN(3)
		s := newSlots(total, func(string) int { return perNode })
		var tickets []*ticket
		passedOldest := 0
		for range 200 {
			if i := random.IntN(len(tickets) + 3); i < len(tickets) {
				tickets[i].release() // whether it was granted or has given up
				tickets = append(tickets[:i], tickets[i+1:]...)
			} else {
				nodes := make([]string, 1+random.IntN(6))
				for i := range nodes {
					nodes[i] = fmt.Sprint(random.IntN(4))
				}
				tickets = append(tickets, s.request(nodes...))
			}
			used := demand{byNode: map[string]int{}}
			for _, ticket := range tickets {
				if isGranted(ticket) {
					used.add(ticket.demand, 1)
				}
			}
			require.LessOrEqual(t, used.total, total, "seed %d", seed)
			for _, count := range used.byNode {
				require.LessOrEqual(t, count, perNode, "seed %d", seed)
			}
		}
		// Later tickets keep coming, and yet the oldest is served once those that were granted have ended.
		for oldest := s.request("0", "0", "1", "2"); !isGranted(oldest); passedOldest++ {
			require.Less(t, passedOldest, 200, "seed %d: starved", seed)
			tickets = append(tickets, s.request(fmt.Sprint(random.IntN(4))))
			for i, ticket := range tickets {
				if isGranted(ticket) {
					ticket.release()
					tickets = append(tickets[:i], tickets[i+1:]...)
					break
				}
			}
		}
	}
}

func TestABusyNodeDoesNotHoldUpAnother(t *testing.T) {
	s := newSlots(2, func(string) int { return 1 })
	s.request("busy")
	s.request("busy")
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, s.request("idle").wait(ctx))
}

func TestSlotsNeitherOverfillNorJam(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	const width = 2
	s, random := &scheduler{slots: runSlots(width)}, rand.New(rand.NewPCG(1, 0))
	var inUse [3]atomic.Int32
	var overfilled atomic.Bool
	batches := make([][]int, 300)
	for i := range batches {
		for range 1 + random.IntN(6) {
			batches[i] = append(batches[i], random.IntN(len(inUse)))
		}
	}
	use := func(batch []int) error {
		var nodes []string
		var movers [len(inUse)]int32
		for _, node := range batch {
			nodes, movers[node] = append(nodes, fmt.Sprint(node)), min(movers[node]+1, width)
		}
		_, release, err := s.awaitSlots(ctx, nodes...)
		if err != nil {
			return err
		}
		defer release()
		for node, n := range movers {
			if inUse[node].Add(n) > width {
				overfilled.Store(true)
			}
			defer inUse[node].Add(-n)
		}
		return nil
	}
	var all errgroup.Group
	for _, batch := range batches {
		all.Go(func() error { return use(batch) })
	}
	require.NoError(t, all.Wait())
	require.False(t, overfilled.Load())
}

func TestMoverThatShowsNoProgressIsStoppedAndNotReplaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, ctx := newSimulation(t, 1), t.Context()
		r := s.newRun("run")
		job, err := r.jobs().Create(ctx, &batchv1.Job{ObjectMeta: metav1.ObjectMeta{Name: "mover"}}, metav1.CreateOptions{})
		require.NoError(t, err)
		pod, err := r.moverPods().Create(ctx, &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "mover", Labels: r.podLabels(job.Name), OwnerReferences: []metav1.OwnerReference{referenceTo(job)}},
			Spec:       corev1.PodSpec{NodeName: "node"},
			Status: corev1.PodStatus{Phase: corev1.PodRunning, ContainerStatuses: []corev1.ContainerStatus{
				{Name: moverContainer, State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{}}},
			}},
		}, metav1.CreateOptions{})
		require.NoError(t, err)
		r.movers, err = watchPods(ctx, s.client, pod.Namespace, metav1.ListOptions{})
		require.NoError(t, err)
		defer r.movers.stop()

		_, err = (&control{Runner: r, job: job, pod: pod}).finish(ctx, order{})
		require.ErrorIs(t, err, errStalled)
		require.False(t, isTransient(err), "another mover would be tried")
		require.NotErrorIs(t, err, ErrNotEnded)
		_, err = r.jobs().Get(ctx, job.Name, metav1.GetOptions{})
		require.True(t, apierrors.IsNotFound(err), err)
	})
}
