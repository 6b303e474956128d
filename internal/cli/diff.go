package cli

import (
	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/repository"
)

func (a *app) backupDiffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff NAME OTHER",
		Short: "Show how the objects of two backups differ",
		Long: `Show which objects were added, removed and changed between the backup NAME and the backup OTHER.
The values of Secrets are hidden. Volumes are compared only by their number of files and bytes.`,
		Example: "  cofferdam backup diff monday tuesday",
		Args:    takes(2, 2),
	}
	format := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return a.withBackup(ctx, args[0], func(repo *repository.Repository, older *archive.Backup) error {
			newer, err := archive.OpenBackup(ctx, repo, args[1])
			if err != nil {
				return err
			}
			changes := func(each func(archive.Change) error) error { return archive.Diff(ctx, older, newer, each) }
			return printEach(a, *format, "No object differs.", changes, func(change archive.Change) {
				a.out.Linef("%-7s  %s", change.Type, change.ObjectRef)
				a.out.Indented("    ", change.Diff)
			})
		})
	}
	return cmd
}
