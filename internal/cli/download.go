package cli

import (
	"cmp"
	"compress/gzip"
	"context"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
)

func (g backupCommands) downloadCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "download NAME",
		Short: "Write a backup's objects as a tar of plain YAML",
		Long: `Write a backup's objects as a tar of plain YAML, which only you can read: its Secrets are not encrypted.
For volume data, use backup extract.`,
		Example: `  cofferdam backup download shop
  cofferdam backup download shop --output - | tar -t`,
		Args: takes(1, 1),
	}
	var file string
	cmd.Flags().VarP(flagvalue.Path("FILE", &file), "output", "o", "the file to write, or - for standard output; NAME.tar if unset; gzipped if it ends in .gz or .tgz")
	force := cmd.Flags().Bool("force", false, "replace the file if it exists")
	timeout := addTimeoutFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if new(render.Format).Set(file) == nil {
			return badinput.Errorf("--output names a file here, not a format: the objects are always YAML; for a file of that name, write ./%s", file)
		}
		return within(cmd.Context(), *timeout, func(ctx context.Context, answered func()) error {
			return g.readBackup(ctx, args[0], func(b service.Backup) error {
				answered()
				return g.download(ctx, b.Stored, cmp.Or(file, filepath.Base(args[0])+".tar"), *force)
			})
		})
	}
	return g.readsBackup(cmd)
}

func (g backupCommands) download(ctx context.Context, b service.Contents, path string, force bool) error {
	err := g.writeOutput(path, force, func(w io.Writer) error {
		if extension := strings.ToLower(filepath.Ext(path)); extension != ".gz" && extension != ".tgz" {
			return b.Download(ctx, w)
		}
		packed := gzip.NewWriter(w)
		return cmp.Or(b.Download(ctx, packed), packed.Close())
	})
	if err != nil {
		return err
	}
	g.meter.Noticef("Warning: the tar holds the backup's Secrets in plain text.")
	if path != standardOutput {
		g.out.Linef("Wrote %s.", path)
	}
	return nil
}
