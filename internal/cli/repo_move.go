package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const howAMoveGoes = `Backups go on meanwhile. At the end the old repository is closed: it can be restored from, and takes no more backups.
Nothing is deleted from it. Under the operator the location follows by itself. If it is interrupted, run it again.`

func (g repoCommands) rotateKeyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rotate-key --to URL --new-password-file FILE",
		Short: "Shut out whoever has the old key",
		Long: `Bring every backup, hold and restore record to an empty place, under a new key and a new master key.
Copies take no more backups until they are rotated too.

` + howAMoveGoes,
		Example: `  cofferdam repo rotate-key --to s3://backups/prod-2 --new-password-file new.txt
  cofferdam repo rotate-key --storage-location offsite --to s3://offsite/prod-2 --new-password-file other.txt`,
	}
	var keyFile string
	cmd.Flags().Var(flagvalue.Path("FILE", &keyFile), "new-password-file", "the file that holds the new key")
	return g.withMove(cmd, func(move *service.Move) (err error) {
		move.RotateKey = true
		move.Target.Password, err = readNewKey(keyFile)
		return err
	})
}

func (g repoCommands) moveCommand() *cobra.Command {
	return g.withMove(&cobra.Command{
		Use:   "move --to URL",
		Short: "Take the repository to another bucket or directory",
		Long: `Bring every backup, hold and restore record to an empty place. The key stays, and copies go on as before.

` + howAMoveGoes,
		Example: "  cofferdam repo move --to 's3://vault/prod?region=eu-north-1' --to-credentials-file vault.ini",
	}, func(*service.Move) error { return nil })
}

// withMove gives cmd the flags and the work of a move, which complete may add to.
func (g repoCommands) withMove(cmd *cobra.Command, complete func(*service.Move) error) *cobra.Command {
	var move service.Move
	format, flags, to := addFormatFlag(cmd), cmd.Flags(), addTargetFlags(cmd.Flags(), "new repository")
	flags.BoolVar(&move.NoLock, "no-lock", false, "do without the object lock that this repository has")
	flags.Var(flagvalue.Word("URL", &move.PodEndpoint), "to-pod-endpoint", "the new store's address as pods reach it, where that differs")
	g.settings.addLimitFlags(flags)
	cmd.Args = takes(0, 0)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		if move.Target, err = to.config(); err != nil {
			return err
		}
		if move.NoLock && move.Target.Lock != (repository.ObjectLock{}) {
			return badinput.Errorf("give --no-lock, or --lock-mode and --lock-period, not both")
		}
		if err := complete(&move); err != nil {
			return err
		}
		return g.move(cmd.Context(), move, *format)
	}
	return cmd
}

func (g repoCommands) move(ctx context.Context, move service.Move, format render.Format) error {
	chosen, err := g.services.forWriting(ctx)
	if err != nil {
		return err
	}
	result, err := chosen.MoveRepository(ctx, move)
	if err != nil {
		return err
	}
	if format.Structured() {
		return g.out.Document(format, result)
	}
	service.Warn(g.meter, result.Warnings...)
	g.out.Linef("%s has %s, under a new master key. Use it from now on.", move.Target.Location, render.Count(result.Backups, "backup"))
	if move.RotateKey {
		g.out.Linef("%s", keyAdvice)
		g.out.Linef("The old key still opens the old repository and its copies. Delete those once a restore from the new one has worked, and change the store's credentials.")
	} else {
		g.out.Linef("Delete the old repository once a restore from the new one has worked.")
	}
	return nil
}
