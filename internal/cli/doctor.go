package cli

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/setup/doctor"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// doctorCommands is `cofferdam doctor`.
type doctorCommands struct{ *app }

func (g doctorCommands) command() *cobra.Command {
	config := doctor.Config{Timeout: doctor.DefaultTimeout, Version: currentVersion().Version}
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check the cluster, bucket, key, image and snapshots",
		Long: `Check all that backups and restores depend on, and say how to mend each fault. With a repository given it checks
direct mode, and otherwise the operator. It starts one mover, and writes and deletes one small object in the bucket.

Exit status: 1 if a check failed, and 0 if there are only warnings.`,
		Example: `  cofferdam doctor
  cofferdam doctor --round-trip
  cofferdam doctor --repo s3://backups/prod --password-file key.txt --image registry.example/cofferdam:1 -o json`,
		Args: takes(0, 0),
	}
	format := addFormatFlag(cmd)
	cmd.Flags().Var(flagvalue.Duration(func(d time.Duration) { config.Timeout = d }), "timeout", "how long to wait for a mover, and for the snapshot controller; 1m if unset")
	cmd.Flags().BoolVar(&config.RoundTrip, "round-trip", false, "also back up and restore a new claim of 1 GiB of each StorageClass")
	cmd.Flags().StringSliceVar(&config.StorageClasses, "storage-classes", nil, "the only classes for --round-trip, which this implies")
	g.settings.addMoverFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		config.DirectFlags, config.RoundTrip = directFlags(cmd), config.RoundTrip || len(config.StorageClasses) > 0
		return g.doctor(cmd.Context(), *format, config)
	}
	return cmd
}

// directFlags returns the flags of doctor that were given, and that say nothing to an operator.
func directFlags(cmd *cobra.Command) (given []string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		own := cmd.InheritedFlags().Lookup(flag.Name) == nil && !slices.Contains([]string{"output", "timeout", "round-trip", "storage-classes"}, flag.Name)
		if own || slices.Contains([]string{"password-file", "cacert", "pod-endpoint", "image"}, flag.Name) {
			given = append(given, "--"+flag.Name)
		}
	})
	return given
}

func (g doctorCommands) doctor(ctx context.Context, format render.Format, config doctor.Config) error {
	repo, err := g.settings.localConfig()
	if err == nil && g.settings.repo != "" {
		repo.Location, err = repository.ParseLocation(g.settings.repo)
	}
	if err != nil {
		return err
	}
	config.Connect, config.Env, config.DataPath = g.settings.connect, g.settings.env(), g.settings.dataPath
	config.Repo, config.Location = repo, g.settings.location
	config.DefaultRepo = func() (repository.Config, error) {
		_, err := g.services.defaultRepository().use(ctx, &repo, false)
		return repo, err
	}
	config.Found = func(check doctor.Check) {
		if !format.Structured() && ctx.Err() == nil {
			g.printCheck(check)
		}
	}
	report := doctor.Run(ctx, config)
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if format.Structured() {
		err = g.out.Document(format, report)
	} else if len(report.RoundTrips) > 0 {
		rows := [][]string{{"STORAGE CLASS", "PROVISION", "LIVE COPY", "SNAPSHOT", "RESTORE"}}
		for _, trip := range report.RoundTrips {
			rows = append(rows, []string{trip.Class, string(trip.Provision), string(trip.LiveCopy), string(trip.Snapshot), string(trip.Restore)})
		}
		g.out.Linef("")
		g.out.Table("", rows)
	}
	if failed := report.Count(doctor.Failed); failed > 0 && err == nil {
		return fmt.Errorf("%s failed, in %s mode", render.Count(failed, "check"), report.Mode)
	}
	g.meter.Noticef("No check failed, in %s mode; %s.", report.Mode, render.Count(report.Count(doctor.Warning), "warning"))
	return err
}

func (g doctorCommands) printCheck(check doctor.Check) {
	g.out.Linef("%-8s %s: %s", check.Status, strings.TrimSpace(string(check.Name)+" "+check.Subject), check.Message)
	if check.Remedy != "" {
		g.out.Linef("%-8s %s", "", check.Remedy)
	}
	_ = g.out.Flush() // some checks take a while; the Printer keeps an error for the end
}
