package localvolume

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"k8s.io/utils/ptr"

	"cofferdam.dev/cofferdam/internal/data/nodelocal"
	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/kube"
)

// announcePeriod is how soon a SnapshotMetadataService that was changed or deleted is put right.
const announcePeriod = time.Minute

// serviceVersions are those that a cluster's CRD may have.
var serviceVersions = []schema.GroupVersionResource{snapshotmetadata.Services.WithVersion("v1beta1"), snapshotmetadata.Services.WithVersion("v1alpha1")}

func findService(ctx context.Context, client dynamic.Interface, driver string) (_ snapshotmetadata.Service, err error) {
	type object struct {
		Spec snapshotmetadata.Service `json:"spec"`
	}
	for _, resource := range serviceVersions {
		var found *object
		if found, err = decode[object](client.Resource(resource).Get(ctx, driver, metav1.GetOptions{})); err == nil {
			return found.Spec, nil
		}
	}
	return snapshotmetadata.Service{}, err
}

// metadataService is the driver's SnapshotMetadata service.
type metadataService struct {
	*central
	*endpoint
}

func (c *central) offerMetadata(ctx context.Context) error {
	if !c.Snapshots || c.MetadataAddress == "" {
		return nil
	}
	own, err := listen(ctx, c.MetadataAddress)
	if err != nil {
		return err
	}
	own.Audience = c.DriverName
	s := metadataService{c, own}
	var announcing *loop
	announcing = newLoop("announce the SnapshotMetadata service", func(ctx context.Context, key string) error {
		announcing.AddAfter(key, announcePeriod)
		return s.announce(ctx)
	})
	announcing.Add(c.DriverName)
	c.tasks = append(c.tasks, announcing.run, func(ctx context.Context) {
		own.serve(ctx, new(tls.Config), func(server *grpc.Server) { snapshotmetadata.Register(server, s.answer) })
	})
	return nil
}

// announce writes the SnapshotMetadataService, which goes with the CSIDriver.
func (s metadataService) announce(ctx context.Context) error {
	driver, err := s.client.StorageV1().CSIDrivers().Get(ctx, s.DriverName, metav1.GetOptions{})
	if err != nil {
		return err
	}
	meta := metav1.ObjectMeta{
		Name: s.DriverName, Labels: map[string]string{nodelocal.DriverLabel: s.DriverName},
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "storage.k8s.io/v1", Kind: "CSIDriver", Name: driver.Name, UID: driver.UID}},
	}
	for _, resource := range serviceVersions {
		object := kube.Fields{"apiVersion": resource.GroupVersion().String(), "kind": "SnapshotMetadataService", "metadata": meta, "spec": s.Service}
		_, err = s.dynamic.Resource(resource).Patch(ctx, s.DriverName, types.ApplyPatchType, object.JSON(), metav1.PatchOptions{FieldManager: fieldManager, Force: new(true)})
		if !apierrors.IsNotFound(err) {
			break
		}
	}
	return err
}

func (s metadataService) answer(request snapshotmetadata.Request, out grpc.ServerStream) error {
	ctx := out.Context()
	if request.Token == "" || !kube.ValidName(request.Namespace) || !kube.ValidName(request.Snapshot) || request.MaxResults > math.MaxInt32 {
		return status.Error(codes.InvalidArgument, "a request needs a security token, a namespace and a snapshot's name")
	}
	if err := s.authorize(ctx, request); err != nil {
		return err
	}
	handle, node, err := s.locate(ctx, request)
	if err != nil {
		return status.Errorf(codes.Unavailable, "VolumeSnapshot %s/%s: %v", request.Namespace, request.Snapshot, err)
	}
	connection, err := node.Dial(s.certificate)
	if err != nil {
		return status.Errorf(codes.Unavailable, "reach the snapshot's node: %v", err)
	}
	defer func() { _ = connection.Close() }()
	client, from, limit := csi.NewSnapshotMetadataClient(connection), request.StartingOffset, int32(request.MaxResults)
	var in grpc.ClientStream
	if request.Method == snapshotmetadata.GetDelta {
		in, err = client.GetMetadataDelta(ctx, &csi.GetMetadataDeltaRequest{BaseSnapshotId: request.Base, TargetSnapshotId: handle, StartingOffset: from, MaxResults: limit})
	} else {
		in, err = client.GetMetadataAllocated(ctx, &csi.GetMetadataAllocatedRequest{SnapshotId: handle, StartingOffset: from, MaxResults: limit})
	}
	for err == nil {
		var response snapshotmetadata.Response
		if err = in.RecvMsg(&response); errors.Is(err, io.EOF) {
			return nil
		} else if err == nil {
			err = out.SendMsg(&response)
		}
	}
	return err
}

// authorize lets in a token for this service whose owner may read the snapshot.
func (s metadataService) authorize(ctx context.Context, request snapshotmetadata.Request) error {
	review, err := s.client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{
		Spec: authenticationv1.TokenReviewSpec{Token: request.Token, Audiences: []string{s.Audience}},
	}, metav1.CreateOptions{})
	if err != nil {
		return status.Errorf(codes.Unavailable, "review the token: %v", err)
	}
	if !review.Status.Authenticated || !slices.Contains(review.Status.Audiences, s.Audience) {
		return status.Errorf(codes.Unauthenticated, "the token is not valid for the audience %s", s.Audience)
	}
	user, extra := review.Status.User, map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	access, err := s.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
		User: user.Username, Groups: user.Groups, UID: user.UID, Extra: extra,
		ResourceAttributes: &authorizationv1.ResourceAttributes{Verb: "get", Namespace: request.Namespace, Group: Snapshots.Group, Version: Snapshots.Version, Resource: Snapshots.Resource},
	}}, metav1.CreateOptions{})
	if err != nil {
		return status.Errorf(codes.Unavailable, "review the caller's rights: %v", err)
	}
	if !access.Status.Allowed {
		return status.Errorf(codes.PermissionDenied, "%s may not get the VolumeSnapshots of namespace %s", user.Username, request.Namespace)
	}
	return nil
}

// locate returns a snapshot's handle, and the endpoint of its node.
func (s metadataService) locate(ctx context.Context, request snapshotmetadata.Request) (handle string, node snapshotmetadata.Service, err error) {
	content, err := readyContent(ctx, s.dynamic, s.DriverName, request.Namespace, request.Snapshot)
	if err != nil {
		return "", node, err
	}
	name := content.Labels[snapshotNodeLabel]
	selector := labels.Set{nodelocal.DriverLabel: s.DriverName, nodelocal.NodeLabel: nodelocal.LabelValue(name)}
	capacities, err := s.client.StorageV1().CSIStorageCapacities(s.Namespace).List(ctx, metav1.ListOptions{LabelSelector: selector.String()})
	if err != nil {
		return "", node, err
	}
	for _, capacity := range capacities.Items {
		if json.Unmarshal([]byte(capacity.Annotations[endpointAnnotation]), &node) == nil {
			return *content.Status.SnapshotHandle, node, nil
		}
	}
	return "", node, fmt.Errorf("its node, %q, has published no address", name)
}

// readyContent returns the content of one of the driver's snapshots. It has a handle.
func readyContent(ctx context.Context, client dynamic.Interface, driver, namespace, name string) (*snapshotv1.VolumeSnapshotContent, error) {
	snapshot, err := decode[snapshotv1.VolumeSnapshot](client.Resource(Snapshots).Namespace(namespace).Get(ctx, name, metav1.GetOptions{}))
	if err != nil {
		return nil, err
	}
	if snapshot.Status == nil || !ptr.Deref(snapshot.Status.ReadyToUse, false) || ptr.Deref(snapshot.Status.BoundVolumeSnapshotContentName, "") == "" {
		return nil, errors.New("it is not ready yet")
	}
	content, err := decode[snapshotv1.VolumeSnapshotContent](client.Resource(SnapshotContents).Get(ctx, *snapshot.Status.BoundVolumeSnapshotContentName, metav1.GetOptions{}))
	switch {
	case err != nil:
		return nil, err
	case content.Spec.VolumeSnapshotRef.UID != snapshot.UID:
		return nil, errors.New("its content belongs to another snapshot")
	case content.Spec.Driver != driver:
		return nil, fmt.Errorf("it was taken by %s, not %s", content.Spec.Driver, driver)
	case content.Status == nil || content.Status.SnapshotHandle == nil:
		return nil, errors.New("it is not ready yet")
	}
	return content, nil
}
