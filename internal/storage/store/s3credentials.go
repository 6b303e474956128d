package store

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/feature/ec2/imds"
	"github.com/aws/smithy-go/logging"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	s3Advice = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
	// credentialsTimeout bounds one attempt to get temporary credentials.
	credentialsTimeout = 8 * time.Second
)

// resolveS3 finds credentials, and a missing region or endpoint, where the AWS CLI would.
func resolveS3(ctx context.Context, l Location, a Access) (Location, credentials.Provider, error) {
	given := a.Credentials.S3
	if given == (S3Credentials{}) && l.profile == "" && getenv("AWS_ACCESS_KEY_ID") != "" {
		given = S3Credentials{getenv("AWS_ACCESS_KEY_ID"), getenv("AWS_SECRET_ACCESS_KEY"), getenv("AWS_SESSION_TOKEN")}
	}
	if given != (S3Credentials{}) {
		if given.AccessKeyID == "" || given.SecretAccessKey == "" {
			return l, nil, noCredentials(errors.New("half of the access key is missing"), s3Advice)
		}
		l.region = cmp.Or(l.region, getenv("AWS_REGION", "AWS_DEFAULT_REGION"))
		l, err := l.withAmazonVariant(strings.EqualFold(getenv("AWS_USE_FIPS_ENDPOINT"), "true"), strings.EqualFold(getenv("AWS_USE_DUALSTACK_ENDPOINT"), "true"))
		return l, &credentials.Static{Value: given.value()}, err
	}
	options := []func(*config.LoadOptions) error{
		config.WithSharedConfigProfile(l.profile), config.WithRegion(l.region), config.WithLogger(logging.Nop{}),
		config.WithCredentialsCacheOptions(func(o *aws.CredentialsCacheOptions) { o.ExpiryWindow = time.Minute }),
		config.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(func(t *http.Transport) { t.Proxy = a.proxy().Func() })),
	}
	if l.endpoint != "" && !isAmazon(l.endpoint) {
		// An instance's role means nothing to another provider.
		options = append(options, config.WithEC2IMDSClientEnableState(imds.ClientDisabled))
	}
	loaded, err := config.LoadDefaultConfig(ctx, options...)
	if err != nil {
		return l, nil, noCredentials(err, s3Advice)
	}
	l.region = loaded.Region
	if l, err = l.withDefaultEndpoint(aws.ToString(loaded.BaseEndpoint)); err == nil {
		l, err = l.withAmazonVariant(endpointVariant(loaded))
	}
	return l, &awsProvider{source: loaded.Credentials}, err
}

// endpointVariant reads the environment first, and then the profile.
func endpointVariant(loaded aws.Config) (fips, dualStack bool) {
	var f aws.FIPSEndpointState
	var d aws.DualStackEndpointState
	for _, source := range loaded.ConfigSources {
		switch s := source.(type) {
		case config.EnvConfig:
			f, d = cmp.Or(f, s.UseFIPSEndpoint), cmp.Or(d, s.UseDualStackEndpoint)
		case config.SharedConfig:
			f, d = cmp.Or(f, s.UseFIPSEndpoint), cmp.Or(d, s.UseDualStackEndpoint)
		}
	}
	return f == aws.FIPSEndpointStateEnabled, d == aws.DualStackEndpointStateEnabled
}

func (c S3Credentials) value() credentials.Value {
	return credentials.Value{
		AccessKeyID: c.AccessKeyID, SecretAccessKey: c.SecretAccessKey, SessionToken: c.SessionToken, SignerType: credentials.SignatureV4,
	}
}

// awsProvider hands the AWS SDK's credentials to the S3 client, which calls it under a lock.
type awsProvider struct {
	source aws.CredentialsProvider
	worked bool
}

func (p *awsProvider) RetrieveWithCredContext(*credentials.CredContext) (credentials.Value, error) {
	return p.Retrieve()
}

func (p *awsProvider) Retrieve() (credentials.Value, error) {
	ctx, cancel := context.WithTimeout(context.Background(), credentialsTimeout)
	defer cancel()
	found, err := p.source.Retrieve(ctx)
	if err != nil && !p.worked {
		return credentials.Value{}, noCredentials(err, s3Advice)
	}
	p.worked = true // From now on a failure to renew is worth another try.
	return S3Credentials{found.AccessKeyID, found.SecretAccessKey, found.SessionToken}.value(), err
}

// IsExpired leaves the caching to the AWS SDK.
func (p *awsProvider) IsExpired() bool { return true }

func portableS3(ctx context.Context, l Location, a Access) (Location, S3Credentials, error) {
	l, provider, err := resolveS3(ctx, l, a)
	if err != nil {
		return l, S3Credentials{}, err
	}
	value, err := provider.RetrieveWithCredContext(nil)
	l.profile = ""
	return l, S3Credentials{value.AccessKeyID, value.SecretAccessKey, value.SessionToken}, err
}
