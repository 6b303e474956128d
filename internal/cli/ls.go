package cli

import (
	"context"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/service"
)

type lsOptions struct {
	volume string
	paths  []string
	long   bool
	format *render.Format
}

func (g backupCommands) lsCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "ls NAME",
		Short: "List a backup's objects, or the files of one of its volumes",
		Long: `List a backup's objects, one a line, as resource[.group]/namespace/name.
With --volume, or for a backup made by files backup, list files instead.`,
		Example: `  cofferdam backup ls shop
  cofferdam backup ls shop --volume shop/data --path uploads --long`,
		Args: takes(1, 1),
	}
	o := lsOptions{format: addFormatFlag(cmd)}
	cmd.Flags().Var(flagvalue.Word("NS/CLAIM", &o.volume), "volume", "list this volume's files")
	cmd.Flags().Var(flagvalue.Paths(&o.paths), "path", "only this file or directory; repeat it for more")
	cmd.Flags().BoolVar(&o.long, "long", false, "show each file's type, mode, owner, size and time")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		ctx := cmd.Context()
		return g.readBackup(ctx, args[0], func(b service.Backup) error {
			if o.volume != "" || len(o.paths) > 0 || b.Stored.Recorded().Status.Directory != "" {
				return g.listFiles(ctx, b, o)
			}
			if o.long {
				return badinput.Errorf("--long describes files: name a volume with --volume")
			}
			objects := func(each func(v1alpha1.ObjectRef) error) error { return b.Stored.List(ctx, each) }
			return printEach(g.app, *o.format, "The backup has no objects.", objects, func(ref v1alpha1.ObjectRef) { g.out.Linef("%s", ref) })
		})
	}
	return g.readsBackup(cmd)
}

func (g backupCommands) listFiles(ctx context.Context, b service.Backup, o lsOptions) error {
	volume, err := g.openVolume(ctx, b, o.volume)
	if err != nil {
		return err
	}
	files := func(each func(filetree.File) error) error {
		return fileError(service.ListFiles(ctx, b.Stored, volume, o.paths, g.meter, each))
	}
	return printEach(g.app, *o.format, "The volume is empty.", files, func(f filetree.File) {
		name := render.FileName(f.Path)
		if !o.long {
			g.out.Linef("%s", name)
			return
		}
		if f.LinkTarget != "" {
			name += " -> " + render.FileName(f.LinkTarget)
		}
		g.out.Linef("%-7s %s %5d:%-5d %12d  %s  %s", f.Type, f.Mode, f.UID, f.GID, f.Size, render.Time(f.ModTime), name)
	})
}

// printEach streams what walk visits, so that a long list costs no memory.
func printEach[T any](a *app, format render.Format, none string, walk func(func(T) error) error, show func(T)) error {
	if format.Structured() {
		list := render.NewList[T](a.out, format)
		if err := walk(list.Add); err != nil {
			return err
		}
		return list.Close()
	}
	empty := true
	err := walk(func(item T) error {
		empty = false
		show(item)
		return a.out.Err()
	})
	if err == nil && empty {
		a.meter.Noticef("%s", none)
	}
	return err
}
