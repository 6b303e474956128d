package cli

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/service"
)

// extraction is a copy of one volume, or part of it, to this machine.
type extraction struct {
	*app
	filetree.RestoreOptions

	// verb starts the line that says what was done.
	verb           string
	volume, target string
	format         *render.Format
}

func (a *app) addExtractionFlags(cmd *cobra.Command, verb string) *extraction {
	e := &extraction{app: a, verb: verb, format: addFormatFlag(cmd)}
	cmd.Flags().Var(flagvalue.Paths(&e.Paths), "path", "only this file or directory, from the volume's root; repeat it for more")
	cmd.Flags().BoolVar(&e.Overwrite, "overwrite", false, "make the target match the backup: replace what differs and DELETE what the backup lacks")
	a.settings.addTransferFlags(cmd.Flags(), downloadWorkers)
	return e
}

func (g backupCommands) extractCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "extract NAME (--volume NS/CLAIM --to DIR | --dump NS/POD --to FILE)",
		Short: "Copy a volume's files, or a dump, to this machine",
		Long: `Copy a volume's files to this machine, fetching only what they need.
The directory, or with --path those paths in it, must be empty unless --overwrite is given.
Only root gets files back with their owners.`,
		Example: `  cofferdam backup extract shop --volume shop/data --to ./data
  cofferdam backup extract shop --volume shop/data --path uploads/logo.png --to .
  cofferdam backup extract shop --dump shop/db-0 --to - | less`,
		Args: takes(1, 1),
	}
	e := g.addExtractionFlags(cmd, "Extracted")
	cmd.Flags().Var(flagvalue.Word("NS/CLAIM", &e.volume), "volume", "the volume, if the backup has more than one")
	cmd.Flags().Var(flagvalue.Path("DIR", &e.target), "to", "the directory to write to; with --dump the file, or - for standard output")
	var dump string
	cmd.Flags().Var(flagvalue.Word("NS/POD", &dump), "dump", "write this pod's dump, instead of a volume's files")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if dump != "" {
			return e.extractDump(cmd.Context(), args[0], dump)
		}
		if e.target == "" {
			return badinput.Errorf("name a directory to write to with --to")
		}
		return e.extract(cmd.Context(), args[0])
	}
	return g.readsBackup(cmd)
}

func (e *extraction) extract(ctx context.Context, name string) error {
	started := time.Now()
	return e.readBackup(ctx, name, func(b service.Backup) error {
		stored, err := e.openVolume(ctx, b, e.volume)
		if err != nil {
			return err
		}
		e.SkipOwners = e.unprivileged
		volume, err := service.Extraction{RestoreOptions: e.RestoreOptions, Target: e.target, CheckTarget: e.checkTarget}.Run(ctx, b.Stored, stored, e.meter)
		if e.meter.Stop(); err != nil {
			return fileError(err)
		}
		if !e.format.Structured() {
			e.print(volume, time.Since(started))
		} else if err := e.out.Document(*e.format, volume); err != nil {
			return err
		}
		if volume.Outcome == v1alpha1.OutcomeFailed {
			return errPartial
		}
		return nil
	})
}

func (e *extraction) print(volume v1alpha1.VolumeResult, took time.Duration) {
	e.out.Linef("%s %s (%s, %s written) to %s in %s.", e.verb, render.Count(volume.Files, "file"),
		render.Bytes(volume.Bytes), render.Bytes(volume.MovedBytes), e.target, render.Duration(took))
	e.out.Paths(render.Summary{DetailsCommand: "-o json"}, volume)
	for _, warning := range volume.Warnings {
		e.out.Linef("  %s", warning)
	}
	if volume.Outcome == v1alpha1.OutcomeFailed {
		e.out.Linef("%s: %s", v1alpha1.PhasePartiallyFailed, volume.Message)
	}
}

// openVolume warns if some of the volume was not captured.
func (c *console) openVolume(ctx context.Context, b service.Backup, name string) (v1alpha1.VolumeResult, error) {
	volume, err := b.Stored.Volume(ctx, name)
	if err == nil && volume.Outcome == v1alpha1.OutcomeFailed {
		c.meter.Noticef("Warning: the backup holds only part of this volume: %s", render.Line(volume.Message))
	}
	return volume, err
}

// fileError says in the command line's terms why files were not listed or written.
func fileError(err error) error {
	switch {
	case errors.Is(err, filetree.ErrNotEmpty):
		return badinput.Errorf("%w; choose an empty directory, or add --overwrite to make this one match the backup", err)
	case errors.Is(err, filetree.ErrNoSuchPath):
		return badinput.Mark(err)
	default:
		return err
	}
}
