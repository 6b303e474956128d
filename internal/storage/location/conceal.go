package location

import (
	"net/url"
	"regexp"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Concealer returns what takes a location's address out of a message that a tenant will read.
// A bucket's bare name stays, as it may be a common word.
func Concealer(spec v1alpha1.BackupStorageLocationSpec) func(string) string {
	forms := []string{`\b[a-z0-9]+://[^\s"]*` + regexp.QuoteMeta(spec.ObjectStorage.Bucket) + `[^\s"]*`, `\b(?:dial|read|write) tcp \S+`}
	if endpoint, err := url.Parse(Endpoint(spec)); err == nil && endpoint.Host != "" {
		host := regexp.QuoteMeta(endpoint.Hostname())
		if forms = append(forms, `(?:\bhttps?://|\blookup )\S*`+host+`[^\s"]*`); strings.Contains(host, ".") {
			forms = append(forms, host+`(?::\d+)?`)
		}
	}
	address := regexp.MustCompile(strings.Join(forms, "|"))
	return func(message string) string { return address.ReplaceAllLiteralString(message, "(the store)") }
}
