package cli

import (
	"cmp"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/repository"
)

func (a *app) backupLogsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "logs NAME",
		Short:   "Print a backup's log",
		Example: "  cofferdam backup logs shop",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withBackup(cmd.Context(), args[0], func(_ *repository.Repository, b *archive.Backup) error {
				w := a.out.Escaping()
				return cmp.Or(b.Log(cmd.Context(), w), w.Close())
			})
		},
	}
}

func (a *app) restoreLogsCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "logs NAME",
		Short:   "Print a restore's log",
		Example: "  cofferdam restore logs shop-20260131120000",
		Args:    takes(1, 1),
		RunE: func(cmd *cobra.Command, args []string) error {
			return a.withRepository(cmd.Context(), readOnly, func(repo *repository.Repository) error {
				r, err := archive.OpenRestore(cmd.Context(), repo, args[0])
				if err != nil {
					return err
				}
				w := a.out.Escaping()
				return cmp.Or(r.Log(cmd.Context(), w), w.Close())
			})
		},
	}
}
