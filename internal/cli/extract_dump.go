package cli

import (
	"context"
	"io"
	"os"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
)

func (e *extraction) checkDumpTarget() error {
	info, err := os.Lstat(e.target)
	switch {
	case e.volume != "" || len(e.Paths) > 0:
		return badinput.Errorf("--dump does not go with --volume or --path")
	case e.target == "":
		return badinput.Errorf("name a file to write to with --to, or - for standard output")
	case e.target == standardOutput && e.format.Structured():
		return badinput.Errorf("--to - gives standard output to the dump, so it does not go with --output")
	case e.target == standardOutput && e.stdoutIsTerminal:
		return badinput.Errorf("a dump is not for a terminal; pipe it, or name a file with --to")
	case e.target == standardOutput || err != nil: // writing reports any fault
		return nil
	case !info.Mode().IsRegular():
		return badinput.Errorf("%s exists and is not a regular file; for standard output, use --to -", e.target)
	case !e.Overwrite:
		return badinput.Errorf("%s exists; --overwrite replaces it", e.target)
	}
	return nil
}

func (e *extraction) extractDump(ctx context.Context, backup, pod string) error {
	if err := e.checkDumpTarget(); err != nil {
		return err
	}
	started := time.Now()
	return e.readBackup(ctx, backup, func(b service.Backup) error {
		var dump v1alpha1.DumpResult
		err := e.writeOutput(e.target, e.Overwrite, func(out io.Writer) (err error) {
			dump, err = b.Stored.ExtractDump(ctx, pod, out, e.meter)
			return err
		})
		switch {
		case err != nil || e.target == standardOutput:
			return err
		case e.format.Structured():
			return e.out.Document(*e.format, dump)
		}
		e.out.Linef("Extracted the dump of %s (%s) to %s in %s.", dump, render.Bytes(dump.Bytes), e.target, render.Duration(time.Since(started)))
		return nil
	})
}
