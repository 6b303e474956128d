package install

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/localvolume"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/proxy"
)

// OperatorOptions say how to install the operator. What they leave empty keeps its installed value.
type OperatorOptions struct {
	Namespace string
	// AdoptNamespace takes an unused namespace that Cofferdam did not make.
	AdoptNamespace bool
	// ResetSettings starts from the defaults, but for the image, the cluster's name and the way into the repository.
	ResetSettings bool
	// ChangeSettings and ChangeLocation are given what is installed. Neither may be nil.
	ChangeSettings func(*Settings)
	ChangeLocation func(*v1alpha1.BackupStorageLocationSpec)

	Store       Store
	Key         Key
	Credentials Credentials
	// Proxy is what pods get of this machine's.
	Proxy proxy.Settings
	// RemoveProxy takes an installed one away.
	RemoveProxy bool
	// LocalStorage adds the driver. Its kubelet directory and pull secrets are the operator's.
	LocalStorage *LocalStorage
	// Recovered, if set, is the installation to bring back.
	Recovered *Recovered
}

// OperatorPlan is an installation of the operator, resolved against a cluster.
type OperatorPlan struct {
	// Storage has a plan for each driver of local storage.
	Storage []*Plan
	// Notices are for the user.
	Notices []string

	options OperatorOptions
	// cluster is nil in a preview.
	cluster *kube.Cluster
	dynamic dynamic.Interface

	installed *Installation
	// locationName is that of the location which install looks after.
	locationName      string
	installedLocation *v1alpha1.BackupStorageLocation
	otherLocations    []v1alpha1.BackupStorageLocation

	values    chartValues
	manifests []manifest
	// recovered are made before the operator starts.
	recovered []manifest
	// key and credentials are the location's, whether or not they are to be written.
	key, credentials string
	// displacedKey is about to be overwritten.
	displacedKey string
	// refusedSince is when Wait first saw the upgraded location unavailable.
	refusedSince time.Time
}

// PreviewOperator returns what a first installation would send. It needs no cluster. Without
// secrets it needs no key or credentials either, and leaves their Secrets out.
func PreviewOperator(ctx context.Context, options OperatorOptions, secrets bool) (*OperatorPlan, error) {
	p := &OperatorPlan{options: options, locationName: options.locationName(nil)}
	return p, p.resolve(ctx, secrets)
}

// Objects returns all that a preview would send.
func (p *OperatorPlan) Objects() (Objects, error) {
	crds, err := crdManifests()
	if err != nil {
		return Objects{}, err
	}
	var storage []manifest
	for _, driver := range p.Storage {
		storage = append(storage, driver.manifests...)
	}
	return objectsOf(crds, namespaceManifest(operatorNamespace(p.options.Namespace)), p.recovered, p.manifests, storage), nil
}

// PlanOperator works out what to install or upgrade. It only reads.
func PlanOperator(ctx context.Context, cluster *kube.Cluster, options OperatorOptions) (p *OperatorPlan, err error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	p = &OperatorPlan{options: options, cluster: cluster}
	if p.dynamic, err = dynamic.NewForConfig(cluster.REST); err != nil {
		return nil, err
	}
	if p.installed, err = Find(ctx, cluster, options.Namespace); err != nil {
		return nil, err
	}
	if p.isHelms() {
		return p, p.resolveBesideHelm(ctx)
	}
	if err := p.checkNamespace(ctx); err != nil {
		return nil, err
	}
	if err := p.findLocations(ctx); err != nil {
		return nil, err
	}
	if err := p.resolve(ctx, true); err != nil {
		return nil, err
	}
	return p, p.tryRepository(ctx)
}

// Validate checks what can be checked without a cluster.
func (o OperatorOptions) Validate() error {
	return cmp.Or(checkNamespaceName(o.Namespace), o.Store.validate(), o.Credentials.validate())
}

func (p *OperatorPlan) checkNamespace(ctx context.Context) error {
	name := p.options.Namespace
	if err := mover.CheckNamespace(ctx, p.cluster.Typed, name); !badinput.Is(err) {
		return err
	}
	if err := checkUnused(ctx, p.cluster.Typed, name); err != nil || p.options.AdoptNamespace {
		return err
	}
	return badinput.Errorf("namespace %s was not made by Cofferdam: if it is meant for Cofferdam alone, add %s", name, option.AdoptNamespace)
}

func (p *OperatorPlan) resolve(ctx context.Context, secrets bool) (err error) {
	if err := p.options.Validate(); err != nil {
		return err
	}
	if err := p.resolveSettings(ctx); err != nil {
		return err
	}
	if err := cmp.Or(p.values.validate(), p.checkOnlySelfService(ctx)); err != nil {
		return err
	}
	if err := p.resolveStorage(ctx); err != nil {
		return err
	}
	if err := p.resolveLocation(ctx, secrets); err != nil {
		return err
	}
	if p.manifests, err = render(operatorTemplates, p.options.Namespace, p.values, localvolume.SnapshotAPI{}); err != nil {
		return err
	}
	if err := p.resolveRecovered(); err != nil {
		return err
	}
	if !secrets {
		p.manifests = slices.DeleteFunc(p.manifests, manifest.isProxySecret)
	}
	var deployment appsv1.Deployment
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(p.manifests[len(p.manifests)-1].Object, &deployment); err != nil {
		return err
	}
	return checkResources("operator", deployment.Spec.Template.Spec.Containers[0].Resources)
}

func (p *OperatorPlan) resolveSettings(ctx context.Context) error {
	switch {
	case p.options.Recovered != nil:
		if p.values.Settings = p.options.Recovered.Settings; p.installed != nil {
			p.values.Image = cmp.Or(p.installed.Image, p.values.Image) // The stored one may be older, or in a registry that was lost.
		}
	case p.installed == nil:
	case p.options.ResetSettings:
		p.values.Settings = Settings{Image: p.installed.Image, ClusterName: p.installed.ClusterName, SelfService: p.installed.SelfService}
	default:
		p.values.Settings = p.installed.Settings
	}
	p.values.Operator.Env = maps.Clone(p.values.Operator.Env)
	installedProxy := takeProxyVariables(p.values.Operator.Env)
	p.options.ChangeSettings(&p.values.Settings)
	return p.resolveProxy(ctx, installedProxy)
}

// resolveStorage also gives a new image to the drivers in the operator's namespace, however they came there.
func (p *OperatorPlan) resolveStorage(ctx context.Context) error {
	drivers, bundled, err := p.wantedDrivers(ctx)
	if err != nil {
		return err
	}
	for _, driver := range drivers {
		options := Options{Namespace: p.options.Namespace, Image: p.values.Image, LocalStorage: driver}
		if driver.driver() == bundled || p.values.PullSecrets != nil {
			options.LocalStorage.PullSecrets = p.values.PullSecrets
		}
		if driver.driver() == bundled {
			options.LocalStorage.KubeletDir = cmp.Or(p.values.KubeletDir, driver.KubeletDir)
		}
		var plan *Plan
		if p.cluster == nil {
			plan, err = previewLocalStorage(options)
		} else {
			plan, err = planLocalStorage(ctx, p.cluster, options)
		}
		if err != nil {
			return err
		}
		if p.Storage = append(p.Storage, plan); driver.driver() == bundled {
			settled := plan.LocalStorage
			p.values.KubeletDir, p.values.PullSecrets, p.values.LocalStorage = settled.KubeletDir, settled.PullSecrets, settled.values()
		}
	}
	return nil
}

// wantedDrivers returns those that are asked for, installed or recovered. bundled names the one that shares the operator's settings.
func (p *OperatorPlan) wantedDrivers(ctx context.Context) (wanted []LocalStorage, bundled string, err error) {
	var installed, recovered []Driver
	if p.cluster != nil {
		if installed, err = FindDrivers(ctx, p.cluster.Typed); err != nil {
			return nil, "", err
		}
	}
	if p.options.Recovered != nil {
		recovered = p.options.Recovered.Drivers
	}
	byName := map[string]LocalStorage{}
	for _, driver := range recovered {
		driver.DriverName, bundled = driver.Name, cmp.Or(bundled, driver.Name)
		byName[driver.Name] = driver.LocalStorage
	}
	if p.installed != nil {
		bundled = cmp.Or(p.installed.LocalStorageDriver, bundled)
	}
	var flags Settings
	p.options.ChangeSettings(&flags)
	for _, driver := range installed {
		switch delete(byName, driver.Name); {
		case flags.Image == "" && driver.Name != bundled: // It may have been upgraded ahead of the operator.
		case driver.Release != "" && driver.Namespace == p.options.Namespace:
			p.noticef("Local storage %s keeps its image, as it belongs to the Helm release %s: use helm upgrade.", driver.Name, driver.Release)
		case driver.Namespace == p.options.Namespace:
			byName[driver.Name] = LocalStorage{DriverName: driver.Name}
		case p.installed != nil && p.installed.Image != p.values.Image:
			p.noticef("Local storage %s keeps its image, as it is in namespace %s: upgrade it there.", driver.Name, driver.Namespace)
		}
	}
	if given := p.options.LocalStorage; given != nil {
		driver := *given
		if stored := byName[driver.driver()]; stored.Directory != "" {
			driver = driver.over(stored)
		}
		byName[driver.driver()], bundled = driver, driver.driver()
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		wanted = append(wanted, byName[name])
	}
	return wanted, bundled, nil
}

// previewLocalStorage takes a snapshotter image to mean that the cluster has the snapshot CRDs.
func previewLocalStorage(options Options) (p *Plan, err error) {
	if err := options.Validate(); err != nil {
		return nil, err
	}
	p = &Plan{Options: options}
	p.LocalStorage = p.LocalStorage.over(LocalStorage{})
	p.snapshots.Snapshots = p.LocalStorage.SnapshotterImage != ""
	p.manifests, err = p.localStorageManifests()
	return p, err
}

func (p *OperatorPlan) noticef(format string, args ...any) {
	p.Notices = append(p.Notices, fmt.Sprintf(format, args...))
}
