package localvolume_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"net/http/httptest"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestOnlyReadersOfASnapshotMayAskAboutItsBlocks(t *testing.T) {
	w := newWorld(t)
	w.Kubectl(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition,
		metadata: {name: snapshotmetadataservices.cbt.storage.k8s.io, annotations: {api-approved.kubernetes.io: "unapproved, for a test"}},
		spec: {group: cbt.storage.k8s.io, scope: Cluster, names: {kind: SnapshotMetadataService, plural: snapshotmetadataservices},
		versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`, "apply", "-f", "-")
	w.Kubectl(t, "{apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: "+w.driver+"}, spec: {}}", "create", "-f", "-")
	w.Kubectl(t, "", "create", "serviceaccount", "caller", "-n", w.namespace)
	w.addNode()
	w.background(func(ctx context.Context) error {
		return localvolume.RunCentral(ctx, localvolume.CentralConfig{REST: w.REST, DriverName: w.driver, Namespace: w.namespace, Snapshots: true, MetadataAddress: "127.0.0.1:0"})
	})
	var announced struct{ Spec snapshotmetadata.Service }
	testenv.Eventually(t, func() error {
		object, err := w.Dynamic.Resource(snapshotmetadata.Services.WithVersion("v1alpha1")).Get(t.Context(), w.driver, metav1.GetOptions{})
		if err != nil {
			return err
		}
		text, err := object.MarshalJSON()
		return errors.Join(err, json.Unmarshal(text, &announced))
	})
	ask := func(audiences ...string) string {
		token, err := w.Client.CoreV1().ServiceAccounts(w.namespace).CreateToken(t.Context(), "caller",
			&authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{Audiences: audiences}}, metav1.CreateOptions{})
		require.NoError(t, err)
		_, err = (&snapshotmetadata.Query{Service: announced.Spec, Token: token.Status.Token, Namespace: w.namespace, Snapshot: "missing"}).Allocated(t.Context(), 1)
		require.Error(t, err)
		return err.Error()
	}

	require.Contains(t, ask(), "Unauthenticated", "a token for the API server")
	require.Contains(t, ask(announced.Spec.Audience), "PermissionDenied")
	w.Kubectl(t, "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: reader}, rules: [{apiGroups: [snapshot.storage.k8s.io], resources: [volumesnapshots], verbs: [get]}]}",
		"create", "-n", w.namespace, "-f", "-")
	w.Kubectl(t, "", "create", "rolebinding", "reader", "--role=reader", "--serviceaccount="+w.namespace+":caller", "-n", w.namespace)
	testenv.Eventually(t, func() error { return testenv.Matches("VolumeSnapshot .*/missing", ask(announced.Spec.Audience)) })

	t.Log("a node answers only the controller")
	var node snapshotmetadata.Service
	testenv.Eventually(t, func() error {
		published, err := w.Client.StorageV1().CSIStorageCapacities(w.namespace).List(t.Context(), metav1.ListOptions{})
		if err != nil || len(published.Items) == 0 {
			return errors.Join(err, errors.New("the node has published nothing"))
		}
		return json.Unmarshal([]byte(published.Items[0].Annotations["cofferdam.dev/snapshot-metadata"]), &node)
	})
	lender := httptest.NewTLSServer(nil)
	lender.Close()
	for _, own := range [][]tls.Certificate{nil, lender.TLS.Certificates} {
		connection, err := node.Dial(own...)
		require.NoError(t, err)
		stream, err := csi.NewSnapshotMetadataClient(connection).GetMetadataAllocated(t.Context(), &csi.GetMetadataAllocatedRequest{SnapshotId: "missing"})
		if err == nil {
			_, err = stream.Recv()
		}
		require.Equal(t, codes.Unavailable, status.Code(err), "the driver itself would say NotFound: %v", err)
		require.NoError(t, connection.Close())
	}
}
