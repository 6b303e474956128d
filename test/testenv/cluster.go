package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"cofferdam.dev/cofferdam/internal/kube"
)

// Cluster is an administrator's access to an API server, with no client-side rate limit.
type Cluster struct {
	Kubeconfig string // a file
	REST       *rest.Config
	Client     kubernetes.Interface
	Dynamic    dynamic.Interface
}

// Shared returns the lab's cluster. Other tests use it at the same time, so keep to your own namespaces.
func Shared(t testing.TB) *Cluster {
	t.Helper()
	if LeftOut(Nodes) { // a borrowed cluster brings controllers along with its nodes
		Need(t, Controllers)
	}
	cluster, err := connect(setting(t, "LAB_KUBECONFIG"))
	require.NoError(t, err)
	require.NoError(t, cluster.ready(t.Context()), "the lab's cluster does not answer: %s", wayOut)
	return cluster
}

func connect(kubeconfig string) (*Cluster, error) {
	// BuildConfigFromFlags is avoided: it can fall back to the cluster that this process runs in.
	file, err := (&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}).Load()
	if err != nil {
		return nil, err
	}
	config, err := clientcmd.NewDefaultClientConfig(*file, nil).ClientConfig()
	if err != nil {
		return nil, err
	}
	config.QPS = -1
	c := &Cluster{Kubeconfig: kubeconfig, REST: config}
	if c.Client, err = kubernetes.NewForConfig(config); err != nil {
		return nil, err
	}
	c.Dynamic, err = dynamic.NewForConfig(config)
	return c, err
}

func (c *Cluster) ready(ctx context.Context) error {
	return c.Client.CoreV1().RESTClient().Get().AbsPath("/version").Do(ctx).Error()
}

// Namespace makes a namespace with a unique name, ready for pods, and deletes it when the test ends.
func (c *Cluster) Namespace(t testing.TB) string {
	t.Helper()
	name := c.NamespaceName(t)
	core := c.Client.CoreV1()
	_, err := core.Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
	require.NoError(t, err)
	// Admission refuses pods until this exists, and there may be no controller to make it.
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: "default"}}
	if _, err := core.ServiceAccounts(name).Create(t.Context(), account, metav1.CreateOptions{}); !apierrors.IsAlreadyExists(err) {
		require.NoError(t, err)
	}
	return name
}

// NamespaceName returns a unique name for a namespace that the code under test will make,
// and deletes that namespace when the test ends.
func (c *Cluster) NamespaceName(t testing.TB) string {
	name := Name("test")
	cleanup(t, func(ctx context.Context) error { return c.startDeletingNamespace(ctx, name) })
	return name
}

// DeleteNamespace deletes a namespace and waits until it is gone.
func (c *Cluster) DeleteNamespace(t testing.TB, name string) {
	t.Helper()
	require.NoError(t, c.startDeletingNamespace(t.Context(), name))
	eventuallyEvery(t, slowTick, func() error {
		_, err := c.Client.CoreV1().Namespaces().Get(t.Context(), name, metav1.GetOptions{})
		if err == nil {
			return fmt.Errorf("namespace %s still exists", name)
		}
		return kube.IgnoreNotFound(err)
	})
}

func (c *Cluster) startDeletingNamespace(ctx context.Context, name string) error {
	core := c.Client.CoreV1()
	if err := core.Namespaces().Delete(ctx, name, metav1.DeleteOptions{}); err != nil && !apierrors.IsConflict(err) {
		return kube.IgnoreNotFound(err)
	}
	quickly := metav1.DeleteOptions{GracePeriodSeconds: new(int64(1))}
	return kube.IgnoreNotFound(core.Pods(name).DeleteCollection(ctx, quickly, metav1.ListOptions{}))
}

// Nodes returns the sorted names of the nodes that take ordinary pods. There are at least two.
func (c *Cluster) Nodes(t testing.TB) []string {
	t.Helper()
	Need(t, Nodes)
	list, err := c.Client.CoreV1().Nodes().List(t.Context(), metav1.ListOptions{
		LabelSelector: "!node-role.kubernetes.io/control-plane",
	})
	require.NoError(t, err)
	var names []string
	for _, node := range list.Items {
		names = append(names, node.Name)
	}
	require.GreaterOrEqual(t, len(names), 2, "tests need two worker nodes: %s", wayOut)
	slices.Sort(names)
	return names
}

// OnNode runs a command as root on a node and returns its standard output. The command must succeed.
func (c *Cluster) OnNode(t testing.TB, node string, command ...string) string {
	t.Helper()
	Need(t, Nodes)
	stdout, err := c.TryOnNode(t.Context(), node, command...)
	require.NoError(t, err)
	return stdout
}

// TryOnNode is OnNode for a command that may fail.
func (c *Cluster) TryOnNode(ctx context.Context, node string, command ...string) (string, error) {
	if shared, err := lookup("LAB_KUBECONFIG"); err != nil || shared != c.Kubeconfig {
		return "", errors.New("only the shared cluster has nodes")
	}
	return lab(ctx, append([]string{"exec", node}, command...)...)
}

// Kubectl runs kubectl with the given standard input and returns its standard output. It must succeed.
func (c *Cluster) Kubectl(t testing.TB, stdin string, args ...string) string {
	t.Helper()
	args = append([]string{"--kubeconfig", c.Kubeconfig, "--cache-dir", t.TempDir()}, args...)
	cmd := exec.CommandContext(t.Context(), Tool(t, "kubectl"), args...)
	cmd.Stdin = strings.NewReader(stdin)
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1", "GOGC=1000") // Tests run it thousands of times, each for a moment.
	stdout, err := output(cmd)
	require.NoError(t, err)
	return stdout
}
