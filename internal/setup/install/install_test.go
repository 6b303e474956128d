package install_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/badinput"
	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/test/testenv"
)

func options(storage install.LocalStorage) install.Options {
	return install.Options{Namespace: "cofferdam", Image: "cofferdam:1", LocalStorage: storage}
}

func TestBadOptionsAreUsageErrors(t *testing.T) {
	for want, o := range map[string]install.Options{
		"--image":              {Namespace: "cofferdam"},
		"--namespace":          {Namespace: "Not.One", Image: "i"},
		"cannot name an image": options(install.LocalStorage{SnapshotterImage: "a b"}),
		"cannot name a driver": options(install.LocalStorage{DriverName: strings.Repeat("a", 64)}),
		"lower-case":           options(install.LocalStorage{DriverName: "Local"}),
		`not "data"`:           options(install.LocalStorage{Directory: "data"}),
		"other than /":         options(install.LocalStorage{Directory: "/mnt/.."}),
		"dollar sign":          options(install.LocalStorage{Directory: "/mnt/$(NODE_NAME)"}),
		"--kubelet-dir":        options(install.LocalStorage{KubeletDir: "kubelet"}),
	} {
		err := o.Validate()
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), want)
	}
}

type admin struct {
	*testenv.ControlPlane

	t       *testing.T
	cluster *kube.Cluster
}

func (a admin) plan(o install.Options) *install.Plan {
	a.t.Helper()
	plan, err := install.NewPlan(a.t.Context(), a.cluster, o)
	require.NoError(a.t, err)
	return plan
}

func (a admin) install(o install.Options) *install.Plan {
	a.t.Helper()
	plan := a.plan(o)
	require.NoError(a.t, plan.Apply(a.t.Context(), func(string) {}))
	return plan
}

func (a admin) refused(o install.Options, want string) {
	a.t.Helper()
	_, err := install.NewPlan(a.t.Context(), a.cluster, o)
	require.ErrorContains(a.t, err, want)
	require.True(a.t, badinput.Is(err))
}

func (a admin) kubectl(line string) string {
	a.t.Helper()
	return a.Kubectl(a.t, "", strings.Fields(line+" -n cofferdam")...)
}

func TestInstallUpgradeAndUninstall(t *testing.T) {
	a := admin{ControlPlane: testenv.NewControlPlaneWith(t, testenv.ControlPlaneOptions{WithoutControllers: true}), t: t}
	var err error
	a.cluster, err = kube.New(a.REST)
	require.NoError(t, err)
	const (
		images     = "get daemonset cofferdam-local-node -o jsonpath={..image}"
		everything = "get csidrivers,storageclasses,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,daemonsets,deployments -l cofferdam.dev/driver -o name"
	)

	var manifests strings.Builder
	require.NoError(t, a.plan(options(install.LocalStorage{})).Objects().WriteYAML(&manifests))
	require.Empty(t, a.kubectl(everything), "a plan changes nothing")
	a.Kubectl(t, manifests.String(), "apply", "--server-side", "--field-manager=cofferdam-install", "-f", "-")
	printed := a.kubectl(everything)

	first := a.install(options(install.LocalStorage{Directory: "/mnt/disk/", SnapshotterImage: "snapshotter:8"}))
	require.Equal(t, printed, a.kubectl(everything))
	require.Contains(t, first.SnapshotsOff(), "no VolumeSnapshot CRDs")
	require.Equal(t, "cofferdam:1", a.kubectl(images))
	require.Equal(t, "WaitForFirstConsumer", a.kubectl("get storageclass cofferdam-local -o jsonpath={.volumeBindingMode}"))
	require.ErrorContains(t, first.Wait(t.Context(), time.Millisecond), "ready on 0 of 0 nodes")

	a.InstallSnapshotCRDs(t)
	a.kubectl("annotate storageclass cofferdam-local storageclass.kubernetes.io/is-default-class=true")
	upgrade := options(install.LocalStorage{})
	upgrade.Image = "cofferdam:2"
	upgraded := a.install(upgrade)
	require.Empty(t, upgraded.SnapshotsOff())
	require.Equal(t, "/mnt/disk/local.cofferdam.dev", upgraded.LocalStorage.DataDirectory())
	require.Equal(t, "cofferdam:2 snapshotter:8", a.kubectl(images))
	require.Contains(t, a.kubectl("get storageclass cofferdam-local"), "(default)")
	require.NotContains(t, a.kubectl("get volumesnapshotclass,volumegroupsnapshotclass cofferdam-local -o yaml"), csisnapshot.OffAnnotation)
	require.NotRegexp(t, `secrets|pods|"\*"`, a.kubectl("get clusterroles,roles -l cofferdam.dev/driver -o jsonpath={..rules}"))

	require.Contains(t, a.install(options(install.LocalStorage{SnapshotterImage: install.NoSnapshotter})).SnapshotsOff(), "--snapshotter-image")
	require.Equal(t, "cofferdam:1", a.kubectl(images))
	require.Contains(t, a.kubectl("get volumesnapshotclass cofferdam-local -o yaml"), csisnapshot.OffAnnotation)

	a.refused(install.Options{Namespace: "elsewhere", Image: "i"}, "is installed in namespace cofferdam")
	a.refused(install.Options{Namespace: "default", Image: "i", LocalStorage: install.LocalStorage{DriverName: "b.test"}}, "was not made by Cofferdam")
	a.refused(options(install.LocalStorage{DriverName: "cofferdam-local"}), "storageclass/cofferdam-local exists")

	a.Kubectl(t, `{"apiVersion": "snapshot.storage.k8s.io/v1", "kind": "VolumeSnapshotContent", "metadata": {"name": "kept"}, "spec": {
		"driver": "local.cofferdam.dev", "deletionPolicy": "Retain", "source": {"snapshotHandle": "s"}, "volumeSnapshotRef": {"namespace": "a", "name": "s"}}}`,
		"create", "--validate=false", "-f", "-")
	a.refused(options(install.LocalStorage{Directory: "/mnt/other"}), "kept is in /mnt/disk")

	a.install(options(install.LocalStorage{DriverName: "second.test"}))
	a.kubectl("create configmap mine")
	removal, err := install.Uninstall(t.Context(), a.cluster, "wrong", "second.test")
	require.NoError(t, err)
	require.Contains(t, removal.Removed, "volumegroupsnapshotclass/second.test")
	require.Equal(t, printed, a.kubectl(everything))
	removal, err = install.Uninstall(t.Context(), a.cluster, "cofferdam", "cofferdam-local")
	require.NoError(t, err)
	require.Empty(t, removal.Removed, "that name is only another driver's class")
	_, err = install.Uninstall(t.Context(), a.cluster, "cofferdam", "")
	require.NoError(t, err)
	require.Empty(t, a.kubectl(everything))
	a.refused(options(install.LocalStorage{}), "left from an earlier installation")
	require.Equal(t, "configmap/mine\n", a.kubectl("get configmaps -o name"))
}
