// Package doctor checks all that backups and restores depend on, and says how to mend each fault.
package doctor

import (
	"context"
	"fmt"
	"slices"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/setup/install"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Status is how a check came out.
type Status string

// Failed means that backups or restores will fail, and Warning that they will do less than they could.
const (
	OK      Status = "OK"
	Warning Status = "Warning"
	Failed  Status = "Failed"
	Skipped Status = "Skipped"
)

// Name says what was checked. Scripts depend on these.
type Name string

// The checks.
const (
	Cluster            Name = "cluster"
	Nodes              Name = "nodes"
	Namespace          Name = "namespace"
	Rights             Name = "rights"
	Clock              Name = "clock"
	CRDs               Name = "crds"
	Operator           Name = "operator"
	Version            Name = "version"
	Recovery           Name = "recovery"
	Location           Name = "location"
	Maintenance        Name = "maintenance"
	Schedule           Name = "schedule"
	Bucket             Name = "bucket"
	Key                Name = "key"
	Image              Name = "image"
	Mover              Name = "mover"
	Admission          Name = "admission"
	RoundTrip          Name = "round-trip"
	SnapshotCRDs       Name = "snapshot-crds"
	SnapshotController Name = "snapshot-controller"
	SnapshotClass      Name = "snapshot-class"
	Leftover           Name = "leftover"
)

// Check is one finding.
type Check struct {
	Name Name `json:"name"`
	// Subject tells apart the checks of one name: a location, a driver, a clock.
	Subject string `json:"subject,omitempty"`
	Status  Status `json:"status"`
	Message string `json:"message"`
	// Remedy is set for every Warning and every Failed.
	Remedy string `json:"remedy,omitempty"`
}

// Mode says what runs backups.
type Mode string

// The modes.
const (
	DirectMode   Mode = "direct"
	OperatorMode Mode = "operator"
)

// Report is every finding.
type Report struct {
	Mode   Mode    `json:"mode"`
	Checks []Check `json:"checks"`
	// Parts are those that are installed in Cofferdam's namespace.
	Parts []install.Part `json:"parts,omitempty"`
	// RoundTrips has one for each StorageClass, if they were asked for.
	RoundTrips []drill.Trip `json:"roundTrips,omitempty"`
}

// Count returns the number of checks with a status.
func (r Report) Count(status Status) int {
	return len(slices.DeleteFunc(slices.Clone(r.Checks), func(c Check) bool { return c.Status != status }))
}

// DefaultTimeout is how long the snapshot controller may take to answer, and a mover to start.
const DefaultTimeout = time.Minute

// Config holds the settings to check, which are those that `backup create` would get.
type Config struct {
	// Version is this program's.
	Version string
	// Connect is called once.
	Connect func() (*kube.Cluster, error)
	// Env has no Cluster or Repo.
	Env      run.Env
	DataPath v1alpha1.DataPath
	// Repo has no Location if the user named no repository. Run then checks the operator if
	// there is one, and otherwise the repository that DefaultRepo returns.
	Repo        repository.Config
	DefaultRepo func() (repository.Config, error)
	// Location, if set, is the only one of the operator's locations to check.
	Location string
	// DirectFlags names the flags that the user gave and that apply only in direct mode.
	DirectFlags []string
	Timeout     time.Duration
	// RoundTrip asks for a backup and restore on each StorageClass, or on those in StorageClasses.
	RoundTrip      bool
	StorageClasses []string
	// Found is called with each check's result as soon as it is known.
	Found func(Check)
}

type doctor struct {
	Config

	report Report
	// cluster is nil if it does not answer.
	cluster *kube.Cluster
	// noPods is the reason to skip the checks that start a pod, or "" if they can run.
	noPods string
	// movers has the settings of movers: the user's, or else those of a location.
	movers target
}

// Run makes every check, except those that depend on one that failed. It leaves
// nothing behind but Cofferdam's namespace.
func Run(ctx context.Context, config Config) Report {
	d := &doctor{Config: config, report: Report{Mode: DirectMode}, noPods: "the cluster does not answer", movers: target{env: config.Env, dataPath: config.DataPath}}
	var operator *install.Installation
	if d.checkCluster(ctx) {
		d.noPods = ""
		d.checkClusterClock(ctx)
		d.checkNodes(ctx)
		d.checkNamespace(ctx)
		operator = d.findOperator(ctx)
	}
	if operator != nil {
		d.report.Mode = OperatorMode
		d.checkOperator(ctx, operator)
	} else {
		d.checkDirect(ctx)
	}
	if d.cluster != nil {
		d.checkVersions(ctx)
		d.checkSnapshots(ctx)
		d.checkLeftovers(ctx)
	}
	if d.RoundTrip {
		d.checkRoundTrips(ctx)
	}
	return d.report
}

func (d *doctor) checkDirect(ctx context.Context) {
	if d.cluster != nil {
		d.checkOwnRights(ctx)
	}
	if d.Location != "" {
		d.of(Location, d.Location).fail(fmt.Sprintf("Leave out %s, or else %s and COFFERDAM_REPO, and give the operator's namespace with -n.", option.StorageLocation, option.Repo),
			"only the operator has locations, and this is direct mode")
	}
	config := d.Repo
	if config.Location.IsZero() {
		var err error
		if config, err = d.DefaultRepo(); err != nil {
			d.of(Bucket, "").fail(fmt.Sprintf("Give %s or set COFFERDAM_REPO, or give the operator's namespace with -n.", option.Repo), "found no operator, and %v", err)
			return
		}
	}
	d.checkRepository(ctx, target{config: config, env: d.Env, dataPath: d.DataPath, unreachable: Failed})
}

// finding is a check whose result is yet to be recorded.
type finding struct {
	doctor *doctor
	check  Check
}

func (d *doctor) of(name Name, subject string) finding {
	return finding{d, Check{Name: name, Subject: subject}}
}

func (f finding) is(status Status, remedy, format string, args ...any) {
	f.check.Status, f.check.Remedy, f.check.Message = status, remedy, fmt.Sprintf(format, args...)
	f.doctor.report.Checks = append(f.doctor.report.Checks, f.check)
	f.doctor.Found(f.check)
}

func (f finding) ok(format string, args ...any)           { f.is(OK, "", format, args...) }
func (f finding) skip(why string)                         { f.is(Skipped, "", "%s", why) }
func (f finding) warn(remedy, format string, args ...any) { f.is(Warning, remedy, format, args...) }
func (f finding) fail(remedy, format string, args ...any) { f.is(Failed, remedy, format, args...) }

// unknown is for a check that could not be made.
func (f finding) unknown(err error) {
	f.warn("Run doctor as a cluster administrator.", "cannot tell: %v", err)
}
