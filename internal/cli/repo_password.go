package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
)

const notRevoked = `This does not revoke access: whoever had the old key can still decrypt every backup, future ones too, since the
master key stays the same. To shut them out, run: cofferdam repo rotate-key --to URL --new-password-file FILE`

func (g repoCommands) changePasswordCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "change-password --new-password-file FILE",
		Short: "Give the repository a new key, and revoke nothing; see rotate-key",
		Long: `Encrypt the repository's master key with a new key. Runs that are under way carry on.
If it is interrupted, run it again. Copies keep the key that they have.

` + notRevoked,
		Example: "  cofferdam repo change-password --password-file old.txt --new-password-file new.txt",
		Args:    takes(0, 0),
	}
	var file string
	cmd.Flags().Var(flagvalue.Path("FILE", &file), "new-password-file", "the file that holds the new key")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return g.changePassword(cmd.Context(), file) }
	return cmd
}

func readNewKey(file string) (string, error) {
	if file == "" {
		return "", badinput.Errorf("give the new key with --new-password-file FILE")
	}
	key, err := readKey(file)
	if err != nil {
		return "", badinput.Errorf("--new-password-file: %w", err)
	}
	return key, nil
}

func (g repoCommands) changePassword(ctx context.Context, file string) error {
	key, err := readNewKey(file)
	if err != nil {
		return err
	}
	chosen, err := g.services.forWriting(ctx)
	if err != nil {
		return err
	}
	changed, err := chosen.ChangeKey(ctx, key)
	if err != nil {
		return err
	}
	if err := g.services.defaultRepository().followKey(changed, key); err != nil {
		return err
	}
	g.out.Linef("The repository has the new key. %s", keyAdvice)
	g.out.Indented("", notRevoked)
	return nil
}
