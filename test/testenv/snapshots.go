package testenv

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/require"
)

// InstallSnapshotCRDs installs upstream's CRDs for snapshots and group snapshots, and waits until they are served.
func (c *Cluster) InstallSnapshotCRDs(t testing.TB) {
	t.Helper()
	crds := filepath.Join(setting(t, "LAB_BIN"), "snapshot-crds") + "/"
	require.DirExists(t, crds, wayOut)
	c.Kubectl(t, "", "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", crds)
	Eventually(t, func() error {
		_, single := c.Client.Discovery().ServerResourcesForGroupVersion("snapshot.storage.k8s.io/v1")
		_, group := c.Client.Discovery().ServerResourcesForGroupVersion("groupsnapshot.storage.k8s.io/v1")
		return errors.Join(single, group)
	})
	c.Kubectl(t, "", "wait", "--for=condition=Established", "--timeout", waitLimit.String(), "-f", crds)
}

// Snapshots gives the shared cluster the snapshot CRDs, which stay, and upstream's snapshot-controller,
// with distributed and group snapshots, for as long as this process lives. Any number of test
// packages may call it: one controller runs, and the next takes over when its process ends.
func (c *Cluster) Snapshots(t testing.TB) {
	t.Helper()
	require.Equal(t, setting(t, "LAB_KUBECONFIG"), c.Kubeconfig, "only the shared cluster gets a snapshot controller")
	Tool(t, "snapshot-controller")
	turn := flock.New(filepath.Join(setting(t, "LAB_DIR"), "snapshot-controller.lock"))
	c.InstallSnapshotCRDs(t)
	snapshotController.Do(func() {
		go func() {
			for {
				fmt.Fprintln(os.Stderr, "testenv: snapshot-controller:", c.runSnapshotController(turn))
				time.Sleep(10 * tick)
			}
		}()
	})
}

var snapshotController sync.Once

// runSnapshotController waits for its turn and returns only when the controller has failed.
// Its log is snapshot-controller.log in the lab's directory.
func (c *Cluster) runSnapshotController(turn *flock.Flock) error {
	if err := turn.Lock(); err != nil {
		return err
	}
	s := &servers{dir: filepath.Dir(turn.Path())}
	if err := s.start("snapshot-controller", nil, "--kubeconfig", c.Kubeconfig, "--enable-distributed-snapshotting",
		"--feature-gates=CSIVolumeGroupSnapshot=true", "--kube-api-qps=200", "--kube-api-burst=400", "--retry-interval-max=5s"); err != nil {
		return err
	}
	<-s.running[0].exited
	return fmt.Errorf("%w:\n%s", errExited, s.running[0].logTail())
}

// SnapshotterImage loads an image on every node whose entry point is upstream's csi-snapshotter,
// and returns its reference.
func SnapshotterImage(t testing.TB) string {
	t.Helper()
	Need(t, Nodes)
	program, err := filepath.EvalSymlinks(Tool(t, "csi-snapshotter"))
	require.NoError(t, err)
	build := filepath.Base(filepath.Dir(program))
	reference := "csi-snapshotter:" + build
	require.NoError(t, withBuildLock(func(dir string) error {
		return loadOnce(t.Context(), filepath.Join(dir, build+".loaded"), reference, program)
	}))
	return reference
}

func loadOnce(ctx context.Context, mark, reference, program string) error {
	if _, err := os.Stat(mark); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if _, err := lab(ctx, "image", reference, program); err != nil {
		return err
	}
	return os.WriteFile(mark, nil, 0o600)
}
