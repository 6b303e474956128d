package image_test

import (
	"debug/elf"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/setup/image"
	"cofferdam.dev/cofferdam/test/testenv"
)

// The machine's own ls stands for a cgo build: it needs a loader, and libraries that need others.
// The node must pick it from an image for two architectures.
func TestDynamicallyLinkedBinaryRunsOnANodeAsNonRoot(t *testing.T) {
	const ls = "/bin/ls"
	file, err := elf.Open(ls)
	require.NoError(t, err)
	libraries, err := file.ImportedLibraries()
	require.NoError(t, err)
	require.NoError(t, file.Close())
	require.NotEmpty(t, libraries)

	cluster := testenv.Shared(t)
	reference := "ls:" + testenv.Name("test")
	other := elf.EM_AARCH64
	if file.Machine == other {
		other = elf.EM_X86_64
	}
	archive, _ := archiveOf(t, image.Options{Binaries: []string{executable(t, other, elf.ELFOSABI_NONE, ""), ls}, Reference: reference})
	testenv.LoadArchive(t, writeFile(t, archive))

	pods := cluster.Client.CoreV1().Pods(cluster.Namespace(t))
	_, err = pods.Create(t.Context(), &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: "ls"},
		Spec: corev1.PodSpec{
			RestartPolicy:   corev1.RestartPolicyNever,
			SecurityContext: &corev1.PodSecurityContext{RunAsNonRoot: new(true)},
			Containers:      []corev1.Container{{Name: "ls", Image: reference, Args: []string{"-ldn", "/tmp", "/proc/1"}}},
		},
	}, metav1.CreateOptions{})
	require.NoError(t, err)
	testenv.Eventually(t, func() error {
		pod, err := pods.Get(t.Context(), "ls", metav1.GetOptions{})
		if err == nil && pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			return fmt.Errorf("the pod has not finished: %s", &pod.Status)
		}
		return err
	})
	listing, err := pods.GetLogs("ls", &corev1.PodLogOptions{}).DoRaw(t.Context())
	require.NoError(t, err)
	require.Regexp(t, `65532 +65532 .* /proc/1\ndrwxrwxrwt.* /tmp\n`, string(listing))
}
