package relay

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/hashicorp/yamux"

	"cofferdam.dev/cofferdam/internal/storage/repository/indexset"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

const (
	// concurrentRequests bounds the blobs that one stream makes the server hold in memory.
	concurrentRequests = 8
	cleanupTimeout     = 15 * time.Second
)

// No ID or prefix can hold a slash or a dot, but for kopia's two fixed names.
var (
	readable      = regexp.MustCompile(`^(kopia\.repository|kopia\.blobcfg|[a-z][a-z0-9_-]{0,199})$`)
	sessionMarker = regexp.MustCompile(`^s[0-9a-f]{32,64}-s[0-9a-f]{17,24}$`)
	packOrIndex   = regexp.MustCompile(`^([pq][0-9a-f]{32}-s[0-9a-f]{17,24}|xn[0-9]{1,9}_[0-9a-f]{32,64}-s[0-9a-f]{17,24}-c[0-9]{1,4})$`)
)

// Server offers a store to movers. They may read it and add packs, indexes and session markers,
// and cannot change or remove anything. One Server serves any number of streams at once.
type Server struct {
	Store    store.Store
	ReadOnly bool
	// Unrestricted is for a client that looks after the repository, and may write and delete any blob.
	Unrestricted bool

	// writing holds the IDs of puts in progress.
	writing sync.Map
}

// Serve answers requests until stream or ctx ends, and closes stream. The end of the stream is no error.
func (s *Server) Serve(ctx context.Context, stream io.ReadWriteCloser) error {
	session, err := yamux.Server(newLink(stream), sessionConfig())
	if err != nil {
		return err
	}
	c := &connection{Server: s}
	requests, cancel := context.WithCancel(ctx)
	var handlers sync.WaitGroup
	for range concurrentRequests {
		handlers.Go(func() {
			defer cancel()
			for {
				stream, err := session.AcceptStreamWithContext(requests)
				if err != nil {
					return
				}
				c.handle(requests, stream)
			}
		})
	}
	select {
	case <-requests.Done():
	case <-session.CloseChan():
	}
	cancel()
	err = session.Close()
	handlers.Wait()
	return errors.Join(context.Cause(ctx), err, c.removeMarkers(ctx))
}

type connection struct {
	*Server

	mu sync.Mutex
	// markers are the session markers that this stream stored.
	markers []string
}

// handle drops its own errors: the caller sees its stream end, and reports that.
func (c *connection) handle(ctx context.Context, stream *yamux.Stream) {
	defer stream.Close() //nolint:errcheck // See above.
	req, err := readHeader[request](stream)
	if err != nil {
		return
	}
	body, err := c.answer(ctx, req, stream)
	reply := response{Length: int64(len(body))}
	if err != nil {
		reply, body = responseTo(err), nil
	}
	// The caller closes its half when it gives up, after which it grants no more room to write in.
	go func() {
		_, _ = io.Copy(io.Discard, stream)
		_ = stream.SetWriteDeadline(time.Now())
	}()
	if writeHeader(stream, reply) == nil {
		_, _ = stream.Write(body)
	}
}

func (c *connection) answer(ctx context.Context, req request, payload io.Reader) ([]byte, error) {
	anything := c.Unrestricted && !c.ReadOnly && readable.MatchString(req.ID)
	switch {
	case req.Op == opPut:
		return nil, c.put(ctx, req, payload, anything)
	case req.Op == opDelete && anything:
		return nil, c.Store.Delete(ctx, req.ID)
	case req.Op == opDelete && sessionMarker.MatchString(req.ID):
		return nil, nil // A session deletes its marker at every commit. Those of this stream go when it ends.
	case req.Op == opExtend && anything:
		return nil, store.Extend(ctx, c.Store, req.ID, req.Retention)
	case req.Op == opList && (req.ID == "" || readable.MatchString(req.ID)):
		blobs, err := c.Store.List(ctx, req.ID)
		if err != nil {
			return nil, err
		}
		return json.Marshal(blobs)
	case req.Op == opGet && readable.MatchString(req.ID) && validRange(req.Offset, req.Length):
		return c.Store.Get(ctx, req.ID, req.Offset, req.Length, nil)
	default:
		return nil, refusal(req)
	}
}

func validRange(offset, length int64) bool {
	return offset == 0 && length == store.Whole || offset >= 0 && offset <= maxData && length > 0 && length <= maxData
}

func refusal(req request) error {
	return fmt.Errorf("%w: the relay does not allow %.16q of %.200q", store.ErrRefused, req.Op, req.ID)
}

func (c *connection) put(ctx context.Context, req request, payload io.Reader, anything bool) error {
	isMarker := sessionMarker.MatchString(req.ID)
	if c.ReadOnly || req.Length <= 0 || req.Length > maxData || !anything && !isMarker && !onlyAdds(req.ID) {
		return refusal(req)
	}
	data, err := store.ReadBody(payload, req.Length, nil)
	if err != nil {
		return err
	}
	locked := store.Locked{Data: store.Bytes(data), Retention: req.Retention}
	if anything {
		return c.Store.Put(ctx, req.ID, locked)
	}
	exists := fmt.Errorf("%w: the relay does not overwrite %s", store.ErrRefused, req.ID)
	if _, busy := c.writing.LoadOrStore(req.ID, true); busy {
		return exists
	}
	defer c.writing.Delete(req.ID)
	if _, err := c.Store.Get(ctx, req.ID, 0, 1, nil); err == nil {
		return exists
	} else if !errors.Is(err, store.ErrNotFound) {
		return err
	}
	if isMarker {
		c.mu.Lock()
		c.markers = append(c.markers, req.ID)
		c.mu.Unlock()
	}
	return c.Store.Put(ctx, req.ID, locked)
}

// onlyAdds is false of a merged index, which would have others deleted.
func onlyAdds(id string) bool {
	return packOrIndex.MatchString(id) && (!strings.HasPrefix(id, indexset.Prefix) || !indexset.IsMerged(id))
}

// removeMarkers ends the stream's write sessions, which can write no more.
func (c *connection) removeMarkers(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	for _, id := range c.markers {
		if err := c.Store.Delete(ctx, id); err != nil {
			return fmt.Errorf("remove session marker %s: %w", id, err)
		}
	}
	return nil
}
