package cli

import (
	"context"
	"io"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/setup/image"
)

type imageOptions struct {
	image.Options

	file        string
	push, force bool
}

// imageCommands is `cofferdam image`.
type imageCommands struct{ *app }

func (g imageCommands) command() *cobra.Command {
	var o imageOptions
	cmd := &cobra.Command{
		Use:   "image --tag REF (--output FILE | --push)",
		Short: "Make the movers' image from this binary",
		Long: `Make the container image that movers run, from this binary and with no Docker, and print its digest.
It has both amd64 and arm64 if their Linux builds lie beside this binary, as in a release's archive, or are given with --binary.
Pushing uses the credentials that docker login saved. Give the image to other commands with --image.`,
		Example: `  cofferdam image --tag registry.example/cofferdam:1 --push
  cofferdam image --tag cofferdam:local --output cofferdam.tar
  cofferdam image --tag registry.example/cofferdam:1 --binary amd64/cofferdam --binary arm64/cofferdam --push`,
		Args: takes(0, 0),
		RunE: func(cmd *cobra.Command, _ []string) error { return g.makeImage(cmd.Context(), o) },
	}
	flags := cmd.Flags()
	flags.VarP(flagvalue.Word("REF", &o.Reference), "tag", "t", "the image's name and tag")
	flags.VarP(flagvalue.Path("FILE", &o.file), "output", "o", "write an OCI archive to this file, or to standard output with -")
	flags.BoolVar(&o.force, "force", false, "replace the file if it exists")
	flags.BoolVar(&o.push, "push", false, "push the image to its registry")
	flags.Var(flagvalue.Paths(&o.Binaries), "binary", "a Linux build of cofferdam to use instead; repeat it for each architecture")
	return cmd
}

func (g imageCommands) makeImage(ctx context.Context, o imageOptions) (err error) {
	if o.Reference == "" {
		return badinput.Errorf("name the image with --tag")
	}
	if o.push == (o.file != "") {
		return badinput.Errorf("give either --output FILE or --push")
	}
	o.Version = currentVersion().Version
	var digest string
	if o.push {
		digest, err = image.Push(ctx, o.Options)
	} else {
		err = g.writeOutput(o.file, o.force, func(w io.Writer) (err error) {
			digest, err = image.WriteArchive(ctx, o.Options, w)
			return err
		})
	}
	if err == nil && o.file != standardOutput {
		g.out.Linef("%s", digest)
	}
	return err
}
