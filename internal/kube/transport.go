package kube

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// retryTransport makes every client built from Cluster.REST retry as Cluster's own requests do.
type retryTransport struct {
	cluster *Cluster
	next    http.RoundTripper
}

// retriedKey is a context value because client-go builds the http.Request, and hands a RoundTripper nothing else
// of its caller's that would not also be sent to the server.
type retriedKey struct{}

// withoutTransportRetry marks a request that its caller retries, so that the transport does not retry it as well.
func withoutTransportRetry(ctx context.Context) context.Context {
	return context.WithValue(ctx, retriedKey{}, true)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t retryTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

func (t retryTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if t.cluster.answered.Load() && canRetry(r) {
		return t.send(r)
	}
	answer, err := t.next.RoundTrip(r)
	if err == nil && answer.StatusCode < http.StatusMultipleChoices {
		t.cluster.answered.Store(true)
	}
	return answer, err
}

// canRetry reports whether the transport may retry a request. It may not retry a
// watch, which restarts by itself, or an exec, which must not run twice.
func canRetry(r *http.Request) bool {
	isStream := r.Header.Get("Upgrade") != "" || r.URL.Query().Has("watch") || r.URL.Query().Has("command")
	return !isStream && r.Context().Value(retriedKey{}) == nil && (r.Body == nil || r.GetBody != nil)
}

func (t retryTransport) send(r *http.Request) (*http.Response, error) {
	ctx, began := r.Context(), time.Now()
	var answer *http.Response
	var fault error
	uncertain, final := t.cluster.withRetries(ctx, func() error {
		answer, fault = t.try(r) //nolint:bodyclose // The body is in memory, or the caller's to close.
		if answer != nil && answer.StatusCode < http.StatusInternalServerError {
			return nil // client-go reports a refusal, and waits out a 429 itself.
		}
		return fault
	})
	switch {
	case uncertain && r.Method == http.MethodPost && apierrors.IsAlreadyExists(fault):
		return t.findCreated(r, answer, fault, began), nil
	case final == nil, answer != nil && ctx.Err() == nil:
		return answer, nil
	case errors.Is(fault, context.Cause(ctx)):
		return nil, fault
	case errors.Is(final, fault):
		return nil, final
	}
	return nil, errors.Join(final, fault)
}

// try makes one attempt. It reads the whole body, so that a truncated response can be retried, except for a
// followed log, which has no end. For an HTTP error status it returns both the response and an error.
func (t retryTransport) try(r *http.Request) (answer *http.Response, err error) {
	r = r.Clone(withoutTransportRetry(r.Context()))
	if r.GetBody != nil {
		if r.Body, err = r.GetBody(); err != nil {
			return nil, err
		}
	}
	if answer, err = t.next.RoundTrip(r); err != nil || answer.StatusCode == http.StatusOK && r.URL.Query().Has("follow") {
		return answer, err
	}
	body, err := io.ReadAll(answer.Body)
	if err = errors.Join(err, answer.Body.Close()); err != nil {
		return nil, err
	}
	answer.Body = io.NopCloser(bytes.NewReader(body))
	if answer.StatusCode >= http.StatusBadRequest {
		err = statusError(r, answer.StatusCode, body)
	}
	return answer, err
}

func statusError(r *http.Request, code int, body []byte) error {
	decoded, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, nil)
	if status, ok := decoded.(*metav1.Status); ok && err == nil {
		return &apierrors.StatusError{ErrStatus: *status}
	}
	return apierrors.NewGenericServerResponse(code, r.Method, schema.GroupResource{}, "", "", 0, true)
}

// findCreated handles a retried create that got AlreadyExists. It returns the object if an earlier
// attempt created it, and otherwise the refusal. Unlike Cluster.Create it must ask with the request's
// own credentials and URL, and cannot parse the request's body, which may not be JSON.
func (t retryTransport) findCreated(create *http.Request, refused *http.Response, taken error, began time.Time) *http.Response {
	status, _ := errors.AsType[*apierrors.StatusError](taken)
	details := status.ErrStatus.Details
	if details == nil || !ValidName(details.Name) {
		return refused
	}
	get := create.Clone(create.Context())
	get.Method, get.Body, get.GetBody, get.ContentLength = http.MethodGet, nil, nil, 0
	get.URL = get.URL.JoinPath(details.Name)
	get.URL.RawQuery = ""
	get.Header.Set("Accept", runtime.ContentTypeJSON)
	found, err := t.send(get)
	if err != nil || found.StatusCode != http.StatusOK {
		return refused
	}
	body, err := io.ReadAll(found.Body)
	if err != nil || !createdSince(ParseObject(string(body)), began) {
		return refused
	}
	found.StatusCode, found.Body = http.StatusCreated, io.NopCloser(bytes.NewReader(body))
	return found
}
