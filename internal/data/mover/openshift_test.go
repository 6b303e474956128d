package mover

import (
	"encoding/json"
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/internal/data/mover/agent"
	"cofferdam.dev/cofferdam/test/testenv"
)

// OpenShift serves its constraints as a custom resource too. Its admission is not run here.
func TestTheConstraintsAreMadeOnceAndCoverEveryMover(t *testing.T) {
	t.Parallel()
	c := testenv.NewControlPlane(t)
	c.Kubectl(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: securitycontextconstraints.security.openshift.io},
		spec: {group: security.openshift.io, scope: Cluster, names: {kind: SecurityContextConstraints, plural: securitycontextconstraints},
		versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, "create", "-f", "-")
	c.Kubectl(t, "", "wait", "--for=condition=Established", "crd", "--all", "--timeout=2m")
	client := kubernetes.NewForConfigOrDie(c.REST)
	require.NoError(t, EnsureNamespace(t.Context(), client, "backups"))
	c.Kubectl(t, "", "delete", "securitycontextconstraints", "cofferdam-backups")
	c.Kubectl(t, "", "annotate", "namespace", "backups", uidRangeAnnotation+"=1000680000/10000")
	require.NoError(t, EnsureNamespace(t.Context(), client, "backups"))
	c.Kubectl(t, "", "patch", "securitycontextconstraints", "cofferdam-backups", "--type=merge", "-p", `{"allowHostDirVolumePlugin": false}`)
	require.NoError(t, EnsureNamespace(t.Context(), client, "backups"))
	allowed := testenv.Decode[struct {
		Groups, Volumes          []string
		AllowedCapabilities      []corev1.Capability
		AllowHostDirVolumePlugin bool
	}](t, c.Kubectl(t, "", "get", "securitycontextconstraints", "cofferdam-backups", "-o", "json"))
	require.Equal(t, []string{"system:serviceaccounts:backups"}, allowed.Groups)
	require.False(t, allowed.AllowHostDirVolumePlugin, "an administrator's change stays")

	r := &Runner{config: Config{}.withDefaults()}
	for _, operation := range []agent.Operation{agent.Look, agent.Backup, agent.LastRound, agent.Restore} {
		o, err := Trial{Operation: operation}.order(r.config)
		require.NoError(t, err)
		for _, o.confinement = range confinements {
			pod := r.moverPod("job", o)
			require.Subset(t, allowed.AllowedCapabilities, pod.Containers[0].SecurityContext.Capabilities.Add)
			for _, volume := range pod.Volumes {
				text, err := json.Marshal(volume.VolumeSource)
				require.NoError(t, err)
				require.Subset(t, allowed.Volumes, slices.Collect(maps.Keys(testenv.Decode[map[string]json.RawMessage](t, string(text)))))
			}
		}
	}
}
