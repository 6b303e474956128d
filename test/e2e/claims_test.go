package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/localvolume/localvolumetest"
	"cofferdam.dev/cofferdam/test/testenv"
)

const seededClaim = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  storageClassName: %s
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 64Mi}}
  dataSourceRef: {apiGroup: populator.example.com, kind: Seed, name: long-gone}
`

func TestClaimKeepsItsDataSource(t *testing.T) {
	t.Parallel()
	u := newUser(t).withBucket()
	s := emptyShop(t, u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer))
	manifest := fmt.Sprintf(seededClaim, s.class)
	s.kubectl(manifest+"---"+fmt.Sprintf(deploymentManifest, "web", "data"), "apply", "-f", "-")
	s.inVolume("data", sampleFiles)
	s.pod("web")
	u.ok(s.backup("shop")...)

	clone, mapping := s.clone()
	u.ok("restore", "create", "--from-backup", "shop", mapping)
	clone.kubectl(manifest, "apply", "-f", "-")
	require.Equal(t, s.fingerprint("data"), clone.fingerprint("data"))
	clone.requireServing()
	require.NotContains(t, clone.kubectl("", "get", "pvc/data", "-o", "jsonpath={.metadata.annotations}"), "cofferdam.dev/")
	require.Regexp(t, `^Delete \{[^}]*\}$`, u.Kubectl(t, "", "get", "pv", u.VolumeOf(t, clone.namespace, "data").Name,
		"-o", "jsonpath={.spec.persistentVolumeReclaimPolicy} {.metadata.annotations}"))
	u.requireNoLitter(clone.namespace)

	t.Log("A claim that gets no data keeps its source too")
	empty, mapping := s.clone()
	u.ok("restore", "create", "--from-backup", "shop", "--skip-volume-data", mapping)
	empty.kubectl(manifest, "apply", "-f", "-")
	require.Empty(t, empty.inVolume("data", "ls -A"))
}

func TestClaimOfAPodPinnedToAMissingNodeKeepsItsDataSource(t *testing.T) {
	t.Parallel()
	const toMissingNode = `version: v1
resourceModifierRules:
- conditions: {groupResource: pods}
  patches: [{operation: replace, path: /spec/nodeName, value: long-gone}]`
	u := newUser(t).withBucket()
	s := emptyShop(t, u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer))
	manifest := fmt.Sprintf(seededClaim, s.class)
	s.kubectl(manifest, "apply", "-f", "-")
	u.Kubectl(t, "", "label", "namespace", s.namespace, "pod-security.kubernetes.io/enforce-")
	pod := testenv.IdlePod(s.namespace, "app", testenv.Claim(s.namespace, "data", s.class))
	pod.Spec.NodeName = u.StartPod(t, pod.DeepCopy()).Spec.NodeName // only a pod that is scheduled gets the claim a volume
	s.kubectl("", "delete", "pod", pod.Name)
	u.StartPod(t, pod)
	u.ok(s.backup("shop", "--skip-volume-data")...)

	clone, mapping := s.clone()
	u.ok("restore", "create", "--from-backup", "shop", "--skip-volume-data", "--resource-modifier-file", u.File(toMissingNode), mapping)
	require.Equal(t, "Bound long-gone", clone.kubectl("", "get", "pvc/data", "-o", "jsonpath={.status.phase} {.spec.dataSourceRef.name}"))
}

func TestReattachingIsDecidedForEachClaim(t *testing.T) {
	t.Parallel()
	u := newUser(t).withBucket()
	s := emptyShop(t, u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer, testenv.Retaining))
	s.deploy("web", "data", s.class)
	s.deploy("reports", "deleted", u.StorageClass(t, storagev1.VolumeBindingWaitForFirstConsumer))
	s.deploy("archive", "wiped", s.class)
	backedUp, old := map[string]string{}, map[string]testenv.Volume{}
	for _, claim := range []string{"data", "deleted", "wiped"} {
		backedUp[claim], old[claim] = s.fingerprint(claim), u.VolumeOf(t, s.namespace, claim)
	}
	u.ok(s.backup("shop")...)
	s.inVolume("data", "echo newer than the backup > books/orders.txt")
	newer := s.fingerprint("data")
	s.destroy()
	u.Kubectl(t, "", "delete", "pv", old["wiped"].Name)
	u.OnNode(t, old["wiped"].Node, "rm", "-r", old["wiped"].Path)
	u.Kubectl(t, "", "wait", "pv/"+old["deleted"].Name, "--for=delete", "--timeout=2m")

	u.ok("restore", "create", "--from-backup", "shop", "--reattach-volumes")
	require.Equal(t, old["data"].Name, u.VolumeOf(t, s.namespace, "data").Name)
	require.Equal(t, newer, s.fingerprint("data"))
	for _, claim := range []string{"deleted", "wiped"} {
		require.Equal(t, backedUp[claim], s.fingerprint(claim))
		require.Empty(t, u.Kubectl(t, "", "get", "pv", old[claim].Name, "--ignore-not-found"))
	}
	s.requireServing()
	s.pod("archive")
}

func TestStorageDriver(t *testing.T) {
	t.Parallel()
	u := newUser(t).withBucket()
	driver := localvolumetest.Install(t, u.Cluster)
	s := newShop(t)
	s.addRandomFile("data", 80) // its class does not enforce the 64 MiB
	s.inVolume("data", "truncate -s 1G holes")
	u.ok(s.backup("oversized")...)

	t.Log("A claim is made large enough for its data")
	big, mapping := s.clone()
	args := []string{"restore", "create", "--from-backup", "oversized", mapping, "--storage-class-mappings", s.class + ":" + driver.Class}
	preview := description{Report: u.Report(0, append(args, "--dry-run", "-o", "json")...)}
	require.Regexp(t, "asks for .*Mi instead of 64Mi", preview.volume(t, "data").Warnings)
	u.ok(args...)
	size := resource.MustParse(big.kubectl("", "get", "pvc/data", "-o", "jsonpath={.spec.resources.requests.storage}"))
	require.Greater(t, size.Value(), int64(80<<20))
	require.Less(t, size.Value(), int64(200<<20), "holes take no room")
	big.requireServing()

	t.Log("The cluster loses the driver, which is in the backup")
	u.Kubectl(t, "", "label", "namespace", driver.Namespace, mover.TemporaryLabel+"-") // as if it were somebody else's driver
	u.ok("backup", "create", "both", "--include-namespaces", big.namespace+","+driver.Namespace)
	disk, _ := localvolumetest.Volume(t, u.Cluster, testenv.Claim(big.namespace, "data", driver.Class))
	big.destroy()
	localvolumetest.AwaitGone(t, u.Cluster, disk)
	u.Kubectl(t, "", "delete", "daemonsets,deployments", "--all", "--cascade=foreground", "-n", driver.Namespace)
	testenv.Eventually(t, func() error {
		if strings.Contains(u.Kubectl(t, "", "get", "csinodes", "-o", "jsonpath={.items[*].spec}"), driver.Name) {
			return errors.New("the driver is still registered")
		}
		return nil
	})
	defer u.ok("restore", "create", "--from-backup", "both", "--include-namespaces", driver.Namespace) // its cleanup needs it running

	withoutDriver := []string{"restore", "create", "--from-backup", "both", "--include-namespaces", big.namespace}
	for _, args := range [][]string{append(withoutDriver, "--dry-run"), withoutDriver} {
		requireOneMessage(t, u.Run(1, args...), "CSI driver "+driver.Name)
	}
	require.Empty(t, u.Kubectl(t, "", "get", "namespace", big.namespace, "--ignore-not-found"))

	u.ok("restore", "create", "all", "--from-backup", "both")
	require.Equal(t, v1alpha1.OutcomeFilled, u.describe("restore", "all").volume(t, "data").Outcome)
	big.requireServing()
}
