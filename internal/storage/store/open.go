package store

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"

	"cofferdam.dev/cofferdam/internal/proxy"
)

// Access is how to reach a store.
type Access struct {
	Credentials Credentials
	// CABundle holds PEM certificates to trust besides the system's.
	CABundle []byte
	// Bandwidth is in bytes a second, each way. Zero is unlimited.
	Bandwidth int64
	// Proxy, if zero, comes from the environment.
	Proxy proxy.Settings
}

func (a Access) proxy() proxy.Settings { return cmp.Or(a.Proxy, proxy.Read(os.Getenv)) }

// Open returns the store at a location, with retries. It does not check that the store can be reached.
func Open(ctx context.Context, l Location, a Access) (Root, error) {
	root, err := openBare(ctx, l, a)
	if err != nil {
		return nil, err
	}
	return &retrying{Root: root, policy: defaultRetryPolicy}, nil
}

func openBare(ctx context.Context, l Location, a Access) (Root, error) {
	if l.IsDirectory() {
		dir, err := OpenDirectory(l.dir)
		if err != nil {
			return nil, err
		}
		return pacedRoot{Pace(dir, a.Bandwidth), dir}, nil
	}
	l, a, err := withEnvironment(l, a)
	if err != nil {
		return nil, err
	}
	transport, err := newTransport(a)
	if err != nil {
		return nil, err
	}
	switch l.scheme {
	case schemeS3:
		return openS3(ctx, l, a, transport)
	case schemeGCS:
		return openGCS(ctx, l, a.Credentials.GCS, transport)
	case schemeAzure:
		return openAzure(l, a.Credentials.Azure, transport)
	default:
		return nil, errors.New("no location given")
	}
}

// withEnvironment fills in what variables say plainly. Profiles and identities are left to each SDK.
func withEnvironment(l Location, a Access) (Location, Access, error) {
	var err error
	switch l.scheme {
	case schemeS3:
		if path := os.Getenv("AWS_CA_BUNDLE"); path != "" && len(a.CABundle) == 0 {
			if a.CABundle, err = os.ReadFile(path); err != nil {
				return l, a, fmt.Errorf("AWS_CA_BUNDLE: %w", err)
			}
		}
		l, err = l.withDefaultEndpoint(getenv("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"))
	case schemeGCS:
		l, err = l.withDefaultEndpoint(gcsEmulator())
	case schemeAzure:
		l, a.Credentials.Azure, err = azureEnvironment(l, a.Credentials.Azure)
	}
	return l, a, err
}

func (l Location) withDefaultEndpoint(endpoint string) (Location, error) {
	if l.endpoint != "" || endpoint == "" {
		return l, nil
	}
	l, err := l.WithEndpoint(endpoint)
	if err != nil {
		return l, fmt.Errorf("the endpoint in the environment: %w", err)
	}
	return l, nil
}

// Portable returns l and a with all that they take from this machine's environment and files filled in.
// An identity that cannot travel is replaced by a token, which expires.
func Portable(ctx context.Context, l Location, a Access) (Location, Access, error) {
	l, a, err := withEnvironment(l, a)
	if err != nil {
		return l, a, err
	}
	var own Credentials
	switch l.scheme {
	case schemeS3:
		l, own.S3, err = portableS3(ctx, l, a)
	case schemeGCS:
		own.GCS, err = portableGCS(ctx, l, a.Credentials.GCS)
	case schemeAzure:
		own.Azure, err = portableAzure(ctx, l, a)
	}
	a.Credentials, a.Proxy = own, proxy.ForPods(os.Getenv)
	return l, a, err
}
