package store

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/s3utils"

	"cofferdam.dev/cofferdam/internal/proxy"
)

// The values of the option "addressing".
const (
	// PathStyle puts the bucket's name in the path: https://HOST/BUCKET/KEY.
	PathStyle = "path"
	// VirtualHosts puts it in the host's name: https://BUCKET.HOST/KEY.
	VirtualHosts = "virtual"
)

// s3Clients has a client for each way to address a bucket, until the server has shown which it takes.
type s3Clients struct {
	bucket, prefix string
	// path is nil if only virtual hosts are to be used.
	path, virtual *minio.Client
	settled       atomic.Pointer[minio.Client]
	trying        sync.Mutex
}

func newS3Clients(l Location, endpoint *url.URL, provider credentials.Provider, transport *http.Transport) (c *s3Clients, err error) {
	c = &s3Clients{bucket: l.bucket, prefix: l.prefix}
	options := minio.Options{Creds: credentials.New(provider), Secure: endpoint.Scheme == "https", Region: l.region, Transport: transport, MaxRetries: 1}
	if s3utils.IsAmazonEndpoint(*endpoint) && !s3utils.IsS3ExpressBucket(l.bucket) {
		options.Transport = amazonTransport{next: transport, credentials: options.Creds, endpoint: endpoint, bucket: l.bucket}
	}
	client := func(lookup minio.BucketLookupType) (*minio.Client, error) {
		own := options
		own.BucketLookup = lookup
		return minio.New(endpoint.Host, &own)
	}
	if l.addressing != PathStyle && s3utils.IsVirtualHostSupported(*endpoint, l.bucket) {
		c.virtual, err = client(minio.BucketLookupDNS)
		c.settled.Store(c.virtual)
		return c, err
	}
	if c.path, err = client(minio.BucketLookupPath); err != nil {
		return nil, err
	}
	address, notIP := netip.ParseAddr(endpoint.Hostname())
	if l.addressing == PathStyle || address.Is6() || s3utils.IsAmazonEndpoint(*endpoint) {
		c.settled.Store(c.path)
		return c, nil
	}
	// As in AWS's SDKs, the setting gives way where it is unlikely to work: no DNS name or wildcard certificate would match.
	asked := l.addressing == VirtualHosts && notIP != nil && (!options.Secure || !strings.Contains(l.bucket, "."))
	if asked {
		c.path = nil
	}
	routeVirtualHost(transport, l.bucket, endpoint, asked)
	c.virtual, err = client(minio.BucketLookupDNS)
	return c, err
}

// routeVirtualHost treats BUCKET.HOST as HOST in choosing a proxy. Unless virtual hosts were asked for, it also connects to
// HOST, so that trying them sends nothing to a machine that the user did not name. Either name stands in if the other is unknown.
func routeVirtualHost(transport *http.Transport, bucket string, endpoint *url.URL, asked bool) {
	host, dial, chooseProxy := endpoint.Hostname(), transport.DialContext, transport.Proxy
	_, notIP := netip.ParseAddr(host)
	transport.Proxy = func(r *http.Request) (*url.URL, error) {
		if through, err := chooseProxy(&http.Request{URL: endpoint}); through == nil {
			return nil, err
		}
		return chooseProxy(r)
	}
	transport.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		name, port, _ := net.SplitHostPort(address)
		if !strings.EqualFold(name, bucket+"."+host) {
			return dial(ctx, network, address)
		}
		first, second := net.JoinHostPort(host, port), address
		if notIP == nil || proxy.IsLoopback(host) {
			return dial(ctx, network, first)
		}
		if asked {
			first, second = second, first
		}
		conn, err := dial(ctx, network, first)
		if isUnknownHost(err) {
			return dial(ctx, network, second)
		}
		return conn, err
	}
}

func isUnknownHost(err error) bool {
	lookup, ok := errors.AsType[*net.DNSError](err)
	return ok && lookup.IsNotFound
}

// do makes a request. If the server turns down the first ones in path style, it finds out whether virtual hosts work.
func (c *s3Clients) do(ctx context.Context, request func(*minio.Client) error) error {
	if client := c.settled.Load(); client != nil {
		return request(client)
	}
	var refusal error
	if c.path != nil {
		refusal = request(c.path)
		response := minio.ToErrorResponse(refusal)
		if refusal == nil || response.Code == minio.NoSuchKey && response.RequestID != "" {
			c.settled.CompareAndSwap(nil, c.path)
			return refusal
		}
		// minio-go takes any 404 for a missing key, even that of an ingress which knows only BUCKET.HOST.
		turnedDown := response.StatusCode >= http.StatusMultipleChoices && response.StatusCode <= http.StatusMethodNotAllowed && !isTransient(response)
		if !turnedDown && !isUnknownHost(refusal) {
			return refusal
		}
	}
	if err := c.tryVirtualHost(ctx); err != nil {
		// A passing fault is worth another try, which "no such bucket" would not get.
		response := minio.ToErrorResponse(err)
		if refusal == nil || minio.ToErrorResponse(refusal).Code == minio.NoSuchBucket && (isTransient(response) || response.StatusCode >= http.StatusInternalServerError) {
			return err
		}
		if minio.ToErrorResponse(refusal).Code == minio.NoSuchKey && ctx.Err() == nil {
			c.settled.CompareAndSwap(nil, c.path)
		}
		return refusal
	}
	return request(c.settled.Load())
}

// tryVirtualHost only lists. A server that knows no virtual hosts would take the start of a key for the name of
// another bucket, and it gives itself away here by listing its buckets, an answer that names none as the one listed.
func (c *s3Clients) tryVirtualHost(ctx context.Context) error {
	c.trying.Lock()
	defer c.trying.Unlock()
	if c.settled.Load() != nil {
		return nil
	}
	answer := make(chan error, 1)
	go func() { // This call alone shows the name, and it takes no context. The transport ends it if it stalls.
		listing, err := minio.Core{Client: c.virtual}.ListObjectsV2(c.bucket, c.prefix, "", "", "/", 1)
		if err == nil && listing.Name == "" {
			err = Permanent(fmt.Errorf("the server does not take virtual-host addresses: leave out addressing=%s", VirtualHosts))
		}
		answer <- err
	}()
	select {
	case err := <-answer:
		if err == nil {
			c.settled.CompareAndSwap(nil, c.virtual)
		}
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}
