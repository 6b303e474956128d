package cli

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// repoCommands are `cofferdam repo`.
type repoCommands struct{ *app }

func (g repoCommands) command() *cobra.Command {
	return group(&cobra.Command{
		Use:   "repo",
		Short: "Make, check and look after the repository that holds backups",
		Example: `  cofferdam repo init --repo s3://backups/prod --password-file key.txt
  cofferdam repo verify --read-data`,
	}, g.initCommand(), g.infoCommand(), g.verifyCommand(), g.pruneCommand(), g.salvageCommand(),
		g.copyCommand(), g.moveCommand(), g.rotateKeyCommand(), g.changePasswordCommand())
}

func (g repoCommands) initCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "init",
		Short: "Make a new, encrypted repository",
		Long: `Make a new repository in an empty directory, or under an empty prefix of a bucket that exists.
It is encrypted with the key in --password-file or $` + passwordVariable + `.
At a terminal, with no repository given, it goes in your data home and gets a random key.`,
		Example: `  cofferdam repo init --repo /mnt/backups --password-file key.txt
  cofferdam repo init --repo 's3://backups/prod?endpoint=https://minio.example:9000' --cacert ca.pem
  cofferdam repo init --repo s3://vault/prod --lock-mode compliance --lock-period 30d`,
		Args: takes(0, 0),
	}
	lock := addLockFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return g.initRepository(cmd.Context(), *lock) }
	return cmd
}

func addLockFlags(flags *pflag.FlagSet) *repository.ObjectLock {
	lock := &repository.ObjectLock{}
	flags.Var(flagvalue.Enum("MODE", &lock.Mode, repository.LockGovernance, repository.LockCompliance),
		"lock-mode", "put S3 object locks on the new repository: governance, or compliance, which nobody can lift")
	flags.Var(flagvalue.Duration(func(d time.Duration) { lock.Period = d }), "lock-period", "how long each backup stays locked, such as 30d")
	return lock
}

// addLimitFlags are the transfer flags of the commands that compress nothing anew.
func (s *settings) addLimitFlags(flags *pflag.FlagSet) {
	all := pflag.NewFlagSet("", pflag.ContinueOnError)
	s.addTransferFlags(all, downloadWorkers)
	for _, name := range []string{"parallelism", "memory-budget", "bandwidth"} {
		flags.AddFlag(all.Lookup(name))
	}
}

func (g repoCommands) initRepository(ctx context.Context, lock repository.ObjectLock) error {
	if lock != (repository.ObjectLock{}) && g.settings.repo == "" {
		return badinput.Errorf("object lock needs a bucket: give --repo s3://BUCKET/PREFIX")
	}
	chosen, err := g.services.forWriting(ctx)
	if err != nil {
		return err
	}
	made, err := chosen.InitRepository(ctx, lock)
	if err != nil || made.IsZero() {
		return err
	}
	g.out.Linef("Made a repository in %s.", made)
	g.out.Linef("%s", keyAdvice)
	return nil
}

func (g repoCommands) infoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Show what the repository holds, and how large it is",
		Example: "  cofferdam repo info -o json",
		Args:    takes(0, 0),
	}
	format := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		chosen, err := g.services.forReading(cmd.Context())
		if err != nil {
			return err
		}
		info, err := chosen.DescribeRepository(cmd.Context())
		if err != nil {
			return err
		}
		if format.Structured() {
			return g.out.Document(*format, info)
		}
		g.out.Table("", infoRows(info))
		return nil
	}
	return cmd
}

func infoRows(info repository.Info) [][]string {
	rows := [][]string{
		{"Location:", info.Location},
		{"ID:", info.ID},
		{"Format:", strconv.Itoa(info.FormatVersion)},
		{"Encryption:", info.Encryption},
		{"Hash:", info.Hash},
		{"Backups:", render.Number(info.Backups)},
		{"Restores:", render.Number(info.Restores)},
		{"Stored:", render.Bytes(info.StoredBytes) + " in " + render.Count(info.Blobs, "blob")},
		{"Logical:", render.Bytes(info.LogicalBytes)},
		reclaimableRow(info.ReclaimableBytes, info.ReclaimableAt),
	}
	if lock := info.ObjectLock; lock != nil {
		text := fmt.Sprintf("%s for %gd", strings.ToLower(string(lock.Mode)), lock.Period.Hours()/24)
		if !lock.Until.IsZero() {
			text += "; all is locked until " + render.Time(lock.Until)
		}
		rows = append(rows, []string{"Object lock:", text})
	}
	for _, run := range info.UnfinishedBackups {
		rows = append(rows, []string{"Unfinished:", run.Name + ", last saved " + timeOr(&metav1.Time{Time: run.LastSaved}, "at an unknown time")})
	}
	return withWarnings(rows, info.Warnings)
}

func reclaimableRow(size int64, at time.Time) []string {
	text := render.Bytes(size)
	if size > 0 {
		text += ", by " + render.Time(at) + " at the earliest: one `repo prune` sets it aside, and one 12 hours later frees it; `repo prune --now` does not wait"
	}
	return []string{"Reclaimable:", text}
}

func withWarnings(rows [][]string, warnings []string) [][]string {
	for _, warning := range warnings {
		rows = append(rows, []string{"Warning:", warning})
	}
	return rows
}
