package store

import (
	"cmp"
	"fmt"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"cofferdam.dev/cofferdam/internal/badinput"
)

const (
	schemeS3    = "s3"
	schemeGCS   = "gs"
	schemeAzure = "azblob"

	sseS3  = "AES256"
	sseKMS = "aws:kms"

	locationForms = "use a directory, s3://BUCKET/PREFIX, gs://BUCKET/PREFIX or azblob://CONTAINER/PREFIX"
)

var (
	optionsOf = map[string][]string{
		schemeS3:    {"endpoint", "profile", "region", "addressing", "sse", "kms-key-id", asOfOption},
		schemeGCS:   {"endpoint"},
		schemeAzure: {"account", "endpoint", "authority"},
	}
	// choicesOf has the values of the options that take one of a few.
	choicesOf = map[string][]string{"addressing": {PathStyle, VirtualHosts}, "sse": {sseS3, sseKMS, sseKMS + ":dsse"}}

	kmsKeyID     = regexp.MustCompile(`^[\w.:/-]+$`)
	bucketName   = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{1,221}$`)
	optionValue  = regexp.MustCompile(`^[\w.@+-]+$`)
	mistypedURL  = regexp.MustCompile(`^(?i:s3|gs|gcs|azblob|azure|https?):`)
	schemeAndURL = regexp.MustCompile(`^([A-Za-z][A-Za-z0-9+.-]*)://(.*)$`)
)

// Location says where a store is. It cannot hold a secret. The zero value is no location.
type Location struct {
	dir string

	scheme, bucket, prefix             string
	endpoint, region, profile, account string
	addressing, sse, kmsKeyID          string
	authority, asOf                    string
}

// ParseLocation reads a directory's path or a bucket's URL. Its errors never repeat
// the parts of a URL in which a secret might have been put.
func ParseLocation(text string) (Location, error) {
	text = strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
	switch parts := schemeAndURL.FindStringSubmatch(text); {
	case text == "":
		return Location{}, badinput.Errorf("the repository's location is empty: %s", locationForms)
	case strings.ContainsFunc(text, unicode.IsControl):
		return Location{}, badinput.Errorf("the repository's location holds a control character")
	case parts == nil && mistypedURL.MatchString(text):
		return Location{}, badinput.Errorf("the repository's location lacks \"//\" after its scheme: %s", locationForms)
	case parts == nil:
		return parseDirectory(text)
	case strings.EqualFold(parts[1], "file"):
		if !strings.HasPrefix(parts[2], "/") {
			return Location{}, badinput.Errorf("a file URL needs an absolute path, as in file:///var/backups")
		}
		if filepath.VolumeName(parts[2][1:]) != "" { // as in file:///C:/backups, on Windows
			return parseDirectory(parts[2][1:])
		}
		return parseDirectory(parts[2])
	default:
		return parseBucket(strings.ToLower(parts[1]), parts[2])
	}
}

func parseDirectory(path string) (Location, error) {
	// A shell leaves the tilde of --repo=~/x alone.
	if path == "~" || strings.HasPrefix(filepath.ToSlash(path), "~/") {
		home, err := os.UserHomeDir()
		if err != nil {
			return Location{}, badinput.Errorf("expand %q: %w", path, err)
		}
		path = home + path[1:]
	}
	dir, err := filepath.Abs(path)
	return Location{dir: dir}, badinput.Mark(err)
}

func parseBucket(scheme, rest string) (Location, error) {
	if optionsOf[scheme] == nil {
		return Location{}, badinput.Errorf("unknown kind of repository %q: %s", scheme+"://", locationForms)
	}
	rest, query, _ := strings.Cut(rest, "?")
	bucket, prefix, _ := strings.Cut(rest, "/")
	if strings.ContainsAny(bucket, ":@") {
		return Location{}, badinput.Errorf("a %s:// URL starts with the bucket's name: give the server as ?endpoint=URL, and credentials in the environment", scheme)
	}
	if !bucketName.MatchString(bucket) {
		return Location{}, badinput.Errorf("%q is not a bucket's name: %s", bucket, locationForms)
	}
	prefix, err := parsePrefix(prefix)
	if err != nil {
		return Location{}, err
	}
	return Location{scheme: scheme, bucket: bucket, prefix: prefix}.withOptions(query)
}

func parsePrefix(escaped string) (string, error) {
	if strings.ContainsAny(escaped, "&#") {
		return "", badinput.Errorf("the repository's prefix holds \"&\" or \"#\": options start with \"?\"")
	}
	text, err := url.PathUnescape(escaped)
	if err != nil {
		return "", badinput.Errorf("the repository's prefix: %w", err)
	}
	var prefix strings.Builder
	for part := range strings.SplitSeq(text, "/") {
		if part == "." || part == ".." || strings.ContainsFunc(part, unicode.IsControl) {
			return "", badinput.Errorf("the repository's prefix cannot hold %q", part)
		}
		if part != "" {
			prefix.WriteString(part + "/")
		}
	}
	return prefix.String(), nil
}

func (l *Location) options() map[string]*string {
	return map[string]*string{
		"endpoint": &l.endpoint, "region": &l.region, "profile": &l.profile, "account": &l.account, "authority": &l.authority,
		"addressing": &l.addressing, "sse": &l.sse, "kms-key-id": &l.kmsKeyID, asOfOption: &l.asOf,
	}
}

func (l Location) withOptions(query string) (Location, error) {
	values, err := url.ParseQuery(query)
	if err != nil {
		return Location{}, badinput.Errorf("the repository's options must be KEY=VALUE, joined by \"&\"")
	}
	for _, written := range slices.Sorted(maps.Keys(values)) {
		key, value := strings.ToLower(strings.TrimSpace(written)), strings.TrimSpace(values.Get(written))
		if !slices.Contains(optionsOf[l.scheme], key) {
			return Location{}, badinput.Errorf("unknown option %q in the repository's URL: %s:// takes %s", written, l.scheme, strings.Join(optionsOf[l.scheme], ", "))
		}
		field := l.options()[key]
		if len(values[written]) > 1 || *field != "" {
			return Location{}, badinput.Errorf("option %q is given twice in the repository's URL", key)
		}
		switch {
		case key == "endpoint":
			l, err = l.WithEndpoint(value)
		case key == asOfOption:
			l.asOf, err = parseAsOf(value)
		case key == "authority":
			l.authority, err = parseAuthority(value)
		case choicesOf[key] != nil:
			*field, err = parseChoice(key, value)
		case optionValue.MatchString(value), key == "kms-key-id" && kmsKeyID.MatchString(value):
			*field = value
		default:
			err = badinput.Errorf("option %q in the repository's URL has an empty or invalid value", key)
		}
		if err != nil {
			return Location{}, err
		}
	}
	if l.sse == sseS3 && l.kmsKeyID != "" {
		return Location{}, badinput.Errorf("a KMS key needs the server-side encryption %s, not %s", sseKMS, sseS3)
	}
	return l, nil
}

func parseChoice(key, value string) (string, error) {
	for _, choice := range choicesOf[key] {
		if strings.EqualFold(choice, value) {
			return choice, nil
		}
	}
	return "", badinput.Errorf("option %q in the repository's URL takes %s", key, strings.Join(choicesOf[key], " or "))
}

// WithEndpoint returns the same store as reached at another address.
func (l Location) WithEndpoint(endpoint string) (Location, error) {
	if l.scheme == "" {
		return Location{}, badinput.Errorf("a directory repository has no endpoint")
	}
	u, err := url.Parse(strings.TrimSpace(endpoint))
	if err != nil || (u.Scheme != "http" && u.Scheme != "https") || u.Hostname() == "" {
		return Location{}, badinput.Errorf("an endpoint must be a URL that starts with https:// or http://")
	}
	if u.User != nil || u.RawQuery != "" || u.Fragment != "" {
		return Location{}, badinput.Errorf("an endpoint cannot hold credentials or options: join options with \"&\", and give credentials in the environment")
	}
	if u.Path = strings.TrimRight(u.Path, "/"); l.scheme == schemeS3 && u.Path != "" {
		return Location{}, badinput.Errorf("an S3 endpoint has no path: the bucket and prefix go after s3://")
	}
	l.endpoint = u.String()
	return l, nil
}

// IsZero reports whether l is no location.
func (l Location) IsZero() bool { return l == Location{} }

// IsDirectory reports whether the store is a directory, which pods cannot reach.
func (l Location) IsDirectory() bool { return l.dir != "" }

// IsS3 reports whether the store speaks S3.
func (l Location) IsS3() bool { return l.scheme == schemeS3 }

// Endpoint returns the server's URL, or "" for the provider's own.
func (l Location) Endpoint() string { return l.endpoint }

// Place is where the store keeps the repository, without the options, which differ between its clients.
func (l Location) Place() string {
	if resolved, err := filepath.EvalSymlinks(l.dir); l.IsDirectory() && err == nil {
		return resolved
	}
	return Location{dir: l.dir, scheme: l.scheme, bucket: l.bucket, prefix: l.prefix}.String()
}

// Server tells apart the stores that may each have a bucket of one name. It is empty for a directory.
func (l Location) Server() string {
	endpoint := l.endpoint
	if l.IsS3() {
		endpoint = cmp.Or(endpoint, os.Getenv("AWS_ENDPOINT_URL_S3"), os.Getenv("AWS_ENDPOINT_URL"))
	}
	return strings.TrimSpace(l.account + " " + strings.ToLower(strings.TrimRight(endpoint, "/")))
}

// String returns a form that ParseLocation reads back.
func (l Location) String() string {
	if l.scheme == "" {
		if strings.TrimSpace(l.dir) != l.dir {
			return l.dir + string(filepath.Separator) // Read again, it would lose the space, and be another directory.
		}
		return l.dir
	}
	path := (&url.URL{Path: strings.TrimSuffix("/"+l.prefix, "/")}).EscapedPath()
	text := fmt.Sprintf("%s://%s%s", l.scheme, l.bucket, strings.ReplaceAll(path, "&", "%26"))
	readable, separator := strings.NewReplacer("%3A", ":", "%2F", "/"), "?"
	for _, key := range optionsOf[l.scheme] {
		if value := *l.options()[key]; value != "" {
			text += separator + key + "=" + readable.Replace(url.QueryEscape(value))
			separator = "&"
		}
	}
	return text
}

// MarshalText implements encoding.TextMarshaler.
func (l Location) MarshalText() ([]byte, error) { return []byte(l.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (l *Location) UnmarshalText(text []byte) (err error) {
	if *l = (Location{}); len(text) > 0 {
		*l, err = ParseLocation(string(text))
	}
	return err
}
