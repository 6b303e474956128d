package cli

import (
	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/render"
)

func (g repoCommands) salvageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "salvage",
		Short: "Bring back the backups whose records and index are lost",
		Long: `Read the end of every pack, put what the index lacks back in it, and list again the backups and restores
whose records only the packs still hold. It deletes nothing, and is safe to interrupt.`,
		Example: "  cofferdam repo salvage",
		Args:    takes(0, 0),
	}
	format := addFormatFlag(cmd)
	g.settings.addLimitFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, err := g.services.forWriting(cmd.Context())
		if err != nil {
			return err
		}
		result, err := chosen.SalvageRepository(cmd.Context())
		if err != nil {
			return err
		}
		if format.Structured() {
			return g.out.Document(*format, result)
		}
		for _, name := range result.Backups {
			g.out.Linef("Brought back backup %s.", name)
		}
		g.out.Linef("Salvaged %s, %s and the index of %s.", render.Count(len(result.Backups), "backup"),
			render.Count(len(result.Restores), "restore"), render.Count(result.Chunks, "chunk"))
		g.printLabelled("Warning", result.Warnings)
		g.meter.Noticef("cofferdam repo verify --read-data tells whether they are whole.")
		return nil
	}
	return cmd
}
