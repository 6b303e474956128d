package mover

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/netip"
	"net/url"
	"path"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/resource"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/csisnapshot"
	"cofferdam.dev/cofferdam/internal/data/podlabel"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Defaults for settings that are left empty.
const (
	DefaultNamespace    = "cofferdam"
	DefaultKubeletDir   = "/var/lib/kubelet"
	DefaultPerNode      = 4
	DefaultStartTimeout = 10 * time.Minute
)

// ServiceAccount lets movers sign in to the store by themselves, if Cofferdam's namespace has it.
const ServiceAccount = "cofferdam-mover"

// Annotations of ServiceAccount. Each is a JSON object of what the pods that use it must carry.
const (
	PodLabelsAnnotation      = v1alpha1.Group + "/pod-labels"
	PodAnnotationsAnnotation = v1alpha1.Group + "/pod-annotations"
)

// The bounds of one run, across all nodes. MaxHolders also bounds the movers whose node is not known yet.
const (
	MaxMovers  = 64
	MaxHolders = 16
)

const (
	// The least that a repository accepts.
	smallestCache  = 1 << 20
	smallestBudget = 16 << 20

	requestTimeout = 30 * time.Second
	removalTimeout = 90 * time.Second
)

// Config is what a Runner needs.
type Config struct {
	REST *rest.Config
	// Namespace is Cofferdam's own.
	Namespace string
	Image     string
	// PodEndpoint is the store's address as pods reach it, where that differs.
	PodEndpoint string
	// KubeletDir is the kubelet's root directory on every node.
	KubeletDir string
	Repo       *repository.Repository
	DataPath   v1alpha1.DataPath
	Run        repository.Run
	Progress   progress.Reporter
	Log        *slog.Logger
	// Workloads, if set, offers labels to the run's pods.
	Workloads func() podlabel.Workloads
	// LeaseOnly is for a run that moves no data, and only has to show that it is alive. It needs
	// neither Image nor Repo.
	LeaseOnly bool
	// Guest leaves what other runs have left to others, so that the run's log does not speak of them.
	Guest bool
}

func (c Config) withDefaults() Config {
	c.Namespace = cmp.Or(c.Namespace, DefaultNamespace)
	c.KubeletDir = cmp.Or(c.KubeletDir, DefaultKubeletDir)
	c.Image = strings.TrimSpace(c.Image)
	mover, cache := &c.DataPath.Mover, &c.DataPath.Cache
	mover.PerNode = cmp.Or(mover.PerNode, DefaultPerNode)
	mover.StartTimeout.Duration = cmp.Or(mover.StartTimeout.Duration, DefaultStartTimeout)
	if cache.NodeLimit.Sign() > 0 && cache.Bytes() > cache.NodeLimit.Value() {
		cache.Limit = new(cache.NodeLimit)
	}
	if c.Progress == nil {
		c.Progress = progress.Discard{}
	}
	if c.Log == nil {
		c.Log = slog.New(slog.DiscardHandler)
	}
	return c
}

// Validate returns a usage error for settings that cannot work. It does no I/O.
func (c Config) Validate() error {
	c = c.withDefaults()
	mover := c.DataPath.Mover
	switch {
	case c.Image == "" && !c.LeaseOnly:
		return badinput.Errorf("volume data is moved by pods, which need an image: set %s or COFFERDAM_IMAGE (`cofferdam image` makes one)", option.Image)
	case len(validation.IsDNS1123Label(c.Namespace)) > 0:
		return badinput.Errorf("%q cannot be the name of a namespace", c.Namespace)
	case !path.IsAbs(c.KubeletDir):
		return badinput.Errorf("the kubelet's directory must be an absolute path, not %q", c.KubeletDir)
	case mover.PerNode < 0:
		return badinput.Errorf("the number of movers for each node cannot be %d", mover.PerNode)
	case mover.StartTimeout.Duration < 0:
		return badinput.Errorf("the movers' start timeout cannot be %s", mover.StartTimeout.Duration)
	case c.DataPath.ItemOperationTimeout != nil && c.DataPath.ItemOperationTimeout.Duration < 0:
		return badinput.Errorf("the item operation timeout cannot be %s", c.DataPath.ItemOperationTimeout.Duration)
	}
	if err := CheckLabels(mover.Labels); err != nil {
		return err
	}
	if err := repository.ValidateDataPath(c.DataPath.Cache, c.DataPath.Transfer); err != nil {
		return err
	}
	for name, request := range mover.Resources.Requests {
		if limit, ok := mover.Resources.Limits[name]; ok && request.Cmp(limit) > 0 {
			return badinput.Errorf("the movers' %s request, %s, is above their limit, %s", name, &request, &limit)
		}
	}
	if c.Repo == nil || c.LeaseOnly {
		return nil
	}
	location := c.Repo.Config().Location
	_, err := c.locationForPods(location, location)
	return err
}

// locationForPods translates a repository's location, or the resolved form of it.
func (c Config) locationForPods(given, resolved repository.Location) (repository.Location, error) {
	if c.appliesPodEndpoint(given) {
		return resolved.WithEndpoint(c.PodEndpoint)
	}
	return resolved, CheckEndpoint(resolved.Endpoint())
}

// appliesPodEndpoint reports whether PodEndpoint is meant for a store. Of two, it is for Repo's.
func (c Config) appliesPodEndpoint(location repository.Location) bool {
	main := c.Repo.Config().Location
	return c.PodEndpoint != "" && !location.IsDirectory() && (main.IsDirectory() || main.Endpoint() == location.Endpoint())
}

func isLoopback(endpoint string) bool {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return false
	}
	host := strings.TrimSuffix(strings.ToLower(parsed.Hostname()), ".")
	if address, err := netip.ParseAddr(host); err == nil {
		return address.Unmap().IsLoopback() || address.IsUnspecified()
	}
	return host == "localhost" || strings.HasSuffix(host, ".localhost")
}

// repositoryForPods returns a repository's settings, with credentials, for a mover.
func (c Config) repositoryForPods(ctx context.Context, repo *repository.Repository) (repository.Config, error) {
	config, err := repo.Config().ForPods(ctx)
	if err != nil {
		return config, fmt.Errorf("find credentials for the movers: %w", err)
	}
	if config.Location, err = c.locationForPods(repo.Config().Location, config.Location); err != nil {
		return config, err
	}
	config.Transfer, config.CacheDir = c.DataPath.Transfer, ""
	// The kubelet evicts a pod whose volume outgrows its limit, and counts whole blocks and
	// directories where the cache counts bytes.
	limit := c.DataPath.Cache.Bytes()
	limit = max(limit-limit/10, min(limit, smallestCache))
	config.Cache = v1alpha1.Cache{Limit: resource.NewQuantity(limit, resource.BinarySI), MaxAge: c.DataPath.Cache.MaxAge}
	if memory := c.DataPath.Mover.Resources.Limits.Memory().Value(); memory > 0 && config.Transfer.MemoryBudget.IsZero() {
		budget := min(max(memory/4, smallestBudget), repository.DefaultMemoryBudget)
		config.Transfer.MemoryBudget = *resource.NewQuantity(budget, resource.BinarySI)
	}
	return config, config.Validate()
}

// CheckLabels returns a usage error for labels that no pod could have.
func CheckLabels(labels map[string]string) error {
	if faults := metavalidation.ValidateLabels(labels, field.NewPath(option.MoverLabels.String())); len(faults) > 0 {
		return badinput.Mark(faults[0])
	}
	return nil
}

func (c Config) fitter(client kubernetes.Interface) *podlabel.Fitter {
	return &podlabel.Fitter{Client: client, Given: c.DataPath.Mover.Labels, Workloads: c.Workloads}
}

// CopyTimeout is how long a driver may take to fill a claim from a snapshot, while it says that it is at work.
func CopyTimeout(path v1alpha1.DataPath) time.Duration {
	if given := path.ItemOperationTimeout; given != nil && given.Duration > 0 {
		return given.Duration
	}
	return csisnapshot.DefaultReadyTimeout
}
