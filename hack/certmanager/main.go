// Command cert-manager runs cert-manager's own controllers and webhook in one process, for tests. Its module
// has no commands. Only the CA and self-signed issuers are built in, so nothing leaves the machine.
package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"time"

	config "github.com/cert-manager/cert-manager/internal/apis/config/webhook"
	"github.com/cert-manager/cert-manager/internal/webhook"
	"github.com/cert-manager/cert-manager/pkg/controller"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificate-shim/ingresses"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/approver"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/ca"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificaterequests/selfsigned"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/issuing"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/keymanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/readiness"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/requestmanager"
	_ "github.com/cert-manager/cert-manager/pkg/controller/certificates/trigger"
	_ "github.com/cert-manager/cert-manager/pkg/controller/issuers"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/ca"
	_ "github.com/cert-manager/cert-manager/pkg/issuer/selfsigned"
	"github.com/cert-manager/cert-manager/pkg/webhook/admission"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

const workers = 5

func main() {
	kubeconfig := flag.String("cluster", "", "a kubeconfig")
	address := flag.String("listen", "", "the webhook's address")
	certFile := flag.String("tls-cert-file", "", "the webhook's certificate")
	keyFile := flag.String("tls-private-key-file", "", "the webhook's key")
	flag.Parse()
	log.Fatal(run(context.Background(), *kubeconfig, *address, *certFile, *keyFile))
}

func run(ctx context.Context, kubeconfig, address, certFile, keyFile string) error {
	group, ctx := errgroup.WithContext(ctx)
	server, err := webhook.NewCertManagerWebhookServer(klog.Background(), config.WebhookConfiguration{KubeConfig: kubeconfig})
	if err != nil {
		return err
	}
	// The server's own Run would listen on every interface.
	mux := http.NewServeMux()
	mux.Handle("/mutate", admission.NewCustomMutationWebhook(server.MutationWebhook))
	mux.Handle("/validate", admission.NewCustomValidationWebhook(server.ResourceScheme, server.ValidationWebhook))
	group.Go(func() error { return http.ListenAndServeTLS(address, certFile, keyFile, mux) })

	factory, err := controller.NewContextFactory(ctx, controller.ContextOptions{
		Kubeconfig: kubeconfig, KubernetesAPIQPS: 200, KubernetesAPIBurst: 400,
		IngressShimOptions: controller.IngressShimOptions{DefaultIssuerKind: "Issuer", DefaultIssuerGroup: "cert-manager.io"},
		CertificateOptions: controller.CertificateOptions{
			CertificateRequestMinimumBackoffDuration: time.Hour, CertificateRequestMaximumBackoffDuration: 32 * time.Hour,
		},
	})
	if err != nil {
		return err
	}
	for _, construct := range controller.Known() {
		c, err := construct(factory)
		if err != nil {
			return err
		}
		group.Go(func() error { return c.Run(workers, ctx) })
	}
	shared, err := factory.Build()
	if err != nil {
		return err
	}
	shared.SharedInformerFactory.Start(ctx.Done())
	shared.KubeSharedInformerFactory.Start(ctx.Done())
	return group.Wait()
}
