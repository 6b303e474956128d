package cli

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"path"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

func (g repoCommands) verifyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "verify",
		Short: "Check that every backup can be restored",
		Long: `Check the records, keys, indexes and directories, and that every pack is there, as the store has them.
With --read-data, also read and authenticate the data. Damage is listed with the backups, objects and
files that it affects, and the exit status is 1.
What has a second copy is mended. Damaged data is marked, so that the next backup uploads it again.
With --mend-from, what is lost is taken from a copy and checked. Only damage that is left then gives status 1.`,
		Example: `  cofferdam repo verify
  cofferdam repo verify --read-data=10 -o json
  cofferdam repo verify --read-data --mend-from /mnt/usb/backups`,
		Args: takes(0, 0),
	}
	format, percent := addFormatFlag(cmd), addReadDataFlag(cmd)
	onlyRead := cmd.Flags().Bool("read-only", false, "mend and mark nothing")
	from := addMendFlags(cmd.Flags())
	g.settings.addLimitFlags(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		request := service.Verification{ReadDataPercent: *percent, OnlyRead: *onlyRead}
		switch {
		case from.url == "" && from.passwordFile+from.credentialsFile+from.caFile != "":
			return badinput.Errorf("say where the copy is, with --mend-from URL")
		case from.url != "" && *onlyRead:
			return badinput.Errorf("--read-only mends nothing: leave it out, or --mend-from")
		case from.url != "":
			config, err := from.config()
			if err != nil {
				return err
			}
			request.MendFrom = &config
		}
		chosen, err := g.services.choose(cmd.Context(), *onlyRead)
		if err != nil {
			return err
		}
		result, err := chosen.VerifyRepository(cmd.Context(), request)
		return errors.Join(g.printVerification(result, *percent, *format), err)
	}
	return cmd
}

func addMendFlags(flags *pflag.FlagSet) *copyTarget {
	from := &copyTarget{flag: "--mend-from", noun: "copy", lock: new(repository.ObjectLock)}
	flags.Var(flagvalue.Word("URL", &from.url), "mend-from", "a copy of this repository, or its original, written as for --repo")
	flags.Var(flagvalue.Path("FILE", &from.passwordFile), "mend-from-password-file", "the copy's key, if it is not this repository's")
	flags.Var(flagvalue.Path("FILE", &from.credentialsFile), "mend-from-credentials-file", "credentials for the copy's store, in its provider's format")
	flags.Var(flagvalue.Path("FILE", &from.caFile), "mend-from-cacert", "certificate authorities to trust for the copy's store, in place of --cacert")
	return from
}

func addReadDataFlag(cmd *cobra.Command) *int {
	percent := new(int)
	cmd.Flags().VarPF(flagvalue.Func("PERCENT", func(text string) error {
		n, err := strconv.ParseFloat(strings.TrimSpace(strings.TrimSuffix(strings.TrimSpace(text), "%")), 64)
		if err != nil || math.IsNaN(n) || n < 0 || n > 100 {
			return errors.New("use a percentage from 0 to 100, as in --read-data=10")
		}
		*percent = int(math.Ceil(n))
		return nil
	}), "read-data", "", "also read the data: all of it, or with =10 a tenth").NoOptDefVal = "100"
	return percent
}

// printVerification prints nothing if there is no result.
func (c *console) printVerification(result *repository.VerifyResult, percent int, format render.Format) error {
	switch report := explainVerification(result); {
	case report == nil:
	case format.Structured():
		return c.out.Document(format, report)
	default:
		c.printVerifyReport(*report, percent)
	}
	return nil
}

func explainVerification(result *repository.VerifyResult) *verifyReport {
	if result == nil {
		return nil
	}
	report := &verifyReport{VerifyResult: *result}
	for _, damaged := range result.Damaged {
		report.Damaged = append(report.Damaged, explainDamage(damaged))
	}
	return report
}

// verifyReport is a result whose losses are in the user's terms, and not paths in snapshots.
type verifyReport struct {
	repository.VerifyResult

	Damaged []damagedBackup `json:"damaged,omitempty"`
}

type damagedBackup struct {
	repository.DamagedBackup

	Losses []loss `json:"losses,omitempty"`
}

// loss is a file of a volume, a dump, or some objects, or else what Description says.
type loss struct {
	Volume      string `json:"volume,omitempty"`
	Dump        string `json:"dump,omitempty"`
	Path        string `json:"path,omitempty"`
	Resource    string `json:"resource,omitempty"`
	Namespace   string `json:"namespace,omitempty"`
	Description string `json:"description"`
}

func explainDamage(d repository.DamagedBackup) damagedBackup {
	explained := damagedBackup{DamagedBackup: d}
	for _, l := range d.Losses {
		switch l.Source.Kind {
		case repository.SourceVolume, repository.SourceFiles:
			explained.Losses = append(explained.Losses, lossOfFile(l))
		case repository.SourceDump:
			pod := path.Join(l.Source.Namespace, l.Source.Name)
			explained.Losses = append(explained.Losses, loss{Dump: pod, Description: "the dump of " + pod})
		default:
			explained.Losses = append(explained.Losses, lossOfObjects(l))
		}
	}
	return explained
}

func lossOfFile(l repository.Loss) loss {
	volume := path.Join(l.Source.Namespace, l.Source.Name)
	file, isData := filetree.PathInVolume(l.Path)
	if !isData {
		return loss{Volume: volume, Description: fmt.Sprintf("the list of the files in %s, or a part of it", volume)}
	}
	kind := "file"
	if l.Directory {
		kind = "directory"
	}
	return loss{Volume: volume, Path: file, Description: fmt.Sprintf("%s %s in %s", kind, render.FileName(file), volume)}
}

func lossOfObjects(l repository.Loss) loss {
	part, holdsObjects := archive.PartAt(l.Path)
	if !holdsObjects || l.Source.Kind == repository.SourceRestore {
		return loss{Description: cmp.Or(l.Path, "its report and log")}
	}
	return loss{Resource: part.Resource, Namespace: part.Namespace, Description: part.String()}
}

func (c *console) printVerifyReport(report verifyReport, percent int) {
	for _, problem := range report.Mended {
		c.out.Linef("Found and mended: %s", problem.Message)
	}
	for _, problem := range report.Problems {
		c.out.Linef("Problem: %s", problem.Message)
	}
	for _, d := range report.Damaged {
		if d.Name == "" {
			c.out.Linef("%s %s cannot be read at all.", d.Kind, d.UID)
			continue
		}
		c.out.Linef("%s %q has lost:", d.Kind, d.Name)
		for _, l := range d.Losses {
			c.out.Linef("  %s", l.Description)
		}
		if d.MoreLosses > 0 {
			c.out.Linef("  and %s more", render.Number(d.MoreLosses))
		}
	}
	c.printLabelled("Mended", report.Repairs)
	c.printLabelled("Warning", report.Warnings)
	if len(report.Problems) > 0 {
		return
	}
	checked := fmt.Sprintf("No damage in %s of %s.", render.Count(report.Backups, "backup"), render.Count(report.Chunks, "chunk"))
	if percent == 0 {
		c.out.Linef("%s The data itself was not read: --read-data does that.", checked)
	} else {
		c.out.Linef("%s Read %s, or %d%% of the data.", checked, render.Bytes(report.ReadBytes), percent)
	}
	switch read := report.DataRead; {
	case read == nil || percent == 100:
	case read.Since.IsZero():
		c.out.Linef("So far %d%% of it has had its turn. The next verification goes on from there.", read.Percent)
	default:
		c.out.Linef("All of it has been read since %s.", render.Time(read.Since))
	}
}
