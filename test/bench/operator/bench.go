//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/test/testenv"
)

const (
	key = "benchmark-password"
	// small is the namespace that is backed up, and crowd that of the pods.
	small, crowd = "small", "crowd"
	smallObjects = 50
	crds         = "internal/setup/install/crds"

	pollInterval = 10 * time.Millisecond
	waitLimit    = 10 * time.Minute
	// settleTime passes between the last backup and the first reading of memory.
	settleTime = 5 * time.Second
)

type bench struct {
	options

	cluster  *testenv.Cluster
	client   client.Client
	bucket   *testenv.Bucket
	location *v1alpha1.BackupStorageLocation
}

func named(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name}
}

func newBench(ctx context.Context, o options, cluster *testenv.Cluster, s3 testenv.S3Server) (b *bench, err error) {
	runtimelog.SetLogger(logr.Discard())
	for _, args := range [][]string{{"create"}, {"wait", "--for=condition=Established"}} {
		kubectl := exec.CommandContext(ctx, filepath.Join(os.Getenv("LAB_BIN"), "kubectl"), append(args, "--kubeconfig", cluster.Kubeconfig, "-f", crds)...)
		kubectl.Env = []string{"HOME=" + filepath.Dir(cluster.Kubeconfig)}
		if output, err := kubectl.CombinedOutput(); err != nil {
			return nil, fmt.Errorf("install the CRDs, from the root of the checkout: %w: %s", err, output)
		}
	}
	b = &bench{options: o, cluster: cluster}
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	if b.client, err = client.New(cluster.REST, client.Options{Scheme: scheme}); err != nil {
		return nil, err
	}
	if b.bucket, err = s3.MakeBucket(ctx); err != nil {
		return nil, err
	}
	return b, b.furnish(ctx)
}

func (b *bench) furnish(ctx context.Context) error {
	const own = mover.DefaultNamespace
	b.location = &v1alpha1.BackupStorageLocation{ObjectMeta: named(own, location.DefaultName), Spec: v1alpha1.BackupStorageLocationSpec{
		Provider: v1alpha1.ProviderAWS, ObjectStorage: v1alpha1.ObjectStorage{Bucket: b.bucket.Name},
		Config:     v1alpha1.StoreConfig{S3URL: b.bucket.Endpoint, Region: b.bucket.Region},
		Credential: &v1alpha1.SecretKey{Name: "store", Key: "cloud"}, EncryptionKey: v1alpha1.SecretKey{Name: "store", Key: "key"},
	}}
	credentials := fmt.Sprintf("[default]\naws_access_key_id=%s\naws_secret_access_key=%s\n", b.bucket.AccessKey, b.bucket.SecretKey)
	objects := []client.Object{
		mover.NewNamespace(own), &corev1.Namespace{ObjectMeta: named("", small)}, &corev1.Namespace{ObjectMeta: named("", crowd)},
		&corev1.ServiceAccount{ObjectMeta: named(crowd, "default")},
		&corev1.Secret{ObjectMeta: named(own, "store"), StringData: map[string]string{"cloud": credentials, "key": key}}, b.location,
		&v1alpha1.Schedule{ObjectMeta: named(own, "rare"), Spec: v1alpha1.ScheduleSpec{Schedule: "@every 1000h"}},
	}
	for i := range smallObjects {
		objects = append(objects, &corev1.ConfigMap{ObjectMeta: named(small, fmt.Sprint("settings-", i)), Data: map[string]string{"colour": "blue"}})
	}
	for _, object := range objects {
		if err := b.client.Create(ctx, object); err != nil {
			return err
		}
	}
	return nil
}

// command sees none of the user's settings or credentials.
func (b *bench) command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, b.cofferdam, args...)
	cmd.Env = append(b.bucket.Env(), "HOME="+filepath.Dir(b.cluster.Kubeconfig), "KUBECONFIG="+b.cluster.Kubeconfig, "COFFERDAM_PASSWORD="+key)
	return cmd
}

func smallBackup(name string) *v1alpha1.Backup {
	return &v1alpha1.Backup{
		ObjectMeta: named(mover.DefaultNamespace, name),
		Spec:       v1alpha1.BackupSpec{Selection: v1alpha1.Selection{IncludedNamespaces: []string{small}}},
	}
}

func (b *bench) await(ctx context.Context, object client.Object, done func() bool) error {
	return wait.PollUntilContextTimeout(ctx, pollInterval, waitLimit, true, func(ctx context.Context) (bool, error) {
		err := b.client.Get(ctx, client.ObjectKeyFromObject(object), object)
		return err == nil && done(), err
	})
}

func (b *bench) awaitMirrors(ctx context.Context, backups int) error {
	status, since := &b.location.Status, time.Now().Truncate(time.Second)
	err := b.await(ctx, b.location, func() bool { return status.LastValidationTime != nil && !status.LastValidationTime.Time.Before(since) })
	if err == nil && (status.Message != "" || status.Backups < backups) {
		err = fmt.Errorf("the location has %d of %d backups: %s", status.Backups, backups, status.Message)
	}
	return err
}

func (b *bench) backUpByOperator(ctx context.Context, name string) error {
	object := smallBackup(name)
	if err := b.client.Create(ctx, object); err != nil {
		return err
	}
	err := b.await(ctx, object, func() bool { return object.Status.Phase.Final() })
	if status := object.Status; err == nil && (status.Phase != v1alpha1.PhaseCompleted || status.Objects[v1alpha1.OutcomeCaptured] < smallObjects) {
		err = fmt.Errorf("backup %s is %s, with %v: %s", name, status.Phase, status.Objects, status.FailureReason)
	}
	return err
}

func (b *bench) backUpDirectly(ctx context.Context, name string) error {
	if output, err := b.command(ctx, "backup", "create", name, "--include-namespaces", small, "--repo", b.bucket.URL()).CombinedOutput(); err != nil {
		return fmt.Errorf("backup %s: %w: %s", name, err, output)
	}
	return nil
}

func (b *bench) addPods(ctx context.Context, count int) error {
	const clients = 16
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(clients)
	for i := 0; i < count && ctx.Err() == nil; i++ {
		group.Go(func() error { return b.client.Create(ctx, testenv.IdlePod(crowd, fmt.Sprint("pod-", i))) })
	}
	return group.Wait()
}

// watchMemory reads a process's resident size every second, in MiB, and how much of that is not mapped from files.
func watchMemory(ctx context.Context, pid int, length time.Duration) (readings, anonymous []float64, err error) {
	mebibytes := func(pages int) float64 { return float64(pages*os.Getpagesize()) / (1 << 20) }
	for pause := settleTime; len(readings) < int(length/time.Second); pause = time.Second {
		if err := kube.Sleep(ctx, pause); err != nil {
			return nil, nil, err
		}
		statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", pid))
		if err != nil {
			return nil, nil, err
		}
		var size, resident, mapped int
		if _, err := fmt.Sscan(string(statm), &size, &resident, &mapped); err != nil {
			return nil, nil, err
		}
		readings, anonymous = append(readings, mebibytes(resident)), append(anonymous, mebibytes(resident-mapped))
	}
	return readings, anonymous, nil
}
