package service_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"

	"github.com/go-logr/logr"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/controller"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/service/operator"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

const key = "open sesame"

// TestEveryService holds both implementations to the same behaviour, on a real API server and MinIO.
func TestEveryService(t *testing.T) {
	runtimelog.SetLogger(logr.Discard())
	plane := testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true})
	plane.InstallCRDs(t)
	for mode, start := range map[string]func(*site) service.Service{"direct": startDirect, "operator": startOperator} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, plane.Cluster)
			s.Service = start(s)
			defer s.Close(t.Context())
			// Each step builds on the ones before.
			for _, step := range []struct {
				name string
				run  func(*site, *testing.T)
			}{
				{"back up", (*site).backUp}, {"list", (*site).list}, {"read", (*site).read}, {"restore", (*site).restore},
				{"hold and delete", (*site).holdAndDelete}, {"maintain", (*site).maintain}, {"change the location", (*site).changeLocation},
				{"repository", (*site).repository}, {"rotate the key", (*site).rotateKey},
			} {
				if !t.Run(step.name, func(t *testing.T) { step.run(s, t) }) {
					return
				}
			}
		})
	}
}

// site is a service with an empty repository, and a namespace that has one ConfigMap.
type site struct {
	service.Service
	progress.Discard

	t       *testing.T
	cluster *testenv.Cluster
	env     run.Env
	config  repository.Config
	shop    string
}

func (s *site) Noticef(format string, args ...any) { s.t.Logf(format, args...) }

func newSite(t *testing.T, c *testenv.Cluster) *site {
	s := &site{t: t, cluster: c, shop: c.Namespace(t), env: run.Env{Namespace: testenv.Name("cofferdam"), ClusterName: service.DefaultClusterName}}
	require.NoError(t, mover.EnsureNamespace(t.Context(), c.Client, s.env.Namespace))
	prices := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: "prices"}, Data: map[string]string{"tea": "1"}}
	_, err := c.Client.CoreV1().ConfigMaps(s.shop).Create(t.Context(), prices, metav1.CreateOptions{})
	require.NoError(t, err)
	bucket := testenv.NewBucket(t)
	s.config.Location, err = repository.ParseLocation(bucket.URL())
	require.NoError(t, err)
	s.config.Password = key
	s.config.Credentials, err = location.ParseCredentials(v1alpha1.ProviderAWS, "",
		fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", bucket.AccessKey, bucket.SecretKey))
	require.NoError(t, err)
	return s
}

func (s *site) connect() (*kube.Cluster, error) { return kube.New(s.cluster.REST) }

func startDirect(s *site) service.Service {
	local := direct.New(direct.Options{
		Env: s.env, Observer: s, Connect: s.connect, HasCluster: func() bool { return true },
		Repository: func(context.Context, service.Access) (repository.Config, bool, error) { return s.config, false, nil },
	})
	_, err := local.InitRepository(s.t.Context(), repository.ObjectLock{})
	require.NoError(s.t, err)
	return local
}

func startOperator(s *site) service.Service {
	t, env := s.t, s.env
	cluster, err := s.connect()
	require.NoError(t, err)
	env.Cluster = cluster
	ended := make(chan error)
	go func() {
		ended <- controller.Run(t.Context(), controller.Options{Env: env, Log: slog.New(slog.DiscardHandler)})
	}()
	t.Cleanup(func() { require.NoError(t, <-ended) })

	client, err := operator.New(cluster, env.Namespace)
	require.NoError(t, err)
	remote := operator.NewService(client, operator.Options{Observer: s, Env: s.env, Local: func() (repository.Config, error) { return repository.Config{}, nil }})
	l := &v1alpha1.BackupStorageLocation{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	l.Spec, err = location.FromURL(s.config.Location)
	require.NoError(t, err)
	credentials, err := location.CredentialsFile(s.config)
	require.NoError(t, err)
	require.NoError(t, remote.CreateLocation(t.Context(), l, service.LocationOptions{Secrets: service.Secrets{Key: key, Credentials: credentials}, Wait: true}))
	return remote
}

func (s *site) newBackup(name string) *v1alpha1.Backup {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{"day": name}}}
	b.Spec.IncludedNamespaces, b.Spec.IncludedResources = []string{s.shop}, []string{"configmaps"}
	return b
}

func (s *site) backups(t *testing.T, c service.Choice) []string {
	t.Helper()
	backups, err := s.ListBackups(t.Context(), c)
	require.NoError(t, err)
	return service.Names(backups)
}

func named(names ...string) service.Choice { return service.Choice{Names: names} }

// apply returns each target's failure, or "".
func apply(t *testing.T, plan func(context.Context, service.Choice) (service.Deletion, error), c service.Choice) map[string]string {
	t.Helper()
	d, err := plan(t.Context(), c)
	require.NoError(t, err)
	failures := map[string]string{}
	require.NoError(t, d.Apply(t.Context(), func(target service.Target, err error) {
		if failures[target.Name] = ""; err != nil {
			failures[target.Name] = err.Error()
		}
	}))
	return failures
}

func (s *site) backUp(t *testing.T) {
	planned := s.newBackup("monday")
	_, err := s.PreviewBackup(t.Context(), planned)
	require.NoError(t, err)
	require.NotZero(t, planned.Status.Objects[v1alpha1.OutcomeCaptured])
	require.Empty(t, s.backups(t, service.Choice{}))

	for _, name := range []string{"monday", "tuesday"} {
		result, err := s.CreateBackup(t.Context(), s.newBackup(name), service.RunOptions{Wait: true})
		require.NoError(t, err)
		require.Equal(t, v1alpha1.PhaseCompleted, result.Status.Phase)
		require.False(t, result.Pending)
		require.NotNil(t, result.Report)
	}
	_, err = s.CreateBackup(t.Context(), s.newBackup("monday"), service.RunOptions{Wait: true})
	require.True(t, badinput.Is(err), "a name is used once: %v", err)
}

func (s *site) list(t *testing.T) {
	require.Equal(t, []string{"tuesday", "monday"}, s.backups(t, service.Choice{}))
	require.Equal(t, []string{"monday"}, s.backups(t, named("monday", "monday")))
	require.Equal(t, []string{"tuesday"}, s.backups(t, service.Choice{Selector: &metav1.LabelSelector{MatchLabels: map[string]string{"day": "tuesday"}}}))
	_, err := s.ListBackups(t.Context(), named("mondy"))
	require.True(t, badinput.Is(err))
	require.ErrorContains(t, err, `"monday"`)
}

func (s *site) read(t *testing.T) {
	require.NoError(t, s.ReadBackups(t.Context(), []string{"absent", "monday"}, func(found []service.Backup) error {
		require.True(t, badinput.Is(found[0].NotFound), "%v", found[0].NotFound)
		require.NoError(t, found[1].Err())
		var objects, log bytes.Buffer
		require.NoError(t, found[1].Stored.Download(t.Context(), &objects))
		require.Contains(t, objects.String(), "tea:")
		require.NoError(t, found[1].Log(t.Context(), &log))
		require.NotEmpty(t, strings.TrimSpace(log.String()))
		return nil
	}))
}

func (s *site) restore(t *testing.T) {
	ctx, configMaps := t.Context(), s.cluster.Client.CoreV1().ConfigMaps(s.shop)
	require.NoError(t, configMaps.Delete(ctx, "prices", metav1.DeleteOptions{}))
	from := func(backup string) *v1alpha1.Restore {
		return &v1alpha1.Restore{Spec: v1alpha1.RestoreSpec{BackupName: backup}}
	}

	_, err := s.CreateRestore(ctx, from("absent"), service.RunOptions{Wait: true})
	require.True(t, badinput.Is(err), "%v", err)
	plan, err := s.PreviewRestore(ctx, from("monday"))
	require.NoError(t, err)
	require.NotEmpty(t, plan.Objects)
	_, err = configMaps.Get(ctx, "prices", metav1.GetOptions{})
	require.Error(t, err, "a preview writes nothing")

	result, err := s.CreateRestore(ctx, from("monday"), service.RunOptions{Wait: true, NeedsReport: true})
	require.NoError(t, err)
	require.Equal(t, v1alpha1.PhaseCompleted, result.Status.Phase)
	prices, err := configMaps.Get(ctx, "prices", metav1.GetOptions{})
	require.NoError(t, err)
	require.Equal(t, "1", prices.Data["tea"])

	require.NoError(t, s.ReadRestores(ctx, []string{result.Name}, func(found []service.Restore) error {
		require.NoError(t, found[0].Err())
		report, err := found[0].Stored.Report(ctx)
		require.NoError(t, err)
		require.Len(t, report.Objects, len(result.Report.Objects))
		return nil
	}))
	require.Equal(t, map[string]string{result.Name: ""}, apply(t, s.PlanRestoreDeletion, service.Choice{}))
	restores, err := s.ListRestores(ctx, service.Choice{})
	require.NoError(t, err)
	require.Empty(t, restores)
}

func (s *site) holdAndDelete(t *testing.T) {
	ctx := t.Context()
	require.Empty(t, apply(t, s.PlanExpiry, service.Choice{}), "no backup has a TTL")
	held, err := s.HoldBackups(ctx, named("monday"), "audit")
	require.NoError(t, err)
	require.Equal(t, []string{"monday"}, held)
	require.NoError(t, s.ReadBackups(ctx, []string{"tuesday"}, func(found []service.Backup) error {
		release, warning := found[0].Stored.(service.Opened).Repo.Lease(ctx, string(found[0].Stored.Recorded().UID), "a restore elsewhere")
		defer release()
		require.Empty(t, warning)
		failures := apply(t, s.PlanBackupDeletion, service.Choice{})
		require.Contains(t, failures["monday"], "held (audit)")
		require.Contains(t, failures["tuesday"], "is being read")
		return nil
	}))
	require.Len(t, s.backups(t, service.Choice{}), 2)

	_, err = s.HoldBackups(ctx, named("monday"), "")
	require.NoError(t, err)
	require.Equal(t, map[string]string{"monday": ""}, apply(t, s.PlanBackupDeletion, named("monday")))
	require.Equal(t, []string{"tuesday"}, s.backups(t, service.Choice{}))
}

func (s *site) repository(t *testing.T) {
	ctx := t.Context()
	_, err := s.InitRepository(ctx, repository.ObjectLock{})
	require.True(t, badinput.Is(err), "there is one already: %v", err)

	_, err = s.ChangeKey(ctx, "another key")
	require.NoError(t, err)
	_, err = repository.Open(ctx, s.config)
	require.ErrorIs(t, err, repository.ErrWrongKey)
	s.Close(ctx)
	s.config.Password = "another key"
	env, err := s.OpenRepository(ctx, service.ReadOnly)
	require.NoError(t, err)
	backups, err := env.Repo.Backups(ctx)
	require.NoError(t, err)
	require.Len(t, backups, 1)
}

func (s *site) rotateKey(t *testing.T) {
	ctx, target := t.Context(), s.config
	var err error
	target.Location, err = repository.ParseLocation(testenv.NewBucket(t).URL())
	require.NoError(t, err)
	target.Password = "a third key"
	for range 2 { // The second is as after an interruption.
		moved, err := s.MoveRepository(ctx, service.Move{Target: target, RotateKey: true})
		require.NoError(t, err)
		require.Equal(t, 1, moved.Backups)
	}
	rotated, err := repository.Open(ctx, target)
	require.NoError(t, err)
	_, err = rotated.Backup(ctx, "tuesday")
	require.NoError(t, errors.Join(err, rotated.Close(ctx)))
	old, err := repository.Open(ctx, s.config)
	require.NoError(t, err)
	require.ErrorIs(t, errors.Join(old.CheckOpen(ctx), old.Close(ctx)), repository.ErrMoved)
}

func (s *site) maintain(t *testing.T) {
	ctx := t.Context()
	info, err := s.DescribeRepository(ctx)
	require.NoError(t, err)
	require.Equal(t, 1, info.Backups)

	verified, err := s.VerifyRepository(ctx, service.Verification{ReadDataPercent: 100, OnlyRead: true})
	require.NoError(t, err)
	require.Equal(t, 1, verified.Backups)
	require.Positive(t, verified.ReadBytes)

	planned, err := s.PruneRepository(ctx, repository.PruneOptions{DryRun: true})
	require.NoError(t, err)
	require.True(t, planned.DryRun)
	_, err = s.PruneRepository(ctx, repository.PruneOptions{})
	require.NoError(t, err)

	target := repository.Config{}
	target.Location, err = repository.ParseLocation(t.TempDir())
	require.NoError(t, err)
	copied, err := s.CopyRepository(ctx, target, repository.CopyOptions{})
	require.NoError(t, err)
	require.Equal(t, 1, copied.Copied)
	target.Password = key
	second, err := repository.Open(ctx, target)
	require.NoError(t, err, "a copy gets the source's key")
	_, err = second.Backup(ctx, "tuesday")
	require.NoError(t, errors.Join(err, second.Close(ctx)))
	target.Password = "mistyped"
	copied, err = s.CopyRepository(ctx, target, repository.CopyOptions{})
	require.True(t, badinput.Is(err), "%v", err)
	require.Nil(t, copied)

	salvaged, err := s.SalvageRepository(ctx)
	require.NoError(t, err)
	require.NotContains(t, salvaged.Backups, "tuesday", "it was never lost")
}

func (s *site) changeLocation(t *testing.T) {
	locations, served := s.Service.(service.Locations)
	if !served {
		return // Only the operator has locations.
	}
	change := func(m v1alpha1.Maintenance) error {
		return locations.ChangeLocation(t.Context(), "default", service.LocationChange{Settings: v1alpha1.BackupStorageLocationSpec{Maintenance: m}})
	}
	require.NoError(t, change(v1alpha1.Maintenance{ReadDataPercent: new(5)}))
	require.NoError(t, change(v1alpha1.Maintenance{PruneSchedule: "never"}))
	require.True(t, badinput.Is(change(v1alpha1.Maintenance{CopyTo: "default"})))
	l, err := locations.Location(t.Context(), "default")
	require.NoError(t, err)
	require.Equal(t, v1alpha1.Maintenance{ReadDataPercent: new(5), PruneSchedule: "never"}, l.Spec.Maintenance)
}
