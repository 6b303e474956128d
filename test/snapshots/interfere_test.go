package snapshots

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

// Each of these is part of the one request that marks a step of keeping a snapshot.
const (
	keeping    = `"cofferdam.dev/unrecorded":"`
	confirming = `"cofferdam.dev/unrecorded":null`
)

// interference sees each request before it is sent, with its body, and may change it.
type interference func(request *http.Request, body string)

type interfering struct {
	next      http.RoundTripper
	interfere interference
}

func (i interfering) RoundTrip(request *http.Request) (_ *http.Response, err error) {
	var body []byte
	if request = request.Clone(request.Context()); request.Body != nil {
		if body, err = io.ReadAll(request.Body); err != nil {
			return nil, err
		}
		request.Body = io.NopCloser(bytes.NewReader(body))
	}
	i.interfere(request, string(body))
	return i.next.RoundTrip(request)
}

// keeper runs the engine itself, for backups that keep the snapshot of one claim.
type keeper struct {
	*user

	repo *repository.Repository
}

func newKeeper(t *testing.T, class string) keeper {
	c := testenv.Shared(t)
	u := &user{User: &testenv.User{Cluster: c, Home: c.NamespaceName(t)}, t: t, app: c.Namespace(t)}
	u.claim("data", class)
	u.kubectl("wait", "pvc/data", "--for=jsonpath={.status.phase}=Bound", "--timeout=3m")
	return keeper{u, repositorytest.New(t)}
}

func (k keeper) env(interferences ...interference) run.Env {
	config := rest.CopyConfig(k.REST)
	for _, interfere := range interferences {
		config.Wrap(func(next http.RoundTripper) http.RoundTripper { return interfering{next, interfere} })
	}
	cluster, err := kube.New(config)
	require.NoError(k.t, err)
	return run.Env{Cluster: cluster, Repo: k.repo, Namespace: k.Home, ClusterName: "lab"}
}

func (k keeper) describe(name string) (*v1alpha1.Backup, repository.Run) {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name, UID: uuid.NewUUID()}}
	b.Spec.IncludedNamespaces, b.Spec.IncludedResources, b.Spec.SnapshotMoveData = []string{k.app}, []string{"pvc"}, new(false)
	return b, repository.Run{Kind: v1alpha1.BackupKind, UID: string(b.UID), Name: name}
}

// complete returns the content of a new backup's snapshot.
func (k keeper) complete(name string, interferences ...interference) (repository.Run, string) {
	b, run := k.describe(name)
	report, err := backup.Run(k.t.Context(), k.env(interferences...), b)
	require.NoError(k.t, err)
	require.Equal(k.t, v1alpha1.PhaseCompleted, b.Status.Phase, "%+v", report.Volumes)
	return run, "VolumeSnapshotContent/" + report.Volumes[0].Kept.Content
}

// die leaves what a run does that is killed between keeping its snapshot and writing its record.
func (k keeper) die(name string) (repository.Run, string) {
	run, content := k.complete(name, func(request *http.Request, body string) {
		if strings.Contains(body, confirming) {
			request.URL.RawQuery = "dryRun=All"
		}
	})
	require.NoError(k.t, k.repo.DeleteBackup(k.t.Context(), run.UID))
	require.NoError(k.t, archive.SaveProgress(k.t.Context(), k.repo, "lab", run, []archive.Finished{}))
	return run, content
}

func (k keeper) delete(name string) error {
	record, err := k.repo.Backup(k.t.Context(), name)
	require.NoError(k.t, err)
	_, err = backup.Delete(k.t.Context(), k.env(), record)
	return err
}

func discard(t *testing.T, env run.Env, run repository.Run) error {
	_, err := backup.Discard(t.Context(), env, repository.UnfinishedBackup{Name: run.Name, UID: run.UID})
	return err
}

func keepWithoutRecord(t *testing.T, d drivers) {
	k := newKeeper(t, d.b.ImmediateClass(t))
	pruned, first := k.die("once")
	_, second := k.die("nightly")
	require.ElementsMatch(t, []string{first, second}, k.contents(k.app), "a run that is listed as unfinished may yet finish")
	require.NoError(t, k.repo.DiscardRun(t.Context(), pruned))

	elsewhere := keeper{k.user, repositorytest.New(t)}
	_, theirs := elsewhere.complete("nightly")
	require.ElementsMatch(t, []string{first, second, theirs}, k.contents(k.app), "another repository cannot know that those runs are dead")
	again, ours := k.complete("nightly")
	require.ElementsMatch(t, []string{theirs, ours}, k.contents(k.app))

	require.NoError(t, discard(t, elsewhere.env(), again))
	require.Len(t, k.contents(k.app), 2, "a copy that was cut short is unfinished too, and its snapshots are the original's")

	config := k.repo.Config()
	config.ReadOnly = true
	readOnly, err := k.repo.Reopen(t.Context(), config)
	require.NoError(t, err)
	require.ErrorIs(t, keeper{k.user, readOnly}.delete("nightly"), repository.ErrReadOnly)
	require.NoError(t, readOnly.Close(t.Context()))
	require.Len(t, k.contents(k.app), 2, "a refused deletion leaves the snapshots")

	require.NoError(t, k.delete("nightly"))
	require.NoError(t, elsewhere.delete("nightly"))
	k.requireNoLitter(k.app)
}

func discardWhileAlive(t *testing.T, d drivers) {
	k := newKeeper(t, d.a.ImmediateClass(t))
	ctx, deleter := t.Context(), k.env()
	requireNothingLeft := func() {
		backups, err := k.repo.Backups(ctx)
		require.NoError(t, err)
		require.Empty(t, backups)
		k.requireNoLitter(k.app)
	}

	t.Log("deleted while it holds its Lease, and again once it has given that up")
	b, run := k.describe("early")
	var refusal, deletion error
	var released sync.Once
	_, err := backup.Run(ctx, k.env(func(request *http.Request, body string) {
		if strings.Contains(body, keeping) {
			refusal = discard(t, deleter, run)
		}
		if request.Method == http.MethodDelete && strings.Contains(request.URL.Path, "/leases/") {
			released.Do(func() { deletion = backup.Abandon(ctx, deleter, b) })
		}
	}), b)
	require.ErrorContains(t, refusal, "still running")
	require.NoError(t, deletion)
	require.ErrorIs(t, err, csisnapshot.ErrLost)
	requireNothingLeft()

	t.Log("deleted by someone who looked for its record a moment too soon")
	b, run = k.describe("late")
	labels, _ := lease.MarkOf(run)
	_, err = backup.Run(ctx, k.env(func(_ *http.Request, body string) {
		if strings.Contains(body, confirming) {
			deletion = csisnapshot.Abandon(ctx, deleter.Cluster, csisnapshot.Owner{Namespace: k.Home, Labels: labels}, true)
		}
	}), b)
	require.NoError(t, deletion)
	require.ErrorIs(t, err, csisnapshot.ErrLost)
	requireNothingLeft()

	t.Log("finished just before it was deleted")
	run, _ = k.complete("finished")
	require.NoError(t, discard(t, deleter, run))
	requireNothingLeft()
}

func restoreBesideASpareVolume(t *testing.T, d drivers) {
	class := d.b.ImmediateClass(t)
	k := newKeeper(t, class)
	k.complete("kept")
	spare, clone, unlucky := k.LocalVolume(t, k.Nodes(t)[0], class).Name, k.Namespace(t), k.Namespace(t)
	restoreInto := func(namespace string, want v1alpha1.Phase, interferences ...interference) string {
		r := &v1alpha1.Restore{ObjectMeta: metav1.ObjectMeta{Name: testenv.Name("restore")}}
		r.Spec.BackupName, r.Spec.NamespaceMapping = "kept", map[string]string{k.app: namespace}
		plan, err := restore.NewPlan(t.Context(), k.env(interferences...), r)
		require.NoError(t, err)
		report, err := plan.Apply(t.Context())
		require.NoError(t, err)
		require.Equal(t, want, r.Status.Phase, "%+v", report.Volumes)
		return report.Volumes[0].Message
	}
	restoreInto(clone, v1alpha1.PhaseCompleted)
	require.Equal(t, "Available", k.kubectl("get", "pv", spare, "-o", "jsonpath={.status.phase}"))
	require.Contains(t, restoreInto(unlucky, v1alpha1.PhasePartiallyFailed, func(request *http.Request, _ string) {
		if request.URL.Path == kube.PersistentVolumesPath {
			request.URL.RawQuery = "labelSelector=appears-after-the-plan"
		}
	}), "was bound to the spare volume "+spare)
	k.DeleteNamespace(t, unlucky)
	k.DeleteNamespace(t, clone)
	require.NoError(t, k.delete("kept"))
	k.requireNoLitter(k.app)
}
