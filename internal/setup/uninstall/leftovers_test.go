package uninstall

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/data/crdversion"
	"cofferdam.dev/cofferdam/internal/data/fence"
	"cofferdam.dev/cofferdam/internal/data/lease"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/doctor"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestDoctorListsAndUninstallRemovesWhatDeadRestoresLeft(t *testing.T) {
	testenv.Need(t, testenv.Controllers)
	ctx := t.Context()
	plane, err := testenv.StartControlPlane(testenv.ControlPlaneOptions{})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, plane.Stop()) })
	cluster, err := kube.New(plane.REST)
	require.NoError(t, err)
	const (
		home, crd = "cofferdam", "syncs.example.com"
		schema    = `{"openAPIV3Schema": {"type": "object"}}`
	)
	plane.Kubectl(t, "", "create", "namespace", home)
	plane.Kubectl(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: `+crd+`}, spec: {group: example.com, scope: Namespaced,
  names: {kind: Sync, plural: syncs}, versions: [{name: v1, served: true, storage: true, schema: `+schema+`}]}}`, "create", "-f", "-")
	plane.Kubectl(t, "", "wait", "--for=condition=Established", "crd/"+crd)
	plane.Kubectl(t, `{apiVersion: example.com/v1, kind: Sync, metadata: {name: apps, namespace: default,
  labels: {cofferdam.dev/paused: "true"}, annotations: {cofferdam.dev/paused: "{}", cofferdam.dev/paused-for: shop/data}}}`, "create", "-f", "-")

	alive, dead := lease.New(cluster.Typed, home, repository.Run{Name: "alive"}), lease.Of(home, repository.Run{Name: "dead"})
	require.NoError(t, alive.Acquire(ctx))
	t.Cleanup(func() { require.NoError(t, alive.Release()) })
	for claim, holder := range map[string]lease.Ref{"shop/data": dead, "shop/busy": alive.Ref()} {
		require.NoError(t, (&fence.Fence{Covers: []string{claim}, Holder: holder, Namespace: "default"}).Raise(ctx, cluster))
	}
	require.NoError(t, crdversion.Add(ctx, cluster, crd, dead, func(kube.Object) (kube.Fields, error) {
		return kube.Fields{"name": kube.CreationVersion, "served": true, "storage": false, "schema": kube.Fields{"openAPIV3Schema": kube.Fields{"type": "object"}}}, nil
	}))

	leftovers := func() []doctor.Check {
		return slices.DeleteFunc(doctor.Run(ctx, doctor.Config{
			Connect: func() (*kube.Cluster, error) { return cluster, nil }, Env: run.Env{Namespace: home}, Found: func(doctor.Check) {},
			DefaultRepo: func() (repository.Config, error) { return repository.Config{}, errors.New("there is none") },
		}).Checks, func(c doctor.Check) bool { return c.Name != doctor.Leftover })
	}
	found := leftovers()
	require.Len(t, found, 3)
	require.Regexp(t, "writes for shop/data .*kubectl delete .*version cofferdam-restore of CRD "+crd+".*"+crd+"/apps -n default .*paused it for shop/data", fmt.Sprint(found))

	plan, err := NewPlan(ctx, cluster, Options{Namespace: home, DeleteKey: true, Noticef: t.Logf})
	require.NoError(t, err)
	_, err = plan.RemoveOperator(ctx)
	require.NoError(t, err)
	require.Equal(t, found[2:], leftovers())
	require.NotContains(t, plane.Kubectl(t, "", "get", "crd/"+crd, "-o", "json", "--show-managed-fields"), "cofferdam")
	standing, err := fence.All(ctx, cluster)
	require.NoError(t, err)
	require.Len(t, standing, 1)
	require.Equal(t, alive.Ref(), standing[0].Holder)
}
