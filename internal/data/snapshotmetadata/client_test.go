package snapshotmetadata

import (
	"crypto/tls"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	mib  = 1 << 20
	size = 8 * mib
)

func serve(t *testing.T, answer func(Request, grpc.ServerStream) error) *Query {
	t.Helper()
	lender := httptest.NewTLSServer(nil) // It has a certificate for loopback.
	lender.Close()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := grpc.NewServer(grpc.Creds(credentials.NewTLS(&tls.Config{Certificates: lender.TLS.Certificates})))
	Register(server, answer)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return &Query{
		Service: Service{Address: listener.Addr().String(), CACert: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw})},
		Token:   "token", Namespace: "home", Snapshot: "target", Base: []string{"handle"},
	}
}

// send sends each pair of offset and length in a message of its own.
func send(stream grpc.ServerStream, capacity int64, blocks ...[2]int64) error {
	for _, block := range blocks {
		if err := stream.SendMsg(&Response{VolumeCapacityBytes: capacity, BlockMetadata: []*csi.BlockMetadata{{ByteOffset: block[0], SizeBytes: block[1]}}}); err != nil {
			return err
		}
	}
	return nil
}

func TestRequestsHaveUpstreamsFieldNumbers(t *testing.T) {
	request := Request{Token: "t", Namespace: "n", Base: "b", Snapshot: "s", StartingOffset: 7, MaxResults: 9}
	for method, want := range map[Method]string{
		GetAllocated: "\x0a\x01t\x12\x01n\x1a\x01s\x20\x07\x28\x09",
		GetDelta:     "\x0a\x01t\x12\x01n\x1a\x01b\x22\x01s\x28\x07\x30\x09",
	} {
		request.Method = method
		require.Equal(t, want, string(request.encode().ProtoReflect().GetUnknown()))
	}
}

func TestNearExtentsAreJoinedAndTheBaseIsTriedByEachName(t *testing.T) {
	query := serve(t, func(request Request, stream grpc.ServerStream) error {
		if request != (Request{Method: GetDelta, Token: "token", Namespace: "home", Base: "name", Snapshot: "target"}) {
			return status.Error(codes.Unavailable, "no such VolumeSnapshot")
		}
		return send(stream, size, [2]int64{0, 4096}, [2]int64{8192, 4096}, [2]int64{7 * mib, 2 * mib})
	})
	query.Base = []string{"handle", "name"}
	extents, err := query.Changed(t.Context(), size)
	require.NoError(t, err)
	require.Equal(t, []sidecar.Extent{{Offset: 0, Length: 12288}, {Offset: 7 * mib, Length: mib}}, extents)
}

func TestAFaultyAnswerIsNotUsed(t *testing.T) {
	for name, c := range map[string]struct {
		capacity int64
		blocks   [][2]int64
		end      error
	}{
		"out of order": {size, [][2]int64{{2 * mib, 1}, {mib, 1}}, nil},
		"overlapping":  {size, [][2]int64{{0, mib + 1}, {mib, 1}}, nil},
		"negative":     {size, [][2]int64{{-1, 2}}, nil},
		"empty":        {size, [][2]int64{{0, 0}}, nil},
		"past the end": {size, [][2]int64{{size, 1}}, nil},
		"another size": {size / 2, [][2]int64{{0, 1}}, nil},
		"broken off":   {size, [][2]int64{{0, 1}}, status.Error(codes.DeadlineExceeded, "too long")},
	} {
		t.Run(name, func(t *testing.T) {
			query := serve(t, func(request Request, stream grpc.ServerStream) error {
				if request.Method == GetAllocated {
					return send(stream, size, [2]int64{0, 1})
				}
				_ = send(stream, c.capacity, c.blocks...)
				return c.end
			})
			extents, err := query.Changed(t.Context(), size)
			require.Error(t, err)
			require.Empty(t, extents)
			_, err = query.Allocated(t.Context(), size)
			require.Equal(t, c.end == nil, err != nil, "only a service that has broken the rules is not asked again: %v", err)
		})
	}
}
