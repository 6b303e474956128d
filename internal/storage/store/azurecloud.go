package store

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// azureCloud is Azure's public cloud or a sovereign one. Each has its own sign-in service and its own domain for storage.
type azureCloud struct {
	// names are the values of AZURE_CLOUD_NAME, in lower case.
	names             []string
	authority, domain string
}

var azureClouds = []azureCloud{
	{[]string{"azurepubliccloud", "azurecloud"}, cloud.AzurePublic.ActiveDirectoryAuthorityHost, "core.windows.net"},
	{[]string{"azurechinacloud"}, cloud.AzureChina.ActiveDirectoryAuthorityHost, "core.chinacloudapi.cn"},
	{[]string{"azureusgovernmentcloud", "azureusgovernment"}, cloud.AzureGovernment.ActiveDirectoryAuthorityHost, "core.usgovcloudapi.net"},
}

func findAzureCloud(matches func(azureCloud) bool) (azureCloud, bool) {
	at := slices.IndexFunc(azureClouds, matches)
	return azureClouds[max(at, 0)], at >= 0
}

func (c azureCloud) signsInAt(authority string) bool { return c.authority == authority+"/" }

// withAzureCloud fills in the authority, if one is named, and returns the domain of storage accounts.
func (l Location) withAzureCloud(given AzureCredentials) (_ Location, domain string, err error) {
	if authority := cmp.Or(given.AuthorityHost, getenv("AZURE_AUTHORITY_HOST")); l.authority == "" && authority != "" {
		if l.authority, err = parseAuthority(authority); err != nil {
			return l, "", err
		}
	}
	name := cmp.Or(given.CloudName, getenv("AZURE_CLOUD_NAME"))
	found, known := findAzureCloud(func(c azureCloud) bool {
		return slices.Contains(c.names, strings.ToLower(name)) || name == "" && c.signsInAt(l.authority)
	})
	if !known && name != "" && l.endpoint == "" {
		return l, "", badinput.Errorf("AZURE_CLOUD_NAME is %q: use AzurePublicCloud, AzureChinaCloud or AzureUSGovernmentCloud, or give the endpoint and the authority", name)
	}
	return l, found.domain, nil
}

func parseAuthority(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return "", badinput.Errorf("an Azure authority must be an https:// URL, such as https://login.microsoftonline.us")
	}
	return strings.TrimRight(u.String(), "/"), nil
}

// azureAuthority returns where to sign in: as the location says, else in the cloud that its endpoint is in.
// A private authority is one that the public cloud cannot vouch for, as that of Azure Stack.
func (l Location) azureAuthority() (authority string, private bool) {
	if l.authority != "" {
		_, known := findAzureCloud(func(c azureCloud) bool { return c.signsInAt(l.authority) })
		return l.authority + "/", !known
	}
	found, _ := findAzureCloud(func(c azureCloud) bool { return strings.Contains(l.endpoint, "."+c.domain) })
	return found.authority, false
}
