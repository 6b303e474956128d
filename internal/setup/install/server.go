package install

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/objects/policy"
	"cofferdam.dev/cofferdam/internal/option"
)

const (
	// ServerName is that of the server's Service, and of the Secret with its certificate.
	ServerName = "cofferdam-server"
	// TenantsWebhook names the webhook configurations of self-service. So a cluster has one installation with that.
	TenantsWebhook = "cofferdam-tenants"
	// HomeLabel is on what every installation names alike. It holds the namespace of the one that has it.
	HomeLabel = "cofferdam.dev/home"
)

// HomeWebhook names the webhook configurations for the Logins of an installation's administrators.
func HomeWebhook(namespace string) string { return ServerName + "-" + namespace }

// ServerHost is the name in the server's certificate.
func ServerHost(namespace string) string { return ServerName + "." + namespace + ".svc" }

// Labels are those of the operator's objects.
func Labels() map[string]string {
	return map[string]string{nameLabel: mark.Product, mark.ManagedBy: mark.Product, policy.ExcludeLabel: "true"}
}

// HasSelfService reports whether the operator serves tenants.
func (s Settings) HasSelfService() bool { return s.SelfService != nil && *s.SelfService }

// CheckServerURL accepts an empty one.
func CheckServerURL(address string) error {
	if parsed, err := url.Parse(address); address != "" && (err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || address != "https://"+parsed.Host) {
		return badinput.Errorf("%s %q: write it as https://HOST or https://HOST:PORT", option.ServerURL, address)
	}
	return nil
}

func (p *OperatorPlan) checkOnlySelfService(ctx context.Context) error {
	if p.cluster == nil || !p.values.HasSelfService() {
		return nil
	}
	guard, err := p.cluster.Typed.AdmissionregistrationV1().ValidatingWebhookConfigurations().Get(ctx, TenantsWebhook, metav1.GetOptions{})
	if home := guard.Labels[HomeLabel]; err == nil && home != p.options.Namespace {
		return badinput.Errorf("%s: the installation in namespace %s serves the cluster's tenants, and only one can", option.SelfService, home)
	}
	return kube.IgnoreNotFound(err)
}

// checkAdmission makes sure that tenants will find the operator's webhook at work.
func (p *OperatorPlan) checkAdmission(ctx context.Context) error {
	if !p.values.HasSelfService() {
		return nil
	}
	login := fmt.Appendf(nil, `{"apiVersion": %q, "kind": %q, "metadata": {"generateName": "trial-"}, "spec": {"secretHash": "%064d"}}`, v1alpha1.APIVersion, v1alpha1.LoginKind, 0)
	_, err := p.cluster.Create(ctx, path.Join("/apis", v1alpha1.APIVersion, "namespaces", metav1.NamespaceDefault, "logins"), login, kube.WriteOptions{Manager: fieldManager, DryRun: true})
	if err != nil {
		return errors.Join(errors.New("the API server does not reach the operator's webhook, on port 10250 of its pod"), err)
	}
	return nil
}
