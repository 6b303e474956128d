package snapshots

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/testenv"
)

// The test plays OpenShift's allocator, which gives a namespace IDs unless it comes with some.
func TestPodsAndFilesMoveToANamespacesAssignedIDs(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	const first, second = 1000680000, 1000690000
	assign := func(namespace string, block int, level string) {
		ids := fmt.Sprint(block, "/10000")
		u.Kubectl(t, "", "annotate", "namespace", namespace, "openshift.io/sa.scc.uid-range="+ids, "openshift.io/sa.scc.supplemental-groups="+ids, "openshift.io/sa.scc.mcs="+level)
	}
	assign(u.app, first, "s0:c26,c15")
	u.kubectl("create", "secret", "generic", "default-dockercfg-x7k2p")
	u.kubectl("annotate", "secret", "default-dockercfg-x7k2p", "openshift.io/internal-registry-auth-token.service-account=default")
	pod := u.pod(u.claim("data", u.StorageClass(t, storagev1.VolumeBindingImmediate)))
	pod.Annotations, pod.Spec.ImagePullSecrets = map[string]string{"openshift.io/scc": "restricted-v2"}, []corev1.LocalObjectReference{{Name: "default-dockercfg-x7k2p"}}
	pod.Spec.SecurityContext = &corev1.PodSecurityContext{FSGroup: new(int64(first)), SELinuxOptions: &corev1.SELinuxOptions{Level: "s0:c26,c15"}}
	pod.Spec.Containers[0].SecurityContext = &corev1.SecurityContext{RunAsUser: new(int64(first + 1))}
	u.sh(u.StartPod(t, pod), "umask 077; echo mine >/data/data/key")
	u.backUp(0, "b")
	const whose = "echo $(id -u) $(stat -c %u /data/data/key) $(cat /data/data/key)"

	t.Log("beside the original, which has the saved IDs")
	clone := u.NamespaceName(t)
	restore := []string{"restore", "create", "--from-backup", "b", "--namespace-mappings", u.app + ":" + clone}
	require.Contains(t, u.Run(0, append(restore, "--dry-run")...).All(), "gets new user IDs")
	restoring := u.Start(restore...)
	testenv.Eventually(t, func() error {
		_, err := u.Client.CoreV1().Namespaces().Get(t.Context(), clone, metav1.GetOptions{})
		return err
	})
	assign(clone, second, "s0:c26,c20") // fails if it came with the saved ones
	require.Contains(t, restoring.Exits(0).All(), "has the user IDs 1000690000/10000")
	require.Equal(t, "1000690001 1000690001 mine\n", u.inRestored(clone, whose))
	restored := u.ReadyPod(t, clone, "app=app")
	require.Equal(t, &corev1.PodSecurityContext{FSGroup: new(int64(second)), SELinuxOptions: &corev1.SELinuxOptions{Level: "s0:c26,c20"}}, restored.Spec.SecurityContext)
	require.Empty(t, restored.Spec.ImagePullSecrets)
	require.NotContains(t, restored.Annotations, "openshift.io/scc")
	require.Empty(t, u.Kubectl(t, "", "get", "secrets", "-o", "name", "-n", clone))

	t.Log("once no namespace has them, they come back")
	u.Kubectl(t, "", "annotate", "namespace", u.app, "openshift.io/sa.scc.uid-range-")
	heir := u.restore(0, "b")
	require.Equal(t, "1000680001 1000680001 mine\n", u.inRestored(heir, whose))
	require.Contains(t, u.Kubectl(t, "", "get", "namespace", heir, "-o", "jsonpath={.metadata.annotations}"), `"openshift.io/sa.scc.uid-range":"1000680000/10000"`)
}
