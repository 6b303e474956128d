package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/engine/backup"
)

// filesCommands are `cofferdam files`.
type filesCommands struct{ *app }

func (g filesCommands) command() *cobra.Command {
	return group(&cobra.Command{
		Use:   "files",
		Short: "Back up and restore a directory of this machine, with no cluster and no operator",
		Example: `  cofferdam files backup /srv/data --name monday
  cofferdam files restore monday /srv/data-copy`,
	}, g.backupCommand(), g.restoreCommand())
}

func (g filesCommands) backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup DIR --name NAME",
		Short: "Back up a directory or a block device",
		Long: `Back up a directory or a block device of this machine, as a mover does a volume.
The result is a backup like any other: backup get, ls, describe and delete work on it.`,
		Example: "  cofferdam files backup /srv/data --name monday --ttl 7d",
		Args:    takes(1, 1),
	}
	b := &v1alpha1.Backup{TypeMeta: typeMeta(v1alpha1.BackupKind)}
	format := addFormatFlag(cmd)
	cmd.Flags().Var(flagvalue.Word("NAME", &b.Name), "name", "the backup's name")
	addMetadataFlags(cmd.Flags(), &b.ObjectMeta)
	addTTLFlag(cmd.Flags(), &b.Spec)
	addExcludePathFlag(cmd.Flags(), &b.Spec)
	g.settings.addTransferFlags(cmd.Flags(), uploadWorkers)

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if b.Name == "" {
			return badinput.Errorf("name the backup with --name")
		}
		b.Spec.DataPath = g.settings.dataPath
		if err := cmp.Or(checkMetadata(b.ObjectMeta), backup.Validate(b)); err != nil {
			return err
		}
		local, err := g.services.direct()
		if err != nil {
			return err
		}
		result, err := local.BackUpFiles(cmd.Context(), b, args[0])
		switch g.meter.Stop(); {
		case err != nil:
			return err
		case format.Structured():
			return cmp.Or(g.out.Document(*format, backupDescription{b, listed(result.Report)}), phaseError(result.Status))
		default:
			return g.finishRun(v1alpha1.BackupKind, result, false)
		}
	}
	return cmd
}

func (g filesCommands) restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore NAME DIR",
		Short: "Restore a backup of files into a directory",
		Long: `Restore a backup of files into a directory of this machine.
The directory, or with --path those paths in it, must be empty unless --overwrite is given.
Only root gets files back with their owners.`,
		Example: `  cofferdam files restore monday /srv/data-copy
  cofferdam files restore monday /srv/data --path config --overwrite`,
		Args: takes(2, 2),
	}
	e := g.addExtractionFlags(cmd, "Restored")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := g.services.chooseDirect(); err != nil {
			return err
		}
		e.target = args[1]
		return e.extract(cmd.Context(), args[0])
	}
	return cmd
}
