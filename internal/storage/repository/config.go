package repository

import (
	"cmp"
	"context"
	"crypto/x509"
	"io"
	"runtime"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

type (
	// Location says where a repository is.
	Location = store.Location
	// Credentials give access to a bucket.
	Credentials = store.Credentials
	// S3Credentials are the part of Credentials for s3:// locations.
	S3Credentials = store.S3Credentials
	// GCSCredentials are the part of Credentials for gs:// locations.
	GCSCredentials = store.GCSCredentials
	// AzureCredentials are the part of Credentials for azblob:// locations.
	AzureCredentials = store.AzureCredentials
)

// ParseLocation reads a directory's path or a bucket's URL.
func ParseLocation(text string) (Location, error) { return store.ParseLocation(text) }

const (
	// DefaultMemoryBudget is used when Transfer.MemoryBudget is zero.
	DefaultMemoryBudget = 128 << 20

	minMemoryBudget = 16 << 20
	minCacheLimit   = 1 << 20
	minBandwidth    = 10 << 10
	maxParallelism  = 256
	maxQuantity     = 1 << 60
)

// Config is all that it takes to open a repository. Its JSON holds secrets.
type Config struct {
	Location Location `json:"location,omitzero"`
	// OtherEndpoints are further addresses of the same store, such as the one for pods.
	OtherEndpoints []string `json:"-"`
	Password       string   `json:"password"`
	// CABundle holds PEM certificates to trust besides the system's.
	CABundle []byte `json:"caBundle,omitempty"`
	// Credentials, where zero, come from each provider's usual environment and files.
	Credentials Credentials `json:"credentials,omitzero"`
	// Proxy, if zero, comes from the environment.
	Proxy proxy.Settings `json:"proxy,omitzero"`
	Cache v1alpha1.Cache `json:"cache,omitzero"`
	// CacheDir is where the cache makes its own directory. It defaults to the user's cache directory.
	CacheDir string `json:"cacheDir,omitempty"`
	// IndexDir takes the part of the index that is over a quarter of the memory budget. It defaults to the directory for temporary files.
	IndexDir string            `json:"indexDir,omitempty"`
	Transfer v1alpha1.Transfer `json:"transfer,omitzero"`
	ReadOnly bool              `json:"readOnly,omitempty"`
	// Leases lets a ReadOnly client write the leases that keep the backups which it reads from expiring.
	Leases bool `json:"-"`
	// Foreign is for a repository that another program writes with kopia. It implies ReadOnly.
	Foreign bool `json:"foreign,omitempty"`
	// KeptOpen is for a process that idles beside the repository for months. Opening takes longer, and holds less memory.
	KeptOpen bool `json:"-"`
	// Brief is for a process that does one thing and ends. It need not read again what it has just read.
	Brief bool `json:"-"`
	// Lock is for making a repository, by Init or CopyTo. One that exists knows its own.
	Lock ObjectLock `json:"-"`
	// Clock, if set, stands in for time.Now. The fault suite gives each client its own, against real servers, where synctest cannot.
	Clock func() time.Time `json:"-"`
	// Relay, if set, is used instead of Location. Its other end is given to ServeRelay.
	Relay io.ReadWriteCloser `json:"-"`
}

// String keeps the key and credentials out of logs.
func (c Config) String() string { return cmp.Or(c.Location.String(), "the relay") }

func (c Config) isReadOnly() bool { return c.ReadOnly || c.Foreign || !c.Location.AsOf().IsZero() }

// now has no monotonic reading, which would stand still while a machine sleeps.
func (c Config) now() time.Time {
	if c.Clock != nil {
		return c.Clock().Round(0)
	}
	return time.Now().Round(0)
}

// Validate checks what can be checked without reaching the store.
func (c Config) Validate() error {
	switch {
	case c.Location.IsZero() && c.Relay == nil:
		return badinput.Errorf("no repository given: use %s or COFFERDAM_REPO", option.Repo)
	case strings.TrimSpace(c.Password) == "":
		return badinput.Errorf("no key given, and there is no default: use %s or COFFERDAM_PASSWORD", option.PasswordFile)
	case len(c.CABundle) > 0 && !x509.NewCertPool().AppendCertsFromPEM(c.CABundle):
		return badinput.Errorf("the CA bundle holds no PEM certificate")
	}
	return ValidateDataPath(c.Cache, c.Transfer)
}

// ValidateDataPath checks the settings of the cache and of transfers.
func ValidateDataPath(cache v1alpha1.Cache, transfer v1alpha1.Transfer) error {
	if transfer.Parallelism < 0 || transfer.Parallelism > maxParallelism {
		return badinput.Errorf("parallelism is %d: use 1 to %d, or 0 for the default", transfer.Parallelism, maxParallelism)
	}
	if cache.MaxAge.Duration < 0 {
		return badinput.Errorf("the cache's maximum age is %s: it cannot be negative", cache.MaxAge.Duration)
	}
	_, err := parseCompression(transfer.Compression)
	return cmp.Or(err,
		checkSize("cache limit", cache.Limit, minCacheLimit),
		checkSize("node cache limit", &cache.NodeLimit, minCacheLimit),
		checkSize("memory budget", &transfer.MemoryBudget, minMemoryBudget),
		checkSize("bandwidth", transfer.Bandwidth, minBandwidth))
}

// checkSize catches, among others, "500m", which is half a byte.
func checkSize(what string, size *resource.Quantity, least int64) error {
	if size == nil {
		return nil
	}
	if size.CmpInt64(maxQuantity) > 0 {
		return badinput.Errorf("the %s of %s is too large", what, size)
	}
	if !size.IsZero() && size.CmpInt64(least) < 0 {
		return badinput.Errorf("the %s of %s is too small: use 0, or at least %s (sizes are in bytes, as in 512Mi or 2Gi)",
			what, size, resource.NewQuantity(least, resource.BinarySI))
	}
	return nil
}

// ForPods returns a Config that works without this machine's environment and files.
func (c Config) ForPods(ctx context.Context) (Config, error) {
	location, access, err := store.Portable(ctx, c.Location, c.access())
	if err != nil {
		return Config{}, err
	}
	c.Location, c.Credentials, c.CABundle, c.Proxy = location, access.Credentials, access.CABundle, access.Proxy
	c.CacheDir, c.IndexDir, c.Relay = "", "", nil
	return c, nil
}

func (c Config) access() store.Access {
	return store.Access{Credentials: c.Credentials, CABundle: c.CABundle, Bandwidth: c.Transfer.BytesPerSecond(), Proxy: c.Proxy}
}

// Workers is the number of goroutines that may compute at once.
func (c Config) Workers() int {
	return cmp.Or(c.Transfer.Parallelism, min(runtime.GOMAXPROCS(0), 16))
}

// Memory is the budget for buffers and plans, in bytes.
func (c Config) Memory() int64 {
	return cmp.Or(c.Transfer.MemoryBudget.Value(), DefaultMemoryBudget)
}

// requests is how many reads may be in flight. By default it is enough to hide a bucket's latency.
func (c Config) requests() int { return cmp.Or(c.Transfer.Parallelism, max(8, c.Workers())) }
