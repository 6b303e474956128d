package kube

import (
	"net/http"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/streaming/pkg/httpstream"
)

// Executor prepares a command in a pod. It prefers WebSockets and falls back to SPDY, as kubectl does.
func (c *Cluster) Executor(namespace, pod string, options corev1.PodExecOptions) (remotecommand.Executor, error) {
	config := rest.CopyConfig(c.REST)
	config.Timeout = 0
	url := c.raw.Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").VersionedParams(&options, scheme.ParameterCodec).URL()
	websocket, err := remotecommand.NewWebSocketExecutor(config, http.MethodGet, url.String())
	if err != nil {
		return nil, err
	}
	spdy, err := remotecommand.NewSPDYExecutor(config, http.MethodPost, url)
	if err != nil {
		return nil, err
	}
	return remotecommand.NewFallbackExecutor(websocket, spdy, func(err error) bool {
		return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
	})
}
