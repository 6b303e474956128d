package kube

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// Pages are sized by bytes, since objects range from 200 bytes to over a megabyte.
const (
	firstPageItems = 200
	pageBytes      = 2 << 20
	// A page that turns out to be larger than this is dropped, and asked for again with fewer items.
	maxPageBytes = 2 * pageBytes
	maxPageItems = 5000
	// After this many expired continue tokens the list is taken in one request, which cannot expire.
	pagedTries = 3
)

// PageSink receives one consistent list.
type PageSink interface {
	// Page takes the next objects, in the server's order.
	Page(objects []Object) error
	// Restart discards the pages so far: the continue token expired, and the list begins again.
	Restart()
}

// List sends a collection to sink. An empty namespace means all of them. Built-in objects
// in a list lack apiVersion and kind.
func (c *Cluster) List(ctx context.Context, collection string, sink PageSink) error {
	return c.list(ctx, collection, "", sink)
}

func (c *Cluster) list(ctx context.Context, collection, selector string, sink PageSink) error {
	for try := 0; ; try++ {
		limit := firstPageItems
		if try == pagedTries {
			limit = 0
		}
		err := c.listPages(ctx, collection, selector, limit, sink)
		if limit == 0 || (!apierrors.IsResourceExpired(err) && !apierrors.IsGone(err)) {
			return err
		}
		sink.Restart()
	}
}

// ListAll returns a small collection whole.
func (c *Cluster) ListAll(ctx context.Context, collection string) ([]Object, error) {
	return c.ListLabelled(ctx, collection, "")
}

// ListLabelled is ListAll for the objects that match a label selector.
func (c *Cluster) ListLabelled(ctx context.Context, collection, selector string) ([]Object, error) {
	var all collector
	err := c.list(ctx, collection, selector, &all)
	return all, err
}

type collector []Object

func (c *collector) Page(objects []Object) error {
	*c = append(*c, objects...)
	return nil
}

func (c *collector) Restart() { *c = nil }

func (c *Cluster) listPages(ctx context.Context, collection, selector string, limit int, sink PageSink) error {
	for token := ""; ; {
		// One object must be taken at any size, as must a list that has no pages.
		maxBytes := int64(maxPageBytes)
		if limit <= 1 {
			maxBytes = math.MaxInt64
		}
		var body string
		_, err := c.withRetries(ctx, func() (err error) {
			request := c.raw.Get().AbsPath(collection).Param("limit", strconv.Itoa(limit))
			if selector != "" {
				request.Param("labelSelector", selector)
			}
			if token != "" {
				request.Param("continue", token)
			}
			body, err = c.readUpTo(ctx, request, maxBytes)
			return err
		})
		if err != nil {
			return err
		}
		if int64(len(body)) == maxBytes {
			// It ends at 1 even if the server pays no heed to limits.
			begun := min(limit, strings.Count(body, `"resourceVersion":`))
			limit = max(1, begun*pageBytes/maxPageBytes)
			continue
		}
		var objects []Object
		if objects, token, err = parsePage(body); err != nil {
			return fmt.Errorf("list %s: %w", collection, err)
		}
		if err := sink.Page(objects); err != nil || token == "" {
			return err
		}
		if len(objects) > 0 { // under a selector a page may be empty
			// Rounding down would take objects of just over 1 MiB one at a time.
			limit = min(max((pageBytes*len(objects)+len(body)/2)/len(body), 1), maxPageItems)
		}
	}
}

// readUpTo returns the beginning of an answer, or all of one that is shorter.
func (c *Cluster) readUpTo(ctx context.Context, request *rest.Request, maxBytes int64) (string, error) {
	var body pageBuffer
	err := c.attempt(ctx, request, func(ctx context.Context) error {
		stream, err := request.Stream(ctx)
		if err != nil {
			return err
		}
		_, err = io.Copy(&body, io.LimitReader(stream, maxBytes))
		return errors.Join(err, stream.Close())
	})
	return body.String(), err
}

// pageBuffer doubles as it grows. A strings.Builder grows by a quarter, and leaves four times a page's size as garbage.
type pageBuffer struct{ strings.Builder }

func (b *pageBuffer) Write(p []byte) (int, error) {
	b.Grow(len(p))
	return b.Builder.Write(p)
}

func parsePage(body string) (objects []Object, token string, err error) {
	// A server that fails while it streams a list has already sent its 200.
	if !gjson.Valid(body) {
		return nil, "", fmt.Errorf("the server's answer of %d bytes is not whole JSON", len(body))
	}
	isList := false
	for key, value := range gjson.Parse(body).ForEach {
		switch key.Str {
		case "kind":
			isList = isList || strings.HasSuffix(value.Str, "List") // an empty one may have no items
		case "metadata":
			token = value.Get("continue").Str
		case "items":
			isList = true
			if value.IsArray() {
				for _, item := range value.ForEach {
					objects = append(objects, ParseObject(item.Raw))
				}
			}
		}
	}
	if !isList {
		return nil, "", fmt.Errorf("the server's answer is not a list: %.200q", body)
	}
	return objects, token, nil
}
