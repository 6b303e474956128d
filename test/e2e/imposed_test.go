package e2e

import (
	"context"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/testenv"
)

// imposingClass returns a class with one volume, which gives every file to one user, as an EFS access point does.
func imposingClass(t *testing.T, c *testenv.Cluster, node string, owner int) string {
	t.Helper()
	class := testenv.Name("imposing")
	c.Kubectl(t, "---\n{apiVersion: storage.k8s.io/v1, kind: StorageClass, provisioner: kubernetes.io/no-provisioner, metadata: {name: "+class+"}}", "create", "-f", "-")
	t.Cleanup(func() {
		require.NoError(t, c.Client.StorageV1().StorageClasses().Delete(context.WithoutCancel(t.Context()), class, metav1.DeleteOptions{}))
	})
	volume := c.LocalVolume(t, node, class)
	const mount = `bindfs --force-user=$2 --force-group=$2 --chown-deny --chgrp-deny --xattr-none "$1" "$1" >/dev/null 2>&1`
	if _, err := c.TryOnNode(t.Context(), node, "sh", "-c", mount, "sh", volume.Path, fmt.Sprint(owner)); err != nil {
		testenv.Unavailable(t, "cannot mount bindfs: "+err.Error())
	}
	t.Cleanup(func() {
		_, err := c.TryOnNode(context.WithoutCancel(t.Context()), node, "umount", "-l", volume.Path)
		require.NoError(t, err)
	})
	return class
}

func TestRestoringToAVolumeThatImposesOwners(t *testing.T) {
	t.Parallel()
	u := newUser(t).withBucket()
	c := u.Cluster
	namespace, class, node := c.Namespace(t), testenv.Name("plain"), c.Nodes(t)[0]
	c.LocalVolume(t, node, class)
	app := testenv.IdlePod(namespace, "app", c.CreateClaim(t, testenv.Claim(namespace, "data", class)))
	app.Spec.SecurityContext = &corev1.PodSecurityContext{RunAsUser: new(int64(999))}
	c.InPod(t, c.StartPod(t, app), "sh", "-ec", "umask 077; mkdir /data/data/db; echo rows >/data/data/db/table")
	u.ok("backup", "create", "app", "--include-namespaces", namespace)

	cloneOnto := func(owner int) (clone string, command []string) {
		clone = c.NamespaceName(t)
		return clone, []string{
			"restore", "create", "--from-backup", "app", "--namespace-mappings", namespace + ":" + clone,
			"--storage-class-mappings", class + ":" + imposingClass(t, c, node, owner),
		}
	}

	clone, restore := cloneOnto(999)
	require.Contains(t, u.ok(restore...), "the volume imposes owners")
	testenv.Eventually(t, func() error {
		return testenv.Matches("Running", u.Kubectl(t, "", "get", "pod", "app", "-n", clone, "-o", "jsonpath={.status.phase}"))
	})
	require.Equal(t, "rows\n", u.Kubectl(t, "", "exec", "app", "-n", clone, "--", "cat", "/data/data/db/table"))

	require.Contains(t, u.ok("restore", "create", "in-place", "--from-backup", "app", "--namespace-mappings", namespace+":"+clone, "--in-place"), "the volume imposes owners")

	clone, restore = cloneOnto(1000)
	require.Regexp(t, `(?s)user 999 loses its access.*--file-owners target`, u.Run(3, append(restore, "refused")...).Stdout)
	require.NotContains(t, u.Kubectl(t, "", "get", "pods", "-n", clone, "-o", "name"), "pod/app")
	require.Contains(t, u.ok(append(restore, "accepted", "--file-owners", "target")...), "the workload has less access")
	require.Contains(t, u.Kubectl(t, "", "get", "pods", "-n", clone, "-o", "name"), "pod/app")
}
