package store

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"strings"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"cofferdam.dev/cofferdam/internal/badinput"
)

const (
	azureAdvice = "set AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN or AZURE_STORAGE_CONNECTION_STRING, or run `az login`"
	azureScope  = "https://storage.azure.com/.default"
)

// azureEnvironment fills in the account, the endpoint and credentials from the variables of the Azure CLI.
func azureEnvironment(l Location, given AzureCredentials) (Location, AzureCredentials, error) {
	l, domain, err := l.withAzureCloud(given)
	if err != nil {
		return l, given, err
	}
	given.CloudName, given.AuthorityHost = "", ""
	connection := map[string]string{}
	for setting := range strings.SplitSeq(getenv("AZURE_STORAGE_CONNECTION_STRING"), ";") {
		key, value, _ := strings.Cut(setting, "=")
		connection[strings.ToLower(strings.TrimSpace(key))] = strings.TrimSpace(value)
	}
	if l.account != "" && connection["accountname"] != "" && l.account != connection["accountname"] {
		clear(connection) // It is for another account.
	}
	if given == (AzureCredentials{}) {
		given.AccountKey = cmp.Or(connection["accountkey"], getenv("AZURE_STORAGE_KEY"))
		given.SASToken = cmp.Or(connection["sharedaccesssignature"], getenv("AZURE_STORAGE_SAS_TOKEN"))
	}
	if secret := getenv("AZURE_CLIENT_SECRET"); given == (AzureCredentials{}) && secret != "" {
		given = AzureCredentials{TenantID: getenv("AZURE_TENANT_ID"), ClientID: getenv("AZURE_CLIENT_ID"), ClientSecret: secret}
	}
	l.account = cmp.Or(l.account, connection["accountname"], getenv("AZURE_STORAGE_ACCOUNT"))
	endpoint := connection["blobendpoint"]
	if l.account == "" && (given.AccountKey != "" || cmp.Or(l.endpoint, endpoint) == "") {
		return l, given, badinput.Errorf("no storage account given: add ?account=NAME to the repository's URL, or set AZURE_STORAGE_ACCOUNT")
	}
	l, err = l.withDefaultEndpoint(cmp.Or(endpoint, "https://"+l.account+".blob."+cmp.Or(connection["endpointsuffix"], domain)))
	return l, given, err
}

func newContainerClient(l Location, given AzureCredentials, options *container.ClientOptions) (*container.Client, error) {
	address := l.endpoint + "/" + l.bucket
	switch {
	case given.AccountKey != "":
		key, err := container.NewSharedKeyCredential(l.account, given.AccountKey)
		if err != nil {
			return nil, err
		}
		return container.NewClientWithSharedKeyCredential(address, key, options)
	case given.SASToken != "":
		return container.NewClientWithNoCredential(address+"?"+strings.TrimPrefix(given.SASToken, "?"), options)
	case strings.HasPrefix(address, "http://"):
		return nil, errors.New("an identity is never sent without TLS")
	}
	identity, err := azureIdentity(l, given, options.ClientOptions)
	if err != nil {
		return nil, err
	}
	return container.NewClient(address, &explainedIdentity{source: identity}, options)
}

func azureIdentity(l Location, given AzureCredentials, options azcore.ClientOptions) (azcore.TokenCredential, error) {
	authority, private := l.azureAuthority()
	options.Cloud.ActiveDirectoryAuthorityHost = authority
	switch {
	case given.AccessToken != "":
		return azureToken(given.AccessToken), nil
	case given.ClientSecret != "":
		return azidentity.NewClientSecretCredential(given.TenantID, given.ClientID, given.ClientSecret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: private})
	default:
		return azidentity.NewDefaultAzureCredential(&azidentity.DefaultAzureCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: private})
	}
}

// explainedIdentity tells an identity that never worked from a failure to renew, which is worth another try.
type explainedIdentity struct {
	source azcore.TokenCredential
	worked atomic.Bool
}

func (e *explainedIdentity) GetToken(ctx context.Context, options policy.TokenRequestOptions) (azcore.AccessToken, error) {
	token, err := e.source.GetToken(ctx, options)
	if err != nil && !e.worked.Load() {
		return token, noCredentials(err, azureAdvice)
	}
	e.worked.Store(true)
	return token, err
}

type azureToken string

func (t azureToken) GetToken(context.Context, policy.TokenRequestOptions) (azcore.AccessToken, error) {
	return azcore.AccessToken{Token: string(t), ExpiresOn: time.Now().Add(time.Hour)}, nil
}

func portableAzure(ctx context.Context, l Location, a Access) (AzureCredentials, error) {
	given := a.Credentials.Azure
	if given != (AzureCredentials{}) {
		return given, nil
	}
	transport, err := newTransport(a)
	if err != nil {
		return given, err
	}
	defer transport.CloseIdleConnections()
	identity, err := azureIdentity(l, given, azcore.ClientOptions{Transport: &http.Client{Transport: transport}})
	if err != nil {
		return given, noCredentials(err, azureAdvice)
	}
	token, err := identity.GetToken(ctx, policy.TokenRequestOptions{Scopes: []string{azureScope}})
	if err != nil {
		return given, noCredentials(err, azureAdvice)
	}
	return AzureCredentials{AccessToken: token.Token}, nil
}
