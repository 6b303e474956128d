package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service"
)

func (g backupCommands) diffCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diff NAME OTHER",
		Short: "Show how two backups differ",
		Long: `Show which objects were added, removed and changed between the backup NAME and the backup OTHER.
The values of Secrets are hidden. For a volume it names the files that were added (+), removed (-) and changed (~).`,
		Example: "  cofferdam backup diff monday tuesday",
		Args:    takes(2, 2),
	}
	format := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return g.readBackups(ctx, args, func(found []service.Backup) error {
			if err := cmp.Or(found[0].Err(), found[1].Err()); err != nil {
				return err
			}
			changes := func(each func(archive.Change) error) error {
				return found[0].Stored.Diff(ctx, found[1].Stored, each)
			}
			return printEach(g.app, *format, "Nothing differs.", changes, func(change archive.Change) {
				g.out.Linef("%-7s  %s", change.Type, change.ObjectRef)
				g.out.Indented("    ", change.Diff)
			})
		})
	}
	return g.readsBackup(cmd)
}
