package cli

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// copyTarget holds the flags that say where a copy or a move goes.
type copyTarget struct {
	// flag is the one with the URL. The names of the others start with it.
	flag string

	noun, url, passwordFile, credentialsFile, caFile string
	lock                                             *repository.ObjectLock
}

func addTargetFlags(flags *pflag.FlagSet, noun string) *copyTarget {
	to := &copyTarget{flag: "--to", noun: noun, lock: addLockFlags(flags)}
	flags.Var(flagvalue.Word("URL", &to.url), "to", "where the "+noun+" is, written as for --repo")
	flags.Var(flagvalue.Path("FILE", &to.credentialsFile), "to-credentials-file", "credentials for the "+noun+"'s store, in its provider's format")
	flags.Var(flagvalue.Path("FILE", &to.caFile), "to-cacert", "certificate authorities to trust for the "+noun+"'s store, in place of --cacert")
	return to
}

func (g repoCommands) copyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "copy --to URL",
		Short: "Keep a second copy of every backup",
		Long: `Send the backups that another place lacks. The first run makes a repository there, which restores alone and has its own master key.
Backups that were deleted here stay there, unless --delete is given. It is safe to interrupt.`,
		Example: `  cofferdam repo copy --to /mnt/usb/backups
  cofferdam repo copy --to 's3://offsite/prod?region=eu-north-1' --to-credentials-file offsite.ini`,
		Args: takes(0, 0),
	}
	format, flags, to := addFormatFlag(cmd), cmd.Flags(), addTargetFlags(cmd.Flags(), "copy")
	flags.Var(flagvalue.Path("FILE", &to.passwordFile), "to-password-file", "the copy's key, if it is not this repository's")
	mirror := flags.Bool("delete", false, "also delete from the copy the backups that this repository lacks, but for those made there or on hold")
	g.settings.addLimitFlags(flags)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		target, err := to.config()
		if err != nil {
			return err
		}
		chosen, err := g.services.forReading(cmd.Context())
		if err != nil {
			return err
		}
		result, err := chosen.CopyRepository(cmd.Context(), target, repository.CopyOptions{Delete: *mirror})
		switch {
		case result == nil:
			return err
		case format.Structured():
			return errors.Join(g.out.Document(*format, result), err)
		}
		g.out.Table("", copyRows(*result))
		return err
	}
	return cmd
}

func (t *copyTarget) config() (config repository.Config, err error) {
	if t.url == "" {
		return config, badinput.Errorf("say where the %s goes, with --to URL", t.noun)
	}
	if config.Location, err = repository.ParseLocation(t.url); err != nil {
		return config, badinput.Errorf("%s: %w", t.flag, err)
	}
	config.Lock = *t.lock
	if t.passwordFile != "" {
		if config.Password, err = readKey(t.passwordFile); err != nil {
			return config, badinput.Errorf("%s-password-file: %w", t.flag, err)
		}
	}
	if config.CABundle, err = readAuthorities(t.flag+"-cacert", t.caFile); err != nil {
		return config, err
	}
	if t.credentialsFile != "" {
		if config.Credentials, err = readCredentials(t.credentialsFile, config.Location); err != nil {
			return config, badinput.Errorf("%s-credentials-file: %w", t.flag, err)
		}
	}
	return config, nil
}

func readCredentials(path string, at repository.Location) (repository.Credentials, error) {
	if at.IsDirectory() {
		return repository.Credentials{}, errors.New("a directory takes no credentials")
	}
	spec, err := location.FromURL(at)
	if err != nil {
		return repository.Credentials{}, err
	}
	text, err := userfile.Read(path)
	if err != nil {
		return repository.Credentials{}, err
	}
	return location.ParseCredentials(spec.Provider, spec.Config.Profile, text)
}

func copyRows(result repository.CopyResult) [][]string {
	rows := [][]string{
		{"Copied:", render.Count(result.Copied, "backup")},
		{"Already there:", render.Count(result.Present, "backup")},
		{"Sent:", render.Bytes(result.SentBytes)},
	}
	if result.Deleted > 0 {
		rows = append(rows, []string{"Deleted:", render.Count(result.Deleted, "backup") + "; prune the copy to free their space"})
	}
	for _, skipped := range result.Skipped {
		rows = append(rows, []string{"Not copied:", skipped})
	}
	return withWarnings(rows, result.Warnings)
}
