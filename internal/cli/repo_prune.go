package cli

import (
	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func (g repoCommands) pruneCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Give back the space of deleted backups",
		Long: `Give back the space that no backup needs. One run sets it aside, and a run at least 12 hours later
frees it, so run it daily. It is safe beside backups, restores and other prunes, and safe to interrupt.
With --now it frees the space at once and needs none itself, which is the way out of a full store. It then
refuses while another client is at work, and stops if one comes to finish a backup. A restore cannot show
itself in a full store: make sure that none is reading a backup that you have deleted.`,
		Example: `  cofferdam repo prune --dry-run
  cofferdam repo prune
  cofferdam repo prune --now`,
		Args: takes(0, 0),
	}
	format := addFormatFlag(cmd)
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be done, and change nothing")
	now := cmd.Flags().Bool("now", false, "free the space at once, if no other client is at work; in a full store, also drop unfinished backups")
	drop := cmd.Flags().StringSlice("drop", nil, "with --now, also delete these `backups`, if the store is too full for backup delete")
	g.settings.addLimitFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, err := g.services.choose(cmd.Context(), *dryRun)
		if err != nil {
			return err
		}
		result, err := chosen.PruneRepository(cmd.Context(), repository.PruneOptions{DryRun: *dryRun, Now: *now, Drop: *drop})
		if err != nil {
			return err
		}
		if format.Structured() {
			return g.out.Document(*format, result)
		}
		g.out.Table("", pruneRows(result))
		return nil
	}
	return cmd
}

func pruneRows(result repository.PruneResult) [][]string {
	freed, rewritten, released, dropped := "Freed:", "Rewritten:", "Released:", "Dropped:"
	if result.DryRun {
		freed, rewritten, released, dropped = "Would free:", "Would rewrite:", "Would release:", "Would drop:"
	}
	rows := [][]string{
		{freed, render.Bytes(result.FreedBytes)},
		{rewritten, render.Bytes(result.RewrittenBytes)},
		{"Stored:", render.Bytes(result.StoredBytes)},
		reclaimableRow(result.ReclaimableBytes, result.ReclaimableAt),
	}
	for _, name := range result.Dropped {
		rows = append(rows, []string{dropped, "backup " + name})
	}
	for _, name := range result.ReleasedRuns {
		rows = append(rows, []string{released, "the unfinished run " + name})
	}
	return withWarnings(rows, result.Warnings)
}
