package controller

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httputil"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/controller/admission"
	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

// serve has every replica answer admission, and pass what clients ask to the leader.
func (o *reconcilers) serve(ctx context.Context, m manager.Manager) error {
	if o.Server == nil {
		return nil
	}
	certificate, err := admission.LoadCertificate(ctx, o.Operator)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(certificate.Public, certificate.Key)
	if err != nil {
		return err
	}
	mux := http.NewServeMux()
	mux.Handle("/", o.viaLeader(m.Elected(), pair.Leaf, o.API(o.Operator)))
	if err := admission.Register(ctx, mux, o.Operator, certificate.Public); err != nil {
		return err
	}
	if err := retry.RetryOnConflict(retry.DefaultRetry, func() error { return certificate.Publish(ctx, o.Operator) }); err != nil {
		return err
	}
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: shared.RequestTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: 64 << 10,
		ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelDebug), BaseContext: func(net.Listener) context.Context { return o.Life },
	}
	listener := tls.NewListener(o.Server, &tls.Config{Certificates: []tls.Certificate{pair}, MinVersion: tls.VersionTLS13})
	ours := handler.EnqueueRequestsFromMapFunc(func(_ context.Context, configuration client.Object) []reconcile.Request {
		if configuration.GetLabels()[install.HomeLabel] != o.Env.Namespace {
			return nil
		}
		return []reconcile.Request{shared.Everything}
	})
	return errors.Join(
		m.Add(&manager.Server{Name: "server", Listener: listener, Server: server, ShutdownTimeout: new(time.Second)}),
		controllerNamed(m, "admission").
			WatchesMetadata(&admissionregistrationv1.MutatingWebhookConfiguration{}, ours).
			WatchesMetadata(&admissionregistrationv1.ValidatingWebhookConfiguration{}, ours).
			Complete(reconcile.Func(func(ctx context.Context, _ reconcile.Request) (reconcile.Result, error) {
				return reconcile.Result{RequeueAfter: shared.LoginLife}, errors.Join(certificate.Publish(ctx, o.Operator), o.removeOldLogins(ctx))
			})))
}

// viaLeader is needed since only the leader has the repositories open, and the sessions.
func (o *reconcilers) viaLeader(elected <-chan struct{}, certificate *x509.Certificate, api http.Handler) http.Handler {
	const passedOn = "Cofferdam-Passed-On"
	trusted := x509.NewCertPool()
	trusted.AddCert(certificate)
	transport := &http.Transport{TLSClientConfig: &tls.Config{RootCAs: trusted, ServerName: install.ServerHost(o.Env.Namespace)}, IdleConnTimeout: time.Minute}
	_, port, _ := net.SplitHostPort(o.Server.Addr().String()) // It is a TCP address.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		select {
		case <-elected:
			api.ServeHTTP(w, r)
			return
		default:
		}
		found, _ := install.Find(r.Context(), o.Env.Cluster, o.Env.Namespace) // The client tries again.
		if found == nil || found.Leader == nil || r.Header.Get(passedOn) != "" {
			w.Header().Set("Retry-After", "1")
			http.Error(w, "none of the operator's pods leads", http.StatusServiceUnavailable)
			return
		}
		proxy := httputil.ReverseProxy{Transport: transport, FlushInterval: -1, ErrorLog: slog.NewLogLogger(o.Log.Handler(), slog.LevelDebug)}
		proxy.Rewrite = func(r *httputil.ProxyRequest) {
			r.Out.URL.Scheme, r.Out.URL.Host = "https", net.JoinHostPort(found.Leader.Status.PodIP, port)
			r.Out.Header.Set(passedOn, "true")
		}
		proxy.ServeHTTP(w, r)
	})
}

// removeOldLogins is for those whose clients never came.
func (o *reconcilers) removeOldLogins(ctx context.Context) error {
	logins := &metav1.PartialObjectMetadataList{TypeMeta: metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: v1alpha1.LoginKind + "List"}}
	err := o.Live.List(ctx, logins)
	for i := range logins.Items {
		if login := &logins.Items[i]; time.Since(login.CreationTimestamp.Time) > shared.LoginLife && o.Serves(ctx, login) {
			err = errors.Join(err, o.Remove(ctx, login))
		}
	}
	return err
}
