package admission

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"net/url"
	"slices"
	"time"

	admissionregistrationv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/cert"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/client-go/util/retry"

	"cofferdam.dev/cofferdam/internal/controller/shared"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

// Certificate is the server's, in PEM. It signs itself, and those who are to trust it get it through the API server.
type Certificate struct{ Public, Key []byte }

// LoadCertificate makes one if the Secret is missing, or is for other names. All replicas use the same.
func LoadCertificate(ctx context.Context, o *shared.Operator) (c Certificate, err error) {
	secrets, hosts := o.Env.Cluster.Typed.CoreV1().Secrets(o.Env.Namespace), hostsOf(o)
	raced := func(err error) bool { return apierrors.IsAlreadyExists(err) || apierrors.IsConflict(err) }
	err = retry.OnError(retry.DefaultRetry, raced, func() error {
		secret, err := secrets.Get(ctx, install.ServerName, metav1.GetOptions{})
		if kube.IgnoreNotFound(err) != nil {
			return err
		}
		if c = (Certificate{secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey]}); c.isFor(hosts) {
			return nil
		}
		if c, err = newCertificate(hosts); err != nil {
			return err
		}
		secret.Name, secret.Labels, secret.Type = install.ServerName, install.Labels(), corev1.SecretTypeTLS
		secret.Data = map[string][]byte{corev1.TLSCertKey: c.Public, corev1.TLSPrivateKeyKey: c.Key}
		if secret.ResourceVersion == "" {
			_, err = secrets.Create(ctx, secret, metav1.CreateOptions{})
		} else {
			_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		}
		return err
	})
	if err != nil {
		return c, fmt.Errorf("keep the server's certificate in Secret %s: %w", install.ServerName, err)
	}
	return c, nil
}

func hostsOf(o *shared.Operator) []string {
	hosts := []string{install.ServerHost(o.Env.Namespace)}
	if direct, err := url.Parse(o.ServerURL); err == nil && direct.Hostname() != "" {
		hosts = append(hosts, direct.Hostname())
	}
	return hosts
}

func (c Certificate) isFor(hosts []string) bool {
	parsed, err := cert.ParseCertsPEM(c.Public)
	return err == nil && !slices.ContainsFunc(hosts, func(host string) bool { return parsed[0].VerifyHostname(host) != nil })
}

// newCertificate makes one that does not expire: nobody trusts it for longer than the Secret has it.
func newCertificate(hosts []string) (Certificate, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return Certificate{}, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: install.ServerName}, NotBefore: time.Unix(0, 0), NotAfter: time.Date(9999, time.December, 31, 23, 59, 59, 0, time.UTC),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	signed, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return Certificate{}, err
	}
	private, err := keyutil.MarshalPrivateKeyToPEM(key)
	return Certificate{pem.EncodeToMemory(&pem.Block{Type: cert.CertificateBlockType, Bytes: signed}), private}, err
}

// Publish has the API server trust the certificate for this installation's webhooks.
func (c Certificate) Publish(ctx context.Context, o *shared.Operator) error {
	trust := func(configuration metav1.Object, client *admissionregistrationv1.WebhookClientConfig) bool {
		stale := configuration.GetLabels()[install.HomeLabel] == o.Env.Namespace && !bytes.Equal(client.CABundle, c.Public)
		client.CABundle = c.Public
		return stale
	}
	api, write := o.Env.Cluster.Typed.AdmissionregistrationV1(), metav1.UpdateOptions{FieldManager: install.OperatorName}
	var failure error
	for _, name := range []string{install.HomeWebhook(o.Env.Namespace), install.TenantsWebhook} {
		mutating, err := api.MutatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
		if len(mutating.Webhooks) > 0 && trust(mutating, &mutating.Webhooks[0].ClientConfig) {
			_, err = api.MutatingWebhookConfigurations().Update(ctx, mutating, write)
		}
		validating, validatingErr := api.ValidatingWebhookConfigurations().Get(ctx, name, metav1.GetOptions{})
		if len(validating.Webhooks) > 0 && trust(validating, &validating.Webhooks[0].ClientConfig) {
			_, validatingErr = api.ValidatingWebhookConfigurations().Update(ctx, validating, write)
		}
		failure = cmp.Or(failure, kube.IgnoreNotFound(err), kube.IgnoreNotFound(validatingErr))
	}
	return failure
}
