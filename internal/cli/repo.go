package cli

import (
	"context"
	"strconv"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/repository"
)

func (a *app) repoCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:   "repo",
		Short: "Make and inspect the repository that holds backups",
		Example: `  cofferdam repo init --repo s3://backups/prod --password-file key.txt
  cofferdam repo info`,
	}, a.repoInitCommand(), a.repoInfoCommand())
}

func (a *app) repoInitCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init",
		Short: "Make a new, encrypted repository",
		Long: `Make a new repository in an empty directory, or under an empty prefix of a bucket that exists.
It is encrypted with the key in --password-file or $` + passwordVariable + `.
At a terminal, with no repository given, it goes in your data home and gets a random key.`,
		Example: `  cofferdam repo init --repo /mnt/backups --password-file key.txt
  cofferdam repo init --repo 's3://backups/prod?endpoint=https://minio.example:9000' --cacert ca.pem`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.initRepository(cmd.Context()) },
	}
}

func (a *app) initRepository(ctx context.Context) error {
	config, created, err := a.repositoryConfig(ctx, createDefault)
	if err != nil || created {
		return err
	}
	if err := repository.Init(ctx, config); err != nil {
		return openError(err)
	}
	a.out.Linef("Made a repository in %s.", config.Location)
	a.out.Linef("%s", keyAdvice)
	return nil
}

func (a *app) repoInfoCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "info",
		Short:   "Show what the repository holds, and how large it is",
		Example: "  cofferdam repo info -o json",
		Args:    takes(0, 0),
	}
	format := addFormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		return a.withRepository(cmd.Context(), readOnly, func(repo *repository.Repository) error {
			info, err := repo.Info(cmd.Context())
			if err != nil {
				return err
			}
			if format.Structured() {
				return a.out.Document(*format, info)
			}
			a.out.Table("", infoRows(info))
			return nil
		})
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
	}
	for _, run := range info.UnfinishedBackups {
		rows = append(rows, []string{"Unfinished:", run.Name + ", last saved " + timeOr(&metav1.Time{Time: run.LastSaved}, "at an unknown time")})
	}
	for _, warning := range info.Warnings {
		rows = append(rows, []string{"Warning:", warning})
	}
	return rows
}
