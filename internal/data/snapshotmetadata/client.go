package snapshotmetadata

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/status"

	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
)

const (
	// silenceTimeout is how long a service may take over its next message.
	silenceTimeout = 5 * time.Minute
	// smallestGap is the least that parts two extents. Closer ones are joined, which bounds their number by the volume's size.
	smallestGap = 256 << 10
)

var (
	errSilent = fmt.Errorf("the service sent nothing for %s", silenceTimeout)
	// errUnsound is for an answer that breaks the protocol's rules.
	errUnsound = errors.New("the service's answer cannot be trusted")
)

// Query asks a service about one VolumeSnapshot. It holds a token, so it travels only in a Secret.
type Query struct {
	Service   Service `json:"service"`
	Token     string  `json:"token"`
	Namespace string  `json:"namespace"`
	Snapshot  string  `json:"snapshot"`
	// Base has the names of the earlier snapshot, to be tried in turn: see Request.Base.
	Base []string `json:"base,omitempty"`

	// unsound is set once an answer has broken the rules. The service is then asked nothing more.
	unsound error
}

// Allocated returns ascending extents of a device of this size, outside which nothing was ever written.
func (q *Query) Allocated(ctx context.Context, size int64) ([]sidecar.Extent, error) {
	return q.ask(ctx, Request{Method: GetAllocated}, size)
}

// Changed returns ascending extents of a device of this size, outside which it is the same as the base.
func (q *Query) Changed(ctx context.Context, size int64) ([]sidecar.Extent, error) {
	var first error
	for _, base := range q.Base {
		extents, err := q.ask(ctx, Request{Method: GetDelta, Base: base}, size)
		if err == nil {
			return extents, nil
		}
		first = cmp.Or(first, err)
	}
	return nil, cmp.Or(first, errors.New("no base snapshot is named"))
}

func (q *Query) ask(ctx context.Context, request Request, size int64) ([]sidecar.Extent, error) {
	if q.unsound != nil {
		return nil, q.unsound
	}
	request.Token, request.Namespace, request.Snapshot = q.Token, q.Namespace, q.Snapshot
	answer := answer{size: size}
	err := q.Service.call(ctx, request, answer.add)
	if err == nil {
		return answer.extents, nil
	}
	if refusal, ok := status.FromError(err); ok {
		err = fmt.Errorf("%s: %s", refusal.Code(), refusal.Message())
	}
	if err = fmt.Errorf("%s at %s: %w", request.Method, q.Service.Address, err); errors.Is(err, errUnsound) {
		q.unsound = err
	}
	return nil, err
}

// Dial prepares a connection that trusts only the service's own authority. own is for a service that asks who calls.
func (s Service) Dial(own ...tls.Certificate) (*grpc.ClientConn, error) {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(s.CACert) {
		return nil, errors.New("its caCert holds no certificate")
	}
	return grpc.NewClient("passthrough:///"+s.Address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(credentials.NewTLS(&tls.Config{RootCAs: roots, Certificates: own})))
}

// call returns nil only if the service has ended the stream in order, which is its word that nothing is missing.
func (s Service) call(ctx context.Context, request Request, receive func(*Response) error) error {
	connection, err := s.Dial()
	if err != nil {
		return err
	}
	defer func() { _ = connection.Close() }()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(silenceTimeout, func() { cancel(errSilent) })
	defer silence.Stop()

	stream, err := connection.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+serviceName+"/"+string(request.Method))
	if err != nil {
		return err
	}
	// After io.EOF, the reason is in the answer.
	if err := stream.SendMsg(request.encode()); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	for {
		var response Response
		switch err := stream.RecvMsg(&response); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return cmp.Or(context.Cause(ctx), err)
		}
		if err := receive(&response); err != nil {
			return err
		}
		silence.Reset(silenceTimeout)
	}
}

// answer checks a stream's extents, and collects them.
type answer struct {
	size    int64
	extents []sidecar.Extent
	// end is that of the last extent received.
	end int64
}

func (a *answer) add(response *Response) error {
	if capacity := response.GetVolumeCapacityBytes(); capacity != a.size {
		return fmt.Errorf("%w: it is about %d bytes, and the device has %d", errUnsound, capacity, a.size)
	}
	for _, block := range response.GetBlockMetadata() {
		offset, length := block.GetByteOffset(), block.GetSizeBytes()
		if offset < a.end || offset >= a.size || length <= 0 {
			return fmt.Errorf("%w: %d bytes at %d are out of order or out of range", errUnsound, length, offset)
		}
		end := offset + min(length, a.size-offset) // The last block of a fixed length may overhang.
		if last := len(a.extents) - 1; last >= 0 && offset-a.end < smallestGap {
			a.extents[last].Length = end - a.extents[last].Offset
		} else {
			a.extents = append(a.extents, sidecar.Extent{Offset: offset, Length: end - offset})
		}
		a.end = end
	}
	return nil
}
