package location

import (
	"context"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/proxy"
)

// ProxyFor returns settings that spare a store which runs in the cluster, where a proxy could not reach it.
func ProxyFor(ctx context.Context, client kubernetes.Interface, settings proxy.Settings, endpoint string) proxy.Settings {
	u, err := url.Parse(endpoint)
	if err != nil {
		return settings
	}
	if through, _ := settings.Func()(&http.Request{URL: u}); through != nil && isInCluster(ctx, client, u.Hostname()) {
		return settings.Except(u.Hostname())
	}
	return settings
}

// isInCluster recognises what its form does not give away: the IP address of a pod or a Service, and SERVICE.NAMESPACE
// with any ending. Without the right to look, it is left to NO_PROXY.
func isInCluster(ctx context.Context, client kubernetes.Interface, host string) bool {
	core := client.CoreV1()
	if address, err := netip.ParseAddr(host); err == nil {
		services, err := core.Services("").List(ctx, metav1.ListOptions{FieldSelector: "spec.clusterIP=" + address.String()})
		if apierrors.IsBadRequest(err) { // an older server lacks that selector
			services, err = core.Services("").List(ctx, metav1.ListOptions{ResourceVersion: "0"})
		}
		if err == nil && slices.ContainsFunc(services.Items, func(s corev1.Service) bool { return s.Spec.ClusterIP == address.String() }) {
			return true
		}
		pods, err := core.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "status.podIP=" + address.String(), ResourceVersion: "0"})
		return err == nil && len(pods.Items) > 0
	}
	labels := strings.Split(host, ".")
	if len(labels) < 2 || len(labels) > 2 && labels[2] != "svc" {
		return false
	}
	_, err := core.Services(labels[1]).Get(ctx, labels[0], metav1.GetOptions{})
	return err == nil
}
