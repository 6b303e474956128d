package kube

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"
)

// As returns a view of the cluster that has a user's rights, and those only inside some namespaces.
// The user may be a deputy with rights everywhere, such as a tool that applies a team's manifests.
func (c *Cluster) As(user authenticationv1.UserInfo, namespaces ...string) (*Cluster, error) {
	as := transport.ImpersonationConfig{UserName: user.Username, UID: user.UID, Groups: user.Groups, Extra: map[string][]string{}}
	for key, values := range user.Extra {
		as.Extra[key] = values
	}
	root := strings.TrimSuffix(c.raw.Get().AbsPath("/").URL().Path, "/")
	confine := func(next http.RoundTripper) http.RoundTripper { return confinedTransport{root, namespaces, next} }

	view := *c
	view.REST = rest.CopyConfig(c.REST) // Commands in pods get connections of their own from it.
	view.REST.Impersonate = rest.ImpersonationConfig(as)
	view.REST.Wrap(confine)
	return &view, view.sendWith(&http.Client{Transport: confine(transport.NewImpersonatingRoundTripper(as, c.http.Transport))})
}

// confinedTransport refuses what lies outside some namespaces, as RBAC would.
type confinedTransport struct {
	root       string
	namespaces []string
	next       http.RoundTripper
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t confinedTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t confinedTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	resource, allowed := t.judge(r.Method, strings.TrimPrefix(r.URL.Path, t.root))
	if allowed {
		return t.next.RoundTrip(r)
	}
	if r.Body != nil {
		_ = r.Body.Close() // Nothing was read from it.
	}
	status := apierrors.NewForbidden(resource, "", errors.New("a tenant's run works only inside its namespace")).Status()
	status.APIVersion, status.Kind = "v1", "Status"
	body, err := json.Marshal(status)
	return &http.Response{
		StatusCode: http.StatusForbidden, Request: r,
		Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: io.NopCloser(bytes.NewReader(body)),
	}, err
}

func (t confinedTransport) judge(method, target string) (resource schema.GroupResource, allowed bool) {
	if path.Clean(target) != target {
		return resource, false
	}
	parts := strings.Split(target, "/")[1:]
	switch {
	case len(parts) > 2 && parts[0] == "api":
		parts = parts[2:]
	case len(parts) > 3 && parts[0] == "apis":
		resource.Group, parts = parts[1], parts[3:]
	default: // discovery, the version and health
		return resource, method == http.MethodGet && len(parts) > 0 && slices.Contains([]string{"api", "apis", "version", "readyz", "livez", "healthz"}, parts[0])
	}
	switch resource.Resource = parts[0]; {
	case resource.Resource != "namespaces" || len(parts) == 1:
		return resource, resource.String() == "selfsubjectaccessreviews.authorization.k8s.io" || resource.String() == "selfsubjectreviews.authentication.k8s.io"
	case len(parts) == 2, resource.Group == "" && (parts[2] == "status" || parts[2] == "finalize"): // the Namespace itself
		return resource, resource.Group == "" && method == http.MethodGet && slices.Contains(t.namespaces, parts[1])
	}
	resource.Resource = parts[2]
	return resource, slices.Contains(t.namespaces, parts[1])
}
