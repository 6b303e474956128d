package cli

import (
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

const defaultInstallTimeout = 5 * time.Minute

// Groups of install's flags, by what they apply to.
var (
	generalInstallFlags = []string{"wait", "timeout", "dry-run", "output", "apply"}
	storageInstallFlags = []string{"local-storage-dir", "local-storage-driver-name", "snapshotter-image"}
)

type installFlags struct {
	cmd *cobra.Command

	withStorage, storageOnly, crdsOnly bool
	wait, dryRun, showSecrets          bool
	timeout                            time.Duration
	format                             *render.Format

	storage  install.LocalStorage
	operator operatorInstallFlags
	velero   veleroInstallFlags
	recovery recoveryFlags
}

// installCommands are `cofferdam install` and `uninstall`.
type installCommands struct{ *app }

func (g installCommands) installCommand() *cobra.Command {
	f := &installFlags{timeout: defaultInstallTimeout}
	f.cmd = &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade the operator, or node-local storage",
		Long: `Install the operator, which runs schedules and outlives crashes, with the repository, key, credentials and image
that other commands take. One-off backups and restores need nothing installed.
Run it again to upgrade: settings that are not given keep their installed values, and local storage is upgraded too.
With --recover it brings back a lost cluster's installation: its settings, locations and schedules, which the repository remembers.`,
		Example: `  cofferdam install --repo s3://backups/prod --password-file key.txt --image registry.example/cofferdam:1 --wait
  cofferdam install --image registry.example/cofferdam:2 --wait
  cofferdam install --recover --repo s3://backups/prod --password-file key.txt --wait
  cofferdam install --repo gs://backups/prod --password-file key.txt --no-secret --sa-annotations iam.gke.io/gcp-service-account=NAME
  cofferdam install --local-storage-only --local-storage-dir /mnt/xfs --snapshotter-image registry.example/csi-snapshotter:8`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return g.install(cmd.Context(), f) },
	}
	flags, s := f.cmd.Flags(), &f.storage
	flags.BoolVar(&f.wait, "wait", false, "wait until the operator has opened the repository, and every node can take claims")
	flags.Var(flagvalue.Duration(func(d time.Duration) { f.timeout = d }), "timeout", "how long --wait waits; 5m if unset")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the objects of a first installation, without the Secrets, and install nothing")
	flags.BoolVar(&f.showSecrets, "show-secrets", false, "with --dry-run, print the key and the credentials too")
	f.format = addFormatFlag(f.cmd)
	f.cmd.Flag("output").Usage = "with --dry-run or --recover, yaml or json"
	f.recovery.addFlags(flags)
	flags.BoolVar(&f.crdsOnly, "crds-only", false, "install or upgrade the CRDs and nothing else")
	f.operator.addFlags(flags)
	flags.BoolVar(&f.withStorage, "local-storage", false, "install the node-local driver too")
	flags.BoolVar(&f.storageOnly, "local-storage-only", false, "install the node-local driver and nothing else")
	flags.Var(flagvalue.Word("DIR", &s.Directory), "local-storage-dir", "where each node keeps its volumes, best on XFS or btrfs; "+install.DefaultDirectory+" if unset")
	addDriverNameFlag(f.cmd, &s.DriverName)
	flags.Var(flagvalue.Word("REF", &s.SnapshotterImage), "snapshotter-image", "upstream's csi-snapshotter, which snapshots need; "+install.NoSnapshotter+" removes it")
	moveToSection(flags, sectionStorage, append([]string{"local-storage", "local-storage-only"}, storageInstallFlags...)...)
	f.velero.addFlags(flags)
	g.settings.addTransferFlags(flags, uploadWorkers)
	g.settings.addMoverFlags(flags)
	return f.cmd
}

func addDriverNameFlag(cmd *cobra.Command, name *string) {
	cmd.Flags().Var(flagvalue.Word("NAME", name), "local-storage-driver-name", "tells apart drivers in one cluster; "+install.DefaultDriverName+" if unset")
}

// given reports whether any of the flags has a value, from the command line or the environment.
func (f *installFlags) given(names ...string) bool {
	return slices.ContainsFunc(names, func(name string) bool {
		flag := f.cmd.Flag(name)
		return flag.Changed || flag.Value.String() != flag.DefValue
	})
}

// only refuses the flags that mean nothing when a single part, such as the CRDs, is installed.
func (f *installFlags) only(part string, useful ...string) (err error) {
	useful = slices.Concat(useful, generalInstallFlags, []string{part})
	f.cmd.Flags().Visit(func(flag *pflag.Flag) {
		if f.cmd.InheritedFlags().Lookup(flag.Name) == nil && !slices.Contains(useful, flag.Name) {
			err = badinput.Errorf("--%s does not go with --%s", flag.Name, part)
		}
	})
	return err
}

func (f *installFlags) check() error {
	if err := f.refuseVeleroFlags(); err != nil {
		return err
	}
	switch {
	case !f.recovery.wanted && f.given("recover-from", "confirm"):
		return badinput.Errorf("--recover-from and --confirm are for --recover")
	case !f.dryRun && (f.showSecrets || f.given("output") && !f.recovery.wanted):
		return badinput.Errorf("--output and --show-secrets are for --dry-run")
	case f.given("output") && !f.format.Structured():
		return badinput.Errorf("--output: use yaml or json")
	case f.crdsOnly:
		return f.only("crds-only")
	case f.storageOnly:
		return f.only("local-storage-only", append([]string{"kubelet-dir", "pull-secrets"}, storageInstallFlags...)...)
	case !f.withStorage && f.given(storageInstallFlags...):
		return badinput.Errorf("the flags of local storage need --local-storage or --local-storage-only")
	}
	return nil
}

func (g installCommands) install(ctx context.Context, f *installFlags) error {
	switch err := f.check(); {
	case err != nil:
		return err
	case f.crdsOnly:
		return g.installCRDs(ctx, f)
	case f.storageOnly:
		return g.installStorage(ctx, f)
	case f.recovery.wanted:
		return g.recoverOperator(ctx, f)
	default:
		return g.installOperator(ctx, f)
	}
}

func (g installCommands) printObjects(f *installFlags, objects install.Objects) error {
	if *f.format == render.JSON {
		return g.out.Document(render.JSON, objects)
	}
	return objects.WriteYAML(g.out)
}

func (g installCommands) noticeApplied(object string) { g.meter.Noticef("%s applied", object) }

func (g installCommands) installCRDs(ctx context.Context, f *installFlags) error {
	if f.dryRun {
		crds, err := install.CRDs()
		if err != nil {
			return err
		}
		return g.printObjects(f, crds)
	}
	cluster, err := g.settings.connect()
	if err != nil {
		return err
	}
	if err := install.ApplyCRDs(ctx, cluster, g.noticeApplied); err != nil {
		return service.ResumableError{Err: err}
	}
	g.out.Linef("The CRDs are installed.")
	return nil
}

func (g installCommands) installStorage(ctx context.Context, f *installFlags) error {
	env := g.settings.env()
	options := install.Options{Namespace: env.Namespace, Image: env.Image, LocalStorage: f.storage}
	options.LocalStorage.KubeletDir, options.LocalStorage.PullSecrets = env.KubeletDir, f.operator.settings.PullSecrets
	if err := options.Validate(); err != nil {
		return err
	}
	cluster, err := g.settings.connect()
	if err != nil {
		return err
	}
	plan, err := install.NewPlan(ctx, cluster, options)
	if err != nil {
		return err
	}
	g.noticeSnapshots(plan)
	if f.dryRun {
		return g.printObjects(f, plan.Objects())
	}
	if err := plan.Apply(ctx, g.noticeApplied); err != nil {
		return service.ResumableError{Err: err}
	}
	if f.wait {
		g.meter.Noticef("Waiting for the nodes.")
		if err := plan.Wait(ctx, f.timeout); err != nil {
			return err
		}
	}
	g.printStorage(f, plan)
	if operator, _ := install.Find(ctx, cluster, env.Namespace); operator != nil && operator.Image != env.Image { // It is only for a notice.
		g.meter.Noticef("The operator stays on the image %s. Without --local-storage-only, install upgrades both.", operator.Image)
	}
	return nil
}

func (g installCommands) noticeSnapshots(plan *install.Plan) {
	if why := plan.SnapshotsOff(); why != "" {
		g.meter.Noticef("Snapshots are off: %s.", why)
	}
}

func (f *installFlags) state() string {
	if f.wait {
		return "ready"
	}
	return "installed"
}

func (g installCommands) printStorage(f *installFlags, plan *install.Plan) {
	g.out.Linef("StorageClass %s is %s. Each node keeps its volumes in %s.", plan.LocalStorage.ClassName(), f.state(), plan.LocalStorage.DataDirectory())
}

func (g installCommands) installOperator(ctx context.Context, f *installFlags) error {
	options, err := g.operatorOptions(f)
	if err != nil {
		return err
	}
	if f.dryRun {
		return g.previewOperator(ctx, f, options)
	}
	cluster, err := g.settings.connect()
	if err != nil {
		return err
	}
	plan, err := install.PlanOperator(ctx, cluster, options)
	if err != nil {
		return err
	}
	g.noticePlan(plan)
	if err := g.applyOperator(ctx, f, plan); err != nil {
		return err
	}
	g.printInstalled(f, plan)
	return nil
}

func (g installCommands) noticePlan(plan *install.OperatorPlan) {
	for _, notice := range plan.Notices {
		g.meter.Noticef("%s", notice)
	}
	for _, driver := range plan.Storage {
		g.noticeSnapshots(driver)
	}
}

func (g installCommands) applyOperator(ctx context.Context, f *installFlags, plan *install.OperatorPlan) error {
	if err := plan.Apply(ctx, g.noticeApplied, func(object string) { g.meter.Noticef("%s removed", object) }); err != nil {
		return service.ResumableError{Err: err}
	}
	if !f.wait {
		return nil
	}
	g.meter.Noticef("Waiting for the operator.")
	return plan.Wait(ctx, f.timeout)
}

func (g installCommands) printInstalled(f *installFlags, plan *install.OperatorPlan) {
	g.out.Linef("The operator is %s in namespace %s.", f.state(), g.settings.env().Namespace)
	for _, driver := range plan.Storage {
		g.printStorage(f, driver)
	}
	if where := plan.Location(); !where.IsZero() {
		g.out.Linef("Its repository is %s. %s", where, keyAdvice)
	}
	if g.getenv(settingVariables["repo"]) != "" {
		g.meter.Noticef("Unset %s to have commands go through the operator.", settingVariables["repo"])
	}
}

func (g installCommands) previewOperator(ctx context.Context, f *installFlags, options install.OperatorOptions) error {
	plan, err := install.PreviewOperator(ctx, options, f.showSecrets)
	if err != nil {
		return err
	}
	objects, err := plan.Objects()
	if err != nil {
		return err
	}
	if !f.showSecrets {
		g.meter.Noticef("The Secrets with the key and the credentials are left out: make those that the location names, or add --show-secrets.")
	}
	return g.printObjects(f, objects)
}
