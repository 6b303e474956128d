package store

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
	"unicode"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/proxy"
)

const (
	dialTimeout = 5 * time.Second
	// stallTimeout ends a request on which nothing has moved, however large it is.
	stallTimeout = time.Minute
	// idleConnections is enough for every request that may be in flight.
	idleConnections = 128
)

func newTransport(a Access) (*http.Transport, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if len(a.CABundle) > 0 {
		var err error
		if config.RootCAs, err = x509.SystemCertPool(); err != nil {
			config.RootCAs = x509.NewCertPool()
		}
		if !config.RootCAs.AppendCertsFromPEM(a.CABundle) {
			return nil, errors.New("the CA bundle holds no PEM certificate")
		}
	}
	up, down := newPacer(a.Bandwidth), newPacer(a.Bandwidth)
	return &http.Transport{
		Proxy: a.proxy().Func(),
		OnProxyConnectResponse: func(_ context.Context, _ *url.URL, _ *http.Request, answer *http.Response) error {
			if answer.StatusCode == http.StatusOK {
				return nil
			}
			return proxyError(answer.StatusCode)
		},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return &watchedConn{Conn: conn, up: up, down: down}, nil
		},
		TLSClientConfig:     config,
		TLSHandshakeTimeout: 2 * dialTimeout,
		MaxIdleConns:        idleConnections,
		MaxIdleConnsPerHost: idleConnections,
		IdleConnTimeout:     stallTimeout / 2,
		DisableCompression:  true,
		WriteBufferSize:     64 << 10,
	}, nil
}

// proxyError names neither the proxy's URL nor its answer's text, either of which may hold its password.
func proxyError(status int) error {
	err := fmt.Errorf("the proxy answered %d %s", status, http.StatusText(status))
	if status == http.StatusProxyAuthRequired || status == http.StatusUnauthorized || status == http.StatusForbidden {
		return Permanent(fmt.Errorf("%w: check the user and password in HTTPS_PROXY and HTTP_PROXY, or add the store to NO_PROXY", err))
	}
	return err
}

// watchedConn ends when it stalls, and keeps to the bandwidth limit.
type watchedConn struct {
	net.Conn

	up, down pacer
}

func (c *watchedConn) Read(p []byte) (int, error) {
	if err := c.SetDeadline(time.Now().Add(stallTimeout)); err != nil {
		return 0, err
	}
	n, err := c.Conn.Read(p[:c.down.step(len(p))])
	if paceErr := c.down.wait(context.Background(), n); err == nil {
		err = paceErr
	}
	return n, err
}

func (c *watchedConn) Write(p []byte) (written int, err error) {
	const longestWrite = 256 << 10 // So that a slow link is not taken for a stall.
	for written < len(p) && err == nil {
		n := c.up.step(min(len(p)-written, longestWrite))
		if err := c.up.wait(context.Background(), n); err != nil {
			return written, err
		}
		if err := c.SetDeadline(time.Now().Add(stallTimeout)); err != nil {
			return written, err
		}
		n, err = c.Conn.Write(p[written : written+n])
		written += n
	}
	return written, err
}

// networkError explains a request that got no answer. It leaves out the URL, which may hold a token.
func networkError(err error) error {
	if request, ok := errors.AsType[*url.Error](err); ok {
		err = request.Err
	}
	switch {
	case err == nil, IsPermanent(err), errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, proxy.ErrInvalid):
		return Permanent(err)
	case errors.As(err, new(*tls.CertificateVerificationError)):
		return Permanent(fmt.Errorf("the server is not trusted (for a private CA, use %s): %w", option.CACert, err))
	case errors.Is(err, http.ErrSchemeMismatch), errors.As(err, new(tls.RecordHeaderError)):
		return Permanent(errors.New("the server does not speak TLS: its endpoint should start with http://"))
	default:
		return fmt.Errorf("cannot reach the store: %w", err)
	}
}

// statusError classifies an answer that is neither success nor a missing blob or bucket.
func statusError(status int, detail string) error {
	switch {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fmt.Errorf("%w: check the credentials and what they may do (%s)", ErrRefused, detail)
	case status == http.StatusProxyAuthRequired:
		return proxyError(status)
	case status == http.StatusInsufficientStorage:
		return fmt.Errorf("%w (%s)", ErrFull, detail)
	case status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status == http.StatusConflict ||
		status >= http.StatusInternalServerError && status != http.StatusNotImplemented:
		return fmt.Errorf("the store answered %d: %s", status, detail)
	default:
		return Permanent(fmt.Errorf("the store answered %d: %s", status, detail))
	}
}

func noBucket(name string) error {
	return fmt.Errorf("%w %q: check its name, or create it", ErrNoBucket, name)
}

// errPastEnd is a bucket's answer to a range that starts after the blob's end, for which Get returns nothing.
var errPastEnd = errors.New("the range starts after the end of the blob")

func pastEnd(err error) ([]byte, error) {
	if errors.Is(err, errPastEnd) {
		return nil, nil
	}
	return nil, err
}

var errIgnoresRanges = Permanent(errors.New("the store ignores requests for ranges"))

// readResponse reads and closes the body of a download, whose size is negative if it was not announced.
func readResponse(body io.ReadCloser, size, wanted int64, buf []byte) ([]byte, error) {
	defer body.Close() //nolint:errcheck // Only read.
	if wanted != Whole && size > wanted {
		return nil, errIgnoresRanges
	}
	if size < 0 {
		return io.ReadAll(io.LimitReader(body, maxBlobSize))
	}
	return ReadBody(body, size, buf)
}

func byteRange(offset, length int64) string {
	return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
}

// brief makes a server's message, which may be a whole web page, fit on a line of a terminal.
func brief(message string) string {
	const longest = 300
	words := strings.FieldsFunc(message, func(r rune) bool { return unicode.IsSpace(r) || !unicode.IsPrint(r) })
	if message = strings.Join(words, " "); len(message) > longest {
		message = strings.ToValidUTF8(message[:longest], "") + "..."
	}
	return message
}
