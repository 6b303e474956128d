package store

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/google"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/api/storage/v1"
)

const gcsAdvice = "set GOOGLE_APPLICATION_CREDENTIALS, or run `gcloud auth application-default login`"

type gcsStore struct {
	objects        *storage.ObjectsService
	transport      *http.Transport
	bucket, prefix string
}

func gcsEmulator() string {
	host := getenv("STORAGE_EMULATOR_HOST")
	if host != "" && !strings.Contains(host, "://") {
		return "http://" + host
	}
	return host
}

func openGCS(ctx context.Context, l Location, given GCSCredentials, transport *http.Transport) (Root, error) {
	// Tokens are renewed for as long as the store is open.
	ctx = context.WithValue(context.WithoutCancel(ctx), oauth2.HTTPClient, &http.Client{Transport: transport, Timeout: credentialsTimeout})
	found, err := resolveGCS(ctx, l, given)
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: transport}
	if found != nil {
		client.Transport = &oauth2.Transport{Source: found.TokenSource, Base: transport}
	}
	endpoint := strings.TrimSuffix(cmp.Or(l.endpoint, "https://storage.googleapis.com"), "/storage/v1") + "/storage/v1/"
	service, err := storage.NewService(ctx, option.WithHTTPClient(client), option.WithEndpoint(endpoint))
	if err != nil {
		return nil, err
	}
	return &gcsStore{objects: service.Objects, transport: transport, bucket: l.bucket, prefix: l.prefix}, nil
}

// resolveGCS returns nil for an endpoint without TLS, to which the user's own identity must not be sent.
func resolveGCS(ctx context.Context, l Location, given GCSCredentials) (found *google.Credentials, err error) {
	switch {
	case given.AccessToken != "":
		found = &google.Credentials{TokenSource: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: given.AccessToken})}
	case given.JSON != "":
		kind, portable := portableGCSType([]byte(given.JSON))
		if !portable {
			return nil, noCredentials(errors.New("they are not those of a service account or a user"), gcsAdvice)
		}
		found, err = google.CredentialsFromJSONWithType(ctx, []byte(given.JSON), kind, storage.DevstorageReadWriteScope)
	case !strings.HasPrefix(l.endpoint, "http://"):
		found, err = google.FindDefaultCredentials(ctx, storage.DevstorageReadWriteScope)
	}
	if err != nil {
		return nil, noCredentials(err, gcsAdvice)
	}
	return found, nil
}

// portableGCSType tells the credentials files that stand alone from those that point to other files or programs.
func portableGCSType(text []byte) (google.CredentialsType, bool) {
	var file struct {
		Type google.CredentialsType `json:"type"`
	}
	err := json.Unmarshal(text, &file)
	return file.Type, err == nil && (file.Type == google.ServiceAccount || file.Type == google.AuthorizedUser)
}

func portableGCS(ctx context.Context, l Location, given GCSCredentials) (GCSCredentials, error) {
	found, err := resolveGCS(ctx, l, given)
	if found == nil {
		return GCSCredentials{}, err
	}
	if _, portable := portableGCSType(found.JSON); portable {
		return GCSCredentials{JSON: string(found.JSON)}, nil
	}
	token, err := found.TokenSource.Token()
	if err != nil {
		return GCSCredentials{}, noCredentials(err, gcsAdvice)
	}
	return GCSCredentials{AccessToken: token.AccessToken}, nil
}

func (s *gcsStore) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	call := s.objects.Get(s.bucket, s.prefix+id).Context(ctx)
	if length != Whole {
		call.Header().Set("Range", byteRange(offset, length))
	}
	response, err := call.Download() //nolint:bodyclose // readResponse does.
	if err != nil {
		return pastEnd(explainGCS(err, ErrNotFound))
	}
	return readResponse(response.Body, response.ContentLength, length, buf)
}

func (s *gcsStore) Put(ctx context.Context, id string, data Data, _ ...Recheck) error {
	sum, err := checksum(newCRC32C(), data)
	if err != nil {
		return err
	}
	body := lend(data)
	defer body.takeBack()
	_, err = s.objects.Insert(s.bucket, &storage.Object{Name: s.prefix + id, Crc32c: sum}).
		Media(body, googleapi.ChunkSize(0), googleapi.ContentType("application/octet-stream")).Fields("name").Context(ctx).Do()
	return explainGCS(err, noBucket(s.bucket))
}

func (s *gcsStore) List(ctx context.Context, prefix string) ([]Blob, error) {
	var blobs []Blob
	err := s.objects.List(s.bucket).Prefix(s.prefix+prefix).Delimiter("/").Fields("nextPageToken", "items(name,size,updated)").
		Pages(ctx, func(page *storage.Objects) error {
			for _, object := range page.Items {
				modified, err := time.Parse(time.RFC3339, object.Updated)
				if err != nil {
					return Permanent(fmt.Errorf("the time of %q: %w", object.Name, err))
				}
				blobs = appendBlob(blobs, s.prefix, Blob{object.Name, int64(object.Size), modified})
			}
			return nil
		})
	return blobs, explainGCS(err, noBucket(s.bucket))
}

func (s *gcsStore) Occupant(ctx context.Context) (string, error) {
	page, err := s.objects.List(s.bucket).Prefix(s.prefix).MaxResults(occupantPage).Context(ctx).Do()
	if err != nil {
		return "", explainGCS(err, noBucket(s.bucket))
	}
	for _, object := range page.Items {
		if name := strings.TrimPrefix(object.Name, s.prefix); occupies(name) {
			return name, nil
		}
	}
	return "", nil
}

func (s *gcsStore) Delete(ctx context.Context, id string, _ ...Recheck) error {
	return explainGCS(s.objects.Delete(s.bucket, s.prefix+id).Context(ctx).Do(), nil)
}

func (s *gcsStore) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

// explainGCS is told what a 404 means, as the answer does not say whether the object or the bucket is missing.
func explainGCS(err, missing error) error {
	if token, ok := errors.AsType[*oauth2.RetrieveError](err); ok && token.Response.StatusCode < http.StatusTooManyRequests {
		return statusError(http.StatusUnauthorized, brief(token.Error()))
	}
	response, answered := errors.AsType[*googleapi.Error](err)
	switch {
	case !answered:
		return networkError(err)
	case response.Code == http.StatusNotFound:
		return missing
	case response.Code == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case slices.ContainsFunc(response.Errors, func(e googleapi.ErrorItem) bool {
		return strings.HasSuffix(strings.ToLower(e.Reason), "ratelimitexceeded")
	}):
		return statusError(http.StatusTooManyRequests, brief(response.Message)) // It may come with status 403.
	default:
		return statusError(response.Code, brief(cmp.Or(response.Message, response.Body)))
	}
}
