package doctor

import (
	"cmp"
	"context"
	"fmt"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/dynamic"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/location"
)

const reinstall = "Run `cofferdam install` or `helm upgrade` again."

// findOperator returns nil where commands would run in direct mode.
func (d *doctor) findOperator(ctx context.Context) *install.Installation {
	if !d.Repo.Location.IsZero() {
		return nil
	}
	operator, err := install.Find(ctx, d.cluster, d.Env.Namespace)
	if err != nil {
		d.of(Operator, "").unknown(err)
		return nil
	}
	return operator
}

func (d *doctor) checkOperator(ctx context.Context, operator *install.Installation) {
	if len(d.DirectFlags) > 0 {
		d.of(Operator, "settings").warn(fmt.Sprintf("Give %s too, to check them in direct mode. `cofferdam install` changes the operator's.", option.Repo),
			"these were not used, as the operator has its own: %s", badinput.Enumerate(d.DirectFlags))
	}
	d.checkCRDs(ctx)
	d.checkOperatorRights(ctx, operator)
	found := d.of(Operator, "")
	remedy := fmt.Sprintf("See `kubectl -n %s describe pods -l %s`. Correct the image or the settings with `cofferdam install` or `helm upgrade`.",
		d.Env.Namespace, install.OperatorSelector)
	switch err := operator.CheckReady(ctx, d.cluster.Typed); {
	case err == nil:
		found.ok("pod %s leads, with the image %s", operator.Leader.Name, operator.Image)
	case operator.Leader != nil:
		found.warn(remedy, "pod %s leads, but %v", operator.Leader.Name, err)
	default:
		found.fail(remedy, "no backup will run: %v", err)
	}
	d.checkLocations(ctx, operator)
	d.checkSchedules(ctx)
}

func (d *doctor) checkCRDs(ctx context.Context) {
	found := d.of(CRDs, "")
	switch missing, different, err := install.CompareCRDs(ctx, d.cluster); {
	case err != nil:
		found.unknown(err)
	case len(missing) > 0:
		found.fail(reinstall, "these are missing: %s", badinput.Enumerate(missing))
	case len(different) > 0:
		found.warn("Use one version for the operator and for this command; `cofferdam install` upgrades both the operator and the CRDs.",
			"these are of another version than this command: %s", badinput.Enumerate(different))
	default:
		found.ok("they are those of this version")
	}
}

func (d *doctor) checkOperatorRights(ctx context.Context, operator *install.Installation) {
	namespace, user := d.Env.Namespace, d.of(Rights, "user")
	switch allowed, err := kube.May(ctx, d.cluster.Typed, &authorizationv1.ResourceAttributes{Namespace: namespace, Verb: "create", Group: v1alpha1.Group, Resource: "backups"}); {
	case err != nil:
		user.unknown(err)
	case allowed:
		user.ok("this user may ask for backups")
	default:
		user.warn("Give this user a Role for backups."+v1alpha1.Group+" in namespace "+namespace+".", "this user may not ask for backups")
	}
	found := d.of(Rights, "operator")
	review, err := d.cluster.Typed.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{
		Spec: authorizationv1.SubjectAccessReviewSpec{
			ResourceAttributes: everything("*"),
			User:               fmt.Sprintf("system:serviceaccount:%s:%s", namespace, operator.Deployment.Spec.Template.Spec.ServiceAccountName),
			Groups:             []string{"system:authenticated", "system:serviceaccounts", "system:serviceaccounts:" + namespace},
		},
	}, metav1.CreateOptions{})
	switch {
	case err != nil:
		found.unknown(err)
	case review.Status.Allowed:
		found.ok("the operator may do everything")
	default:
		found.fail(reinstall, "the operator is not bound to the ClusterRole cluster-admin, which restores need")
	}
}

func (d *doctor) listLocations(ctx context.Context) ([]v1alpha1.BackupStorageLocation, error) {
	client, err := dynamic.NewForConfig(d.cluster.REST)
	if err != nil {
		return nil, err
	}
	return location.List(ctx, client, d.Env.Namespace)
}

func (d *doctor) checkLocations(ctx context.Context, operator *install.Installation) {
	all, err := d.listLocations(ctx)
	if err != nil {
		d.of(Location, "").unknown(err)
		return
	}
	if _, err := location.Choose(all, d.Location); err != nil {
		d.of(Location, d.Location).fail("See `cofferdam backup-location --help`.", "%v", err)
	}
	for i := range all {
		if l := &all[i]; l.Name == cmp.Or(d.Location, l.Name) {
			d.checkLocation(ctx, operator, l, location.OriginalOf(all, l))
			d.checkMaintenance(l)
			d.checkRecovery(l)
		}
	}
}

// checkMaintenance reports the maintenance failures in a location's status. A failed
// verification or drill is Failed rather than a Warning, since backups may not restore.
func (d *doctor) checkMaintenance(l *v1alpha1.BackupStorageLocation) {
	for _, task := range location.Tasks {
		failure := task.Failure(&l.Status)
		if failure == "" {
			continue
		}
		status := Warning
		if task == location.Verify || task == location.Drill {
			status = Failed
		}
		d.of(Maintenance, l.Name).is(status, "Mend the cause, with docs/reference/maintenance.md. The operator tries again within 6 hours.", "%s", failure)
	}
}

// checkLocation checks one location. If l is a copy of another location, original is that one's name.
func (d *doctor) checkLocation(ctx context.Context, operator *install.Installation, l *v1alpha1.BackupStorageLocation, original string) {
	const remedy = "Correct it or its Secrets, with `cofferdam install` or `cofferdam backup-location set`."
	found := d.of(Location, l.Name)
	config, err := location.Config(ctx, d.cluster.Typed, l)
	switch {
	case badinput.Is(err):
		found.fail(remedy, "%v", err)
		return
	case l.Status.Phase == "" || l.Status.ObservedGeneration < l.Generation || operator.Leader == nil:
		found.warn("Wait a moment, or mend the operator.", "no working operator has tried it yet")
	case l.Status.Phase == v1alpha1.LocationAvailable && l.Status.RepositoryID == "" && original != "":
		found.ok("%s", l.Status.Message)
	case l.Status.Phase == v1alpha1.LocationAvailable && l.Status.Message != "":
		found.warn(fmt.Sprintf("See the operator's log, and `cofferdam repo verify %s ", option.StorageLocation)+l.Name+"`.", "it is available, but %s", l.Status.Message)
	case l.Status.Phase == v1alpha1.LocationAvailable:
		found.ok("the operator's pod opened it; backups in it: %d", l.Status.Backups)
	default:
		found.fail(remedy, "the operator's pod cannot open it: %s", l.Status.Message)
	}
	t := target{location: l.Name, original: original, env: d.Env, dataPath: l.Spec.DataPath, unreachable: Warning}
	t.env.Image, t.env.KubeletDir, t.env.PodEndpoint = operator.Image, operator.KubeletDir, config.Location.Endpoint()
	if d.movers.location == "" || l.Spec.Default {
		d.movers = t
	}
	if err == nil {
		t.config, err = location.FromOutside(config, l.Spec)
	}
	switch {
	case err != nil:
		d.skipAll(l.Name, err.Error(), Bucket, Key, Mover)
	case l.Spec.Credential == nil:
		d.skipAll(l.Name, "the location uses the operator's own identity, which this machine lacks", Bucket, Key, Mover)
	default:
		d.checkRepository(ctx, t)
	}
}
