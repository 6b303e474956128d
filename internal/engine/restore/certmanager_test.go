//go:build thirdparty

package restore_test

import (
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestRealCertManagerKeepsKeysAndSerialNumbers(t *testing.T) {
	const ingresses, certificates = 21, "certificates.cert-manager.io"
	s := &scene{t: t, ns: "shop", repo: repositorytest.New(t)}
	withCertManager := func() *side {
		plane := testenv.NewControlPlane(t)
		plane.RunCertManager(t)
		return s.connect(plane, plane.REST, nil)
	}
	s.source, s.target = withCertManager(), withCertManager()
	s.source.create("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns}")
	s.source.create(`apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: root}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: ca}
spec: {isCA: true, commonName: ca, secretName: ca, issuerRef: {name: root}, privateKey: {algorithm: ECDSA}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: ca}
spec: {ca: {secretName: ca}}`)
	s.source.await("issuers.cert-manager.io/$ns/ca", has(`status.conditions.#(type=="Ready").status`, "True"))
	for i := range ingresses {
		s.source.create(fmt.Sprintf(`apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: site%[1]d, annotations: {cert-manager.io/issuer: ca, cert-manager.io/private-key-algorithm: ECDSA}}
spec: {tls: [{hosts: [site%[1]d.example.com], secretName: site%[1]d}], defaultBackend: {service: {name: web, port: {number: 80}}}}`, i))
	}
	// issued waits until cert-manager is content with every Certificate.
	issued := func(c *side, namespace string) map[string]string {
		testenv.Eventually(t, func() error {
			all := c.list(certificates + "/" + namespace)
			for _, certificate := range all {
				_, ready := certificate.Condition("Ready", "True")
				if _, issuing := certificate.Condition("Issuing", "True"); issuing || !ready {
					return fmt.Errorf("not ready: %s", certificate.JSON)
				}
			}
			return testenv.Matches(fmt.Sprintf("^%d$", ingresses+1), fmt.Sprint(len(all)))
		})
		found := map[string]string{}
		for _, obj := range c.list("secrets/" + namespace) {
			secret, err := kube.Decode[corev1.Secret](obj)
			require.NoError(t, err)
			if secret.Type == corev1.SecretTypeTLS {
				pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
				require.NoError(t, err)
				found[obj.Name] = fmt.Sprintf("serial %s, key %.8x", pair.Leaf.SerialNumber, sha256.Sum256(secret.Data[corev1.TLSPrivateKeyKey]))
			}
		}
		return found
	}
	before := issued(s.source, "$ns")
	require.Len(t, before, ingresses+1)
	s.backup()

	for round := range 5 {
		namespace := fmt.Sprint(s.ns, "-", round)
		result := s.target.restore(func(spec *v1alpha1.RestoreSpec) { spec.NamespaceMapping = map[string]string{s.ns: namespace} })
		require.Empty(t, result.Report.Warnings)
		require.Equal(t, before, issued(s.target, namespace))
		require.Empty(t, s.target.list("certificaterequests.cert-manager.io/"+namespace), "nothing was asked of an issuer")
		require.Equal(t, string(s.target.get("ingresses.networking.k8s.io/"+namespace+"/site0").UID()),
			s.target.get(certificates+"/"+namespace+"/site0").Meta("ownerReferences.0.uid").Str)
	}
}
