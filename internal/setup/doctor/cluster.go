package doctor

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/apimachinery/pkg/version"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	answerTimeout = 15 * time.Second
	// oldestKubernetes is the first version that can make a mover's Job wait for its old pod to stop before replacing it.
	oldestKubernetes = "1.29"
	podSecurityLabel = "pod-security.kubernetes.io/enforce"
)

func (d *doctor) checkCluster(ctx context.Context) (answers bool) {
	remedy := fmt.Sprintf("Check that `kubectl get namespaces` works with the same %s and %s.", option.Kubeconfig, option.Kubecontext)
	found := d.of(Cluster, "")
	cluster, err := d.Connect()
	if err != nil {
		found.fail(remedy, "%v", err)
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	client := cluster.Typed.Discovery().RESTClient()
	var info version.Info
	body, err := client.Get().AbsPath("/version").DoRaw(ctx)
	if err == nil {
		err = json.Unmarshal(body, &info)
	}
	if err == nil { // anybody may ask for the version
		err = client.Get().AbsPath("/api").Do(ctx).Error()
	}
	if err != nil {
		found.fail(remedy, "%s does not answer, or refuses this user: %v", cluster.REST.Host, err)
		return false
	}
	d.cluster = cluster
	if running, err := utilversion.ParseGeneric(info.GitVersion); err == nil && running.LessThan(utilversion.MustParseGeneric(oldestKubernetes)) {
		found.warn("Upgrade to Kubernetes "+oldestKubernetes+" or later.", "Kubernetes %s can start a second mover beside one that is still stopping", info.GitVersion)
	} else {
		found.ok("Kubernetes %s at %s", info.GitVersion, cluster.REST.Host)
	}
	return true
}

func (d *doctor) checkNodes(ctx context.Context) {
	found := d.of(Nodes, "")
	nodes, err := d.cluster.Typed.CoreV1().Nodes().List(ctx, metav1.ListOptions{LabelSelector: corev1.LabelOSStable + "=linux"})
	if err != nil {
		found.unknown(err)
		return
	}
	var down []string
	for _, node := range nodes.Items {
		if !slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			down = append(down, node.Name)
		}
	}
	switch {
	case len(down) == len(nodes.Items):
		d.noPods = "no Linux node is ready"
		found.fail("Add a node, or see `kubectl describe nodes`.", "%s, so no volume data can be moved", d.noPods)
	case len(down) > 0:
		found.warn("See `kubectl describe nodes`.", "the volumes of these nodes cannot be read, as they are not ready: %s", badinput.Enumerate(down))
	default:
		found.ok("every Linux node is ready, of %d", len(nodes.Items))
	}
}

func (d *doctor) checkNamespace(ctx context.Context) {
	name := d.Env.Namespace
	found := d.of(Namespace, name)
	namespace, err := d.cluster.Typed.CoreV1().Namespaces().Get(ctx, name, metav1.GetOptions{})
	switch {
	case apierrors.IsNotFound(err):
		found.ok("it is made when a mover is first needed")
		return
	case err != nil:
		found.unknown(err)
		return
	case badinput.Is(mover.CheckNamespace(ctx, d.cluster.Typed, name)):
		found.fail("Give -n a namespace that is for Cofferdam alone. It does not choose what to back up.", "Cofferdam did not make it")
	case namespace.DeletionTimestamp != nil:
		found.fail("Wait until it is gone, or give another with -n.", "it is being deleted")
	case namespace.Labels[podSecurityLabel] == "restricted":
		found.fail(fmt.Sprintf("Run `kubectl label --overwrite namespace %s %s=privileged`, or else give it the level baseline.", name, podSecurityLabel),
			"its Pod Security level, restricted, refuses movers, which run as root")
	default:
		found.ok("it is Cofferdam's own")
		return
	}
	d.noPods = "namespace " + name + " cannot be used"
}

func everything(verb string) *authorizationv1.ResourceAttributes {
	return &authorizationv1.ResourceAttributes{Verb: verb, Group: "*", Resource: "*"}
}

// checkOwnRights only warns, since a user may have all the rights that the backups of some namespaces need.
func (d *doctor) checkOwnRights(ctx context.Context) {
	remedy := fmt.Sprintf("Use an account with the ClusterRole cluster-admin, or narrow each run with %s and %s.", option.IncludeNamespaces, option.IncludeResources)
	found := d.of(Rights, "user")
	admin, err := kube.May(ctx, d.cluster.Typed, everything("*"))
	reader := admin
	if err == nil && !admin {
		reader, err = kube.May(ctx, d.cluster.Typed, everything("list"))
	}
	switch {
	case err != nil:
		found.unknown(err)
	case admin:
		found.ok("this user may do everything")
	case reader:
		found.warn(remedy, "this user may list everything, but a restore may be refused")
	default:
		found.warn(remedy, "this user may not list everything, so a backup of the whole cluster would fail in part")
	}
}
