package store

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"
	"github.com/minio/minio-go/v7/pkg/signer"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// amazonGlobalHost stands for the host of whichever region a bucket is in.
const amazonGlobalHost = "s3.amazonaws.com"

// amazonDomains has AWS's partitions by how their regions' names start. All other regions are under amazonaws.com.
var amazonDomains = map[string]string{
	"cn-": "amazonaws.com.cn", "eusc-": "amazonaws.eu", "eu-isoe-": "cloud.adc-e.uk",
	"us-iso-": "c2s.ic.gov", "us-isob-": "sc2s.sgov.gov", "us-isof-": "csp.hci.ic.gov",
}

func amazonHost(service, region string) string {
	for start, domain := range amazonDomains {
		if strings.HasPrefix(region, start) {
			return service + "." + region + "." + domain
		}
	}
	return service + "." + region + ".amazonaws.com"
}

func isAmazon(endpoint string) bool {
	for _, domain := range amazonDomains {
		if strings.Contains(endpoint, "."+domain) {
			return true
		}
	}
	return strings.Contains(endpoint, ".amazonaws.com")
}

// withAmazonVariant gives a location that has no endpoint that of FIPS or dual-stack, if AWS's settings ask for it.
func (l Location) withAmazonVariant(fips, dualStack bool) (Location, error) {
	if l.endpoint != "" || !fips && !dualStack {
		return l, nil
	}
	if l.region == "" {
		return l, badinput.Errorf("a FIPS or dual-stack endpoint needs a region: add ?region=NAME to the repository's URL, or set AWS_REGION")
	}
	service := "s3"
	if fips {
		service += "-fips"
	}
	if dualStack {
		service += ".dualstack"
	}
	return l.WithEndpoint("https://" + amazonHost(service, l.region))
}

// amazonTransport undoes minio-go's choice of host, which cannot be turned off. That replaces most of AWS's endpoints
// by a dual-stack one from a table, and sends requests for a region that the table lacks to us-east-1.
type amazonTransport struct {
	next        http.RoundTripper
	credentials *credentials.Credentials
	endpoint    *url.URL
	bucket      string
}

func (t amazonTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	// The header has "Credential=KEY/DATE/REGION/s3/aws4_request".
	scope, _, signed := strings.Cut(r.Header.Get("Authorization"), "/s3/aws4_request")
	if !signed || r.URL.Query().Has("location") { // The question for a bucket's region is sent as it should be.
		return t.next.RoundTrip(r)
	}
	region, host := scope[strings.LastIndex(scope, "/")+1:], strings.TrimSuffix(t.endpoint.Host, ":443")
	if host == amazonGlobalHost {
		host = amazonHost("s3", region)
	}
	// Each host in the table starts with "s3.".
	if rest, virtual := strings.CutPrefix(r.URL.Host, t.bucket+"."); virtual && (rest == host || strings.HasPrefix(rest, "s3.")) {
		host = t.bucket + "." + host
	}
	if host == r.URL.Host {
		return t.next.RoundTrip(r)
	}
	key, err := t.credentials.GetWithContext(nil)
	if err != nil {
		return nil, err
	}
	r = r.Clone(r.Context())
	r.URL.Host, r.Host = host, host
	return t.next.RoundTrip(signer.SignV4(*r, key.AccessKeyID, key.SecretAccessKey, key.SessionToken, region))
}
