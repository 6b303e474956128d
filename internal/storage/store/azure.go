package store

import (
	"context"
	"crypto/md5" //nolint:gosec // Azure's check against damage in transit.
	"errors"
	"net/http"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/bloberror"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"
)

type azureStore struct {
	client         *container.Client
	transport      *http.Transport
	bucket, prefix string
}

func openAzure(l Location, given AzureCredentials, transport *http.Transport) (Root, error) {
	options := &container.ClientOptions{ClientOptions: azcore.ClientOptions{
		Transport: &http.Client{Transport: transport}, Retry: policy.RetryOptions{MaxRetries: -1},
	}}
	client, err := newContainerClient(l, given, options)
	if err != nil {
		return nil, noCredentials(err, azureAdvice)
	}
	return &azureStore{client: client, transport: transport, bucket: l.bucket, prefix: l.prefix}, nil
}

func (s *azureStore) Get(ctx context.Context, id string, offset, length int64, buf []byte) ([]byte, error) {
	var options blob.DownloadStreamOptions
	if length != Whole {
		options.Range = blob.HTTPRange{Offset: offset, Count: length}
	}
	response, err := s.client.NewBlobClient(s.prefix+id).DownloadStream(ctx, &options)
	if err != nil {
		return pastEnd(s.explain(err))
	}
	size := int64(-1)
	if response.ContentLength != nil {
		size = *response.ContentLength
	}
	return readResponse(response.Body, size, length, buf)
}

func (s *azureStore) Put(ctx context.Context, id string, data Data, _ ...Recheck) error {
	sum := md5.New() //nolint:gosec // See the import.
	if _, err := data.WriteTo(sum); err != nil {
		return err
	}
	body := lend(data)
	defer body.takeBack()
	_, err := s.client.NewBlockBlobClient(s.prefix+id).Upload(ctx, body,
		&blockblob.UploadOptions{TransactionalValidation: blob.TransferValidationTypeMD5(sum.Sum(nil))})
	return s.explain(err)
}

func (s *azureStore) List(ctx context.Context, prefix string) ([]Blob, error) {
	var blobs []Blob
	err := s.eachPage(ctx, s.prefix+prefix, func(page *container.BlobHierarchyListSegment) error {
		for _, item := range page.BlobItems {
			p := item.Properties
			if item.Name == nil || p == nil || p.ContentLength == nil || p.LastModified == nil {
				return errNoListing
			}
			blobs = appendBlob(blobs, s.prefix, Blob{*item.Name, *p.ContentLength, *p.LastModified})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return blobs, nil
}

// eachPage lists the blobs and folders whose whole names begin with prefix, without entering the folders.
func (s *azureStore) eachPage(ctx context.Context, prefix string, visit func(*container.BlobHierarchyListSegment) error) error {
	pager := s.client.NewListBlobsHierarchyPager("/", &container.ListBlobsHierarchyOptions{Prefix: &prefix})
	for pager.More() {
		page, err := pager.NextPage(ctx)
		if err != nil {
			return s.explain(err)
		}
		if page.Segment == nil {
			return errNoListing
		}
		if err := visit(page.Segment); err != nil {
			return err
		}
	}
	return nil
}

var errNoListing = errors.New("the store's answer is not a complete list of blobs")

func (s *azureStore) Occupant(ctx context.Context) (string, error) {
	page, err := s.client.NewListBlobsFlatPager(&container.ListBlobsFlatOptions{Prefix: &s.prefix, MaxResults: new(int32(occupantPage))}).NextPage(ctx)
	if err != nil {
		return "", s.explain(err)
	}
	if page.Segment == nil {
		return "", errNoListing
	}
	for _, item := range page.Segment.BlobItems {
		if item.Name != nil && occupies(strings.TrimPrefix(*item.Name, s.prefix)) {
			return strings.TrimPrefix(*item.Name, s.prefix), nil
		}
	}
	return "", nil
}

func (s *azureStore) Delete(ctx context.Context, id string, _ ...Recheck) error {
	_, err := s.client.NewBlobClient(s.prefix+id).Delete(ctx, nil)
	return unlessMissing(s.explain(err))
}

func (s *azureStore) Close() error {
	s.transport.CloseIdleConnections()
	return nil
}

func (s *azureStore) explain(err error) error {
	response, answered := errors.AsType[*azcore.ResponseError](err)
	switch {
	case !answered:
		return networkError(err)
	case bloberror.HasCode(err, bloberror.BlobNotFound):
		return ErrNotFound
	case bloberror.HasCode(err, bloberror.ContainerNotFound):
		return noBucket(s.bucket)
	case response.StatusCode == http.StatusRequestedRangeNotSatisfiable:
		return errPastEnd
	case bloberror.HasCode(err, bloberror.MD5Mismatch):
		return errors.New("the upload was damaged on its way")
	default:
		return statusError(response.StatusCode, brief(response.ErrorCode))
	}
}
