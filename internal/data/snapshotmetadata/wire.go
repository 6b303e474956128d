// Package snapshotmetadata speaks Kubernetes' SnapshotMetadata API, by which a CSI driver says which blocks of a
// snapshot are allocated, and which have changed since an earlier one. Its schema is proto/schema.proto of
// kubernetes-csi/external-snapshot-metadata.
package snapshotmetadata

import (
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Services is the resource whose objects, each named as its driver, say where the service is.
var Services = schema.GroupResource{Group: "cbt.storage.k8s.io", Resource: "snapshotmetadataservices"}

// Service is the spec of a SnapshotMetadataService.
type Service struct {
	Address  string `json:"address"`
	CACert   []byte `json:"caCert"`
	Audience string `json:"audience"`
}

const serviceName = "snapshotmetadata.SnapshotMetadata"

// Method is one of the service's two calls.
type Method string

// The methods.
const (
	GetAllocated Method = "GetMetadataAllocated"
	GetDelta     Method = "GetMetadataDelta"
)

// Response is that of either method. On the wire, both are the same as CSI's.
type Response = csi.GetMetadataDeltaResponse

// Request is that of either method.
type Request struct {
	Method Method
	Token  string
	// Namespace and Snapshot name a VolumeSnapshot.
	Namespace, Snapshot string
	// Base, for GetDelta, is the CSI handle of the earlier snapshot. To release 0.1 of the sidecar it is a VolumeSnapshot's name.
	Base           string
	StartingOffset int64
	MaxResults     int64
}

// fields returns the request's strings and then its integers, which are numbered in that order from 1.
func (r *Request) fields() ([]*string, []*int64) {
	integers := []*int64{&r.StartingOffset, &r.MaxResults}
	if r.Method == GetDelta {
		return []*string{&r.Token, &r.Namespace, &r.Base, &r.Snapshot}, integers
	}
	return []*string{&r.Token, &r.Namespace, &r.Snapshot}, integers
}

// encode puts the request in the unknown fields of an empty message, which gRPC sends as they are.
func (r *Request) encode() *emptypb.Empty {
	var raw []byte
	texts, integers := r.fields()
	for i, text := range texts {
		raw = protowire.AppendString(protowire.AppendTag(raw, protowire.Number(1+i), protowire.BytesType), *text)
	}
	for i, integer := range integers {
		raw = protowire.AppendVarint(protowire.AppendTag(raw, protowire.Number(1+len(texts)+i), protowire.VarintType), uint64(*integer))
	}
	message := new(emptypb.Empty)
	message.ProtoReflect().SetUnknown(raw)
	return message
}

func (r *Request) decode(message *emptypb.Empty) error {
	texts, integers := r.fields()
	for raw := []byte(message.ProtoReflect().GetUnknown()); len(raw) > 0; {
		number, kind, length := protowire.ConsumeField(raw)
		if length < 0 {
			return errors.New("the request is malformed")
		}
		value := raw[protowire.SizeTag(number):length]
		switch i := int(number) - 1; {
		case i < len(texts) && kind == protowire.BytesType:
			*texts[i], _ = protowire.ConsumeString(value)
		case i >= len(texts) && i-len(texts) < len(integers) && kind == protowire.VarintType:
			integer, _ := protowire.ConsumeVarint(value)
			*integers[i-len(texts)] = int64(integer)
		}
		raw = raw[length:]
	}
	return nil
}

// Register serves both methods. answer sends Responses on the stream.
func Register(server *grpc.Server, answer func(Request, grpc.ServerStream) error) {
	service := &grpc.ServiceDesc{ServiceName: serviceName}
	for _, method := range []Method{GetAllocated, GetDelta} {
		service.Streams = append(service.Streams, grpc.StreamDesc{
			StreamName: string(method), ServerStreams: true,
			Handler: func(_ any, stream grpc.ServerStream) error {
				message, request := new(emptypb.Empty), Request{Method: method}
				if err := stream.RecvMsg(message); err != nil {
					return err
				}
				if err := request.decode(message); err != nil {
					return status.Error(codes.InvalidArgument, err.Error())
				}
				return answer(request, stream)
			},
		})
	}
	server.RegisterService(service, nil)
}
