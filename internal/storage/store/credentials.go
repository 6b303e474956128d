package store

import (
	"fmt"
	"os"
	"strings"
)

// Credentials give access to a bucket. Where they are zero, each provider's usual environment and files are used.
type Credentials struct {
	S3    S3Credentials    `json:"s3,omitzero"`
	GCS   GCSCredentials   `json:"gcs,omitzero"`
	Azure AzureCredentials `json:"azure,omitzero"`
}

// String keeps credentials out of logs.
func (Credentials) String() string { return "(hidden)" }

// S3Credentials are an access key.
type S3Credentials struct {
	AccessKeyID     string `json:"accessKeyID,omitempty"`
	SecretAccessKey string `json:"secretAccessKey,omitempty"`
	SessionToken    string `json:"sessionToken,omitempty"`
}

// GCSCredentials are the text of a credentials file, or an OAuth access token.
type GCSCredentials struct {
	JSON        string `json:"json,omitempty"`
	AccessToken string `json:"accessToken,omitempty"`
}

// AzureCredentials are an account key, a SAS token, a service principal or an OAuth access token.
type AzureCredentials struct {
	AccountKey   string `json:"accountKey,omitempty"`
	SASToken     string `json:"sasToken,omitempty"`
	TenantID     string `json:"tenantID,omitempty"`
	ClientID     string `json:"clientID,omitempty"`
	ClientSecret string `json:"clientSecret,omitempty"`
	AccessToken  string `json:"accessToken,omitempty"`
	// CloudName and AuthorityHost are what a credentials file says of a sovereign cloud. Opening moves them to the Location.
	CloudName     string `json:"-"`
	AuthorityHost string `json:"-"`
}

// getenv returns the first of the variables that is set, without the newline that a Secret or a file often adds.
func getenv(names ...string) string {
	for _, name := range names {
		if value := strings.TrimSpace(os.Getenv(name)); value != "" {
			return value
		}
	}
	return ""
}

// noCredentials keeps the first line of an SDK's account of all that it tried.
func noCredentials(cause error, advice string) error {
	reason, _, _ := strings.Cut(cause.Error(), "\n")
	return fmt.Errorf("%w: no usable credentials: %s (%s)", ErrRefused, advice, reason)
}
