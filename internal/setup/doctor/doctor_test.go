package doctor

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// statuses also holds the report to its promises: one line for each check, and a remedy for each fault.
func statuses(t *testing.T, report Report) map[Name]Status {
	t.Helper()
	found := map[Name]Status{}
	for _, check := range report.Checks {
		require.NotContains(t, found, check.Name, "it is reported twice")
		require.Equal(t, check.Status == Warning || check.Status == Failed, check.Remedy != "", "%+v", check)
		found[check.Name] = check.Status
	}
	return found
}

func TestARepositoryIsCheckedWithoutACluster(t *testing.T) {
	ctx := t.Context()
	directory := func() repository.Location {
		at, err := repository.ParseLocation(t.TempDir())
		require.NoError(t, err)
		return at
	}
	check := func(repo repository.Config) map[Name]Status {
		return statuses(t, Run(ctx, Config{
			Connect: func() (*kube.Cluster, error) { return nil, errors.New("no kubeconfig") }, Repo: repo, Found: func(Check) {},
			DefaultRepo: func() (repository.Config, error) { return repository.Config{}, errors.New("there is no default") },
		}))
	}
	repo := repository.Config{Location: directory(), Password: "right"}
	require.NoError(t, repository.Init(ctx, repo))

	require.Equal(t, map[Name]Status{Cluster: Failed, Bucket: OK, Key: OK, Clock: OK, Image: Failed, Mover: Skipped}, check(repo))
	root, err := store.Open(ctx, repo.Location, store.Access{})
	require.NoError(t, err)
	probes, err := root.List(ctx, probePrefix)
	require.NoError(t, errors.Join(err, root.Close()))
	require.Empty(t, probes)

	unopened := map[Name]Status{Cluster: Failed, Bucket: OK, Key: Failed, Mover: Skipped}
	require.Equal(t, unopened, check(repository.Config{Location: repo.Location, Password: "wrong"}))
	require.Equal(t, unopened, check(repository.Config{Location: repo.Location}))
	require.Equal(t, unopened, check(repository.Config{Location: directory(), Password: "right"}))
	require.Equal(t, map[Name]Status{Cluster: Failed, Bucket: Failed}, check(repository.Config{}))
}

func TestASlowAnswerIsNotTakenForAWrongClock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		now := time.Now()
		began := now.Add(-10 * time.Minute)
		require.Zero(t, skewOf(now.Add(-7*time.Minute), began))
		require.Equal(t, 2*time.Minute, skewOf(now.Add(2*time.Minute), began))
		require.Equal(t, -2*time.Minute, skewOf(began.Add(-2*time.Minute-time.Second), began))
	})
	for skew, want := range map[time.Duration]Status{notableSkew: OK, -2 * time.Minute: Warning, harmfulSkew: Warning, -6 * time.Minute: Failed} {
		d := &doctor{Config: Config{Found: func(Check) {}}}
		d.reportSkew("store", skew)
		require.Equal(t, want, statuses(t, d.report)[Clock], skew)
	}
}

func TestMoversNeedAReadyLinuxNode(t *testing.T) {
	node := func(name, os string, ready corev1.ConditionStatus) runtime.Object {
		return &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelOSStable: os}},
			Status:     corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: ready}}},
		}
	}
	up, down := node("up", "linux", corev1.ConditionTrue), node("down", "linux", corev1.ConditionUnknown)
	for want, nodes := range map[Status][]runtime.Object{
		OK: {up, node("other", "windows", corev1.ConditionFalse)}, Warning: {up, down}, Failed: {down, node("other", "windows", corev1.ConditionTrue)},
	} {
		d := &doctor{Config: Config{Found: func(Check) {}}, cluster: &kube.Cluster{Typed: fake.NewClientset(nodes...)}}
		d.checkNodes(t.Context())
		require.Equal(t, want, statuses(t, d.report)[Nodes])
		require.Equal(t, want == Failed, d.noPods != "", "only then is no mover tried")
	}
}
