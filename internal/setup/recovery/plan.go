package recovery

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

// Request asks for an installation to be brought back.
type Request struct {
	// Install names the repository, and has what the user gave, which wins over what is stored.
	Install install.OperatorOptions
	// From is the ID of a stored version, or a cluster's name. ClusterName decides only between installations that From leaves.
	From, ClusterName string
	// ReadOnly makes every location so, as a rehearsal needs.
	ReadOnly bool
	// Preview plans a first installation, with no cluster. Its Secrets are left out, unless ShowSecrets is set.
	Preview, ShowSecrets bool
	Connect              func() (*kube.Cluster, error)
}

// Plan is a recovery, resolved against a repository and a cluster.
type Plan struct {
	*install.OperatorPlan

	Report Report

	request Request
	history history
	stored  Stored
	present present
	// locations are as they are to be made. own is the one of the repository that was given.
	locations []locationItem
	own       *locationItem
}

// NewPlan works out what to bring back. It changes nothing.
func NewPlan(ctx context.Context, request Request) (*Plan, error) {
	p := &Plan{request: request}
	config, err := request.repositoryConfig(ctx)
	if err != nil {
		return nil, err
	}
	if p.history, err = readHistory(ctx, config); err != nil {
		return nil, err
	}
	if err := p.choose(); err != nil {
		return nil, err
	}
	var cluster *kube.Cluster
	if !request.Preview {
		if cluster, err = request.Connect(); err != nil {
			return nil, err
		}
		if p.present, err = survey(ctx, cluster, request.Install.Namespace); err != nil {
			return nil, err
		}
	}
	if err := p.placeLocations(); err != nil {
		return nil, err
	}
	if request.Preview {
		p.OperatorPlan, err = install.PreviewOperator(ctx, p.installOptions(), request.ShowSecrets)
	} else {
		p.OperatorPlan, err = install.PlanOperator(ctx, cluster, p.installOptions())
	}
	if err != nil {
		return nil, err
	}
	p.describe()
	return p, nil
}

func (p *Plan) warnf(format string, args ...any) {
	p.Report.Warnings = append(p.Report.Warnings, fmt.Sprintf(format, args...))
}

func (p *Plan) choose() error {
	h := p.history
	if h.moved != nil {
		if !p.request.ReadOnly {
			return badinput.Errorf("%w\nIf that one is lost too, add %s ReadOnly to restore from what this one had before the move", h.moved, option.AccessMode)
		}
		p.warnf("This has only the backups from before a move: %v.", h.moved)
	}
	stored, others, err := h.choose(p.request.From, p.request.ClusterName)
	if len(h.unreadable) > 0 {
		damage := fmt.Errorf("%d of the stored configurations cannot be read: %w", len(h.unreadable), h.unreadable[0].Err)
		if p.warnf("This may not be the latest, as %v.", damage); err != nil {
			err = errors.Join(err, damage)
		}
	}
	if err != nil {
		return err
	}
	p.stored = stored
	for _, other := range others {
		p.warnf("The repository also has %s. %s takes that instead.", other, option.RecoverFrom)
	}
	if earlier, found := h.fuller(stored); found {
		p.warnf("An earlier version also had %s. To have that version, add %s %s.", badinput.Enumerate(stored.lacks(earlier)), option.RecoverFrom, earlier.ID())
	}
	return nil
}

func (p *Plan) installOptions() install.OperatorOptions {
	options := p.request.Install
	options.Recovered = &install.Recovered{Location: p.locationMeta(*p.own), Objects: p.objects}
	if p.present.release != "" {
		p.warnf("The operator, local storage and location %s stay as the Helm release %s has them. %s shows what the lost ones had.", p.own.Name, p.present.release, option.DryRun)
		options.ChangeLocation = func(spec *v1alpha1.BackupStorageLocationSpec) {
			spec.Maintenance = cmp.Or(spec.Maintenance, p.own.Spec.Maintenance) // A copy is mostly set up later, outside the release.
			p.request.Install.ChangeLocation(spec)
		}
		return options
	}
	settings := p.stored.Settings
	settings.Operator.PriorityClassName = p.usablePriorityClass(settings.Operator.PriorityClassName, "the operator")
	if name := settings.Operator.EnvSecret; name != "" && p.present.secrets[name] == nil {
		settings.Operator.EnvSecret = ""
		p.warnf("The operator took variables from Secret %s, and goes without them. To keep them, make that Secret and run this command again.", name)
	}
	if len(p.stored.SecretVariables) > 0 {
		p.warnf("The operator's %s held a password, and was not stored. If it needs that proxy, give it with %s.", badinput.Enumerate(p.stored.SecretVariables), option.OperatorEnv)
	}
	if p.own.Spec.Credential == nil && options.Credentials == (install.Credentials{}) {
		options.Credentials.OwnIdentity = true
		p.warnf("The pods had a workload identity, and so get no credentials. Let the cloud trust the new cluster, or give %s.", option.SecretFile)
	}
	options.ChangeLocation = func(spec *v1alpha1.BackupStorageLocationSpec) {
		p.amendOwn(spec)
		p.request.Install.ChangeLocation(spec)
	}
	options.Recovered.Settings, options.Recovered.Drivers = settings, p.stored.LocalStorage
	return options
}

// usablePriorityClass drops a class that the cluster lacks. It may come only with the restore, and no pod that names it starts.
func (p *Plan) usablePriorityClass(name, whose string) string {
	if name == "" || p.request.Preview || p.present.priorityClasses[name] {
		return name
	}
	p.warnf("The cluster has no PriorityClass %s, so %s goes without. Set it again once the class is back.", name, whose)
	return ""
}

// objects returns all that is to be made besides the installation itself, with what a Schedule needs before it.
func (p *Plan) objects(own v1alpha1.BackupStorageLocationSpec) (objects []runtime.Object) {
	typeMeta := func(kind string) metav1.TypeMeta { return metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: kind} }
	for _, m := range p.stored.ConfigMaps {
		objects = append(objects, &corev1.ConfigMap{
			TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"}, ObjectMeta: m.meta(), Data: m.Spec.Data, BinaryData: m.Spec.BinaryData,
		})
	}
	for _, t := range p.stored.Tenants {
		objects = append(objects, &v1alpha1.Tenant{TypeMeta: typeMeta(v1alpha1.TenantKind), ObjectMeta: t.meta(), Spec: t.Spec})
	}
	for _, s := range p.stored.Schedules {
		made := &v1alpha1.Schedule{TypeMeta: typeMeta(v1alpha1.ScheduleKind), ObjectMeta: s.meta(), Spec: s.Spec}
		was := catalog.WasActive
		if made.Spec.Paused = true; s.Spec.Paused {
			was = catalog.WasPaused
		}
		metav1.SetMetaDataAnnotation(&made.ObjectMeta, catalog.RecoveringAnnotation, was)
		objects = append(objects, made)
	}
	p.shareSecrets(own)
	for _, l := range p.locations {
		if l.Name != p.own.Name {
			objects = append(objects, &v1alpha1.BackupStorageLocation{TypeMeta: typeMeta(v1alpha1.BackupStorageLocationKind), ObjectMeta: p.locationMeta(l), Spec: l.Spec})
		}
	}
	return objects
}

// locationMeta holds back the adoption of the lost cluster's backups until the user lets the Schedules go.
func (p *Plan) locationMeta(l locationItem) metav1.ObjectMeta {
	meta := l.meta()
	lost, existing := p.stored.cluster().Word(), p.present.locations[l.Name]
	// A second run must not undo the end of the recovery, and the installation itself has nothing to recover.
	if existing != nil && (p.present.installation == p.stored.Installation || existing.Annotations[catalog.PredecessorAnnotation] == lost) {
		meta.Annotations = nil
		return meta
	}
	adopted := catalog.JoinWords(meta.Annotations[catalog.AdoptAnnotation], lost)
	delete(meta.Annotations, catalog.AdoptAnnotation)
	metav1.SetMetaDataAnnotation(&meta, catalog.PredecessorAnnotation, lost)
	metav1.SetMetaDataAnnotation(&meta, catalog.RecoveringAnnotation, adopted)
	return meta
}

// newestBackup returns the one that a Schedule's restore would take from this repository, or nil.
func (p *Plan) newestBackup(s scheduleItem) *v1alpha1.Backup {
	makers := catalog.JoinWords(p.own.Annotations[catalog.AdoptAnnotation], p.stored.cluster().Word())
	good := catalog.Candidates(catalog.BySchedule(p.history.backups)[catalog.Label(s.Name)], time.Now(), func(b *v1alpha1.Backup) bool {
		return catalog.IsGood(b) && catalog.Names(makers, b)
	})
	if len(good) == 0 {
		return nil
	}
	return good[0]
}

// defaultName returns the name of the location that takes the backups which name none.
func defaultName(items []locationItem) string {
	var all []v1alpha1.BackupStorageLocation
	for _, l := range items {
		all = append(all, v1alpha1.BackupStorageLocation{ObjectMeta: l.meta(), Spec: l.Spec})
	}
	if l, err := location.Choose(all, ""); err == nil {
		return l.Name
	}
	return ""
}
