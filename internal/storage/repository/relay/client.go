package relay

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/hashicorp/yamux"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

type client struct{ session *yamux.Session }

// Dial returns the store that Serve offers at the other end of stream. Closing it closes stream.
// It does not retry, as the other end does.
func Dial(stream io.ReadWriteCloser) (store.Store, error) {
	session, err := yamux.Client(newLink(stream), sessionConfig())
	return client{session}, err
}

func (c client) call(ctx context.Context, req request, data store.Data, buf []byte) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	stream, err := c.session.OpenStream()
	if err != nil {
		return nil, fmt.Errorf("the relay is closed: %w", err)
	}
	defer stream.Close() //nolint:errcheck // The reply says how it went.
	defer context.AfterFunc(ctx, func() { _ = stream.SetDeadline(time.Now()) })()
	reply, body, err := exchange(stream, req, data, buf)
	switch {
	case err != nil && ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, fmt.Errorf("the relay broke: %w", err)
	case reply.Error != "":
		return nil, remoteError{reply}
	}
	return body, nil
}

func exchange(stream io.ReadWriter, req request, data store.Data, buf []byte) (reply response, body []byte, err error) {
	if err := writeHeader(stream, req); err != nil {
		return reply, nil, err
	}
	if data != nil {
		if _, err := data.WriteTo(stream); err != nil {
			return reply, nil, err
		}
	}
	if reply, err = readHeader[response](stream); err != nil {
		return reply, nil, err
	}
	body, err = store.ReadBody(stream, reply.Length, buf)
	return reply, body, err
}

func (c client) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	return c.call(ctx, request{Op: opGet, ID: id, Offset: offset, Length: length}, nil, buf)
}

func (c client) Put(ctx context.Context, id string, data store.Data, _ ...store.Recheck) error {
	if data.Length() > maxData {
		return fmt.Errorf("%w: the relay takes blobs of up to %d bytes", store.ErrRefused, maxData)
	}
	_, err := c.call(ctx, request{Op: opPut, ID: id, Length: int64(data.Length()), Retention: store.RetentionOf(data)}, data, nil)
	return err
}

func (c client) List(ctx context.Context, prefix string) (blobs []store.Blob, err error) {
	text, err := c.call(ctx, request{Op: opList, ID: prefix}, nil, nil)
	if err == nil {
		err = json.Unmarshal(text, &blobs)
	}
	return blobs, err
}

func (c client) Delete(ctx context.Context, id string, _ ...store.Recheck) error {
	_, err := c.call(ctx, request{Op: opDelete, ID: id}, nil, nil)
	return err
}

func (c client) Extend(ctx context.Context, id string, r store.Retention) error {
	_, err := c.call(ctx, request{Op: opExtend, ID: id, Retention: r}, nil, nil)
	return err
}

func (c client) Close() error { return c.session.Close() }
