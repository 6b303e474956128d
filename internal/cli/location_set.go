package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/service"
)

func (g locationCommands) setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set NAME",
		Short: "Change a backup location",
		Long: `Change a backup location. What is not given stays, and a change applies from the next run on.
--password-file only tells the location its repository's key; repo change-password gives the repository a new one.`,
		Example: `  cofferdam backup-location set offsite --default
  cofferdam backup-location set default --copy-to offsite --read-data-percent 5 --cache-limit 2Gi`,
		Args:              takes(1, 1),
		ValidArgsFunction: completeNames(g.app, g.services.listLocations),
	}
	var meta metav1.ObjectMeta
	addMetadataFlags(cmd.Flags(), &meta)
	wait := cmd.Flags().BoolP("wait", "w", false, waitForLocationHelp)
	f := g.settings.addLocationFlags(cmd.Flags())
	inSection(cmd.Flags(), sectionMaintenance, func(s *pflag.FlagSet) {
		s.BoolVar(&f.noCopy, "no-copy", false, "undo --copy-to; the copy becomes a location like any other")
		s.BoolVar(&f.noMove, "no-move", false, "call off a move or a rotation of the key that has not ended")
	})

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		err := g.settings.refuse("a location stays with its bucket; create another, use repo move, or change the store's address with --config", "repo")
		if err := cmp.Or(err, checkMetadata(meta)); err != nil {
			return err
		}
		if f.noCopy && f.spec.Maintenance.CopyTo != "" {
			return badinput.Errorf("give --copy-to or --no-copy, not both")
		}
		return g.setLocation(cmd.Context(), args[0], cmd.Flags(), f, meta, *wait)
	}
	return cmd
}

func (g locationCommands) setLocation(ctx context.Context, name string, flags *pflag.FlagSet, f *locationFlags, meta metav1.ObjectMeta, wait bool) error {
	op, err := g.services.operator(ctx)
	if err != nil {
		return err
	}
	g.forgetEnvironment()
	change := service.LocationChange{
		Settings: f.spec, Labels: meta.Labels, Annotations: meta.Annotations, NoCopy: f.noCopy, NoMove: f.noMove, Wait: wait,
		Amend: func(spec *v1alpha1.BackupStorageLocationSpec) (service.Secrets, error) {
			return g.amend(spec, flags, f)
		},
	}
	change.Settings.DataPath, change.Settings.VolumeCapture = g.settings.dataPath, f.capture.VolumeCapture
	if flags.Changed("default") {
		change.Default = new(f.spec.Default)
	}
	if err := op.ChangeLocation(ctx, name, change); err != nil {
		return err
	}
	g.printSaved(name, "changed", wait)
	return nil
}

// forgetEnvironment keeps variables that were set for other commands out of a location that exists.
func (g locationCommands) forgetEnvironment() {
	s := g.settings
	s.repo = ""
	if !s.given("cacert") {
		s.caFile = ""
	}
	if !s.given("cache-limit") {
		s.dataPath.Cache.Limit = nil
	}
}

// amend parses into the merged spec the flags that can give a zero, and those that name files or Secrets.
func (g locationCommands) amend(spec *v1alpha1.BackupStorageLocationSpec, flags *pflag.FlagSet, f *locationFlags) (secrets service.Secrets, err error) {
	f.spec, g.settings.dataPath, f.capture.VolumeCapture = *spec, spec.DataPath, spec.VolumeCapture
	flags.Visit(func(flag *pflag.Flag) {
		if slices.Contains([]string{"N", "SIZE", "DURATION"}, flag.Value.Type()) {
			err = errors.Join(err, flag.Value.Set(flag.Value.String()))
		}
	})
	if err == nil {
		secrets, err = g.completeLocation(f)
	}
	if *spec = f.spec; !g.settings.given("password-file") {
		secrets.Key = ""
	}
	return secrets, err
}
