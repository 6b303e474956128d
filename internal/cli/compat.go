package cli

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
)

// This file has the parts of Velero's command line that mean nothing here, or less. Each is refused with what to use instead.

const useSnapshotClasses = "volumes are snapshotted through CSI, so choose a VolumeSnapshotClass with --snapshot-class DRIVER=CLASS"

// refuseVeleroCommand returns nil for a word that is no command of Velero's in that place.
func refuseVeleroCommand(parent *cobra.Command, word string) error {
	advice := map[string]string{
		"snapshot-location": useSnapshotClasses + ", on a backup, a schedule or a backup location",
		"plugin":            "S3, GCS, Azure and CSI snapshots are built in; for other work use --hooks-file or --resource-modifier-file",
		"client":            "settings come from flags and variables, such as COFFERDAM_NAMESPACE and COFFERDAM_CACERT",
		"debug":             "use cofferdam doctor, and describe --details and logs of the run",
		"bug":               "report it with the output of cofferdam version and cofferdam doctor",
	}[strings.TrimSuffix(word, "s")]
	if parent.Name() == "repo" && word == "get" {
		advice = "each location is one repository: use cofferdam repo info, or cofferdam backup-location get"
	}
	if advice == "" {
		return nil
	}
	return badinput.Errorf("Velero's %q has no counterpart: %s", word, advice)
}

// logFlags are those of the logging library, which Velero has on every command.
var logFlags = []string{
	"add_dir_header", "alsologtostderr", "log_backtrace_at", "log_dir", "log_file", "log_file_max_size", "logtostderr",
	"one_output", "skip_headers", "skip_log_headers", "stderrthreshold", "v", "vmodule",
}

// refuseVeleroFlag returns nil for an unknown flag that Velero does not have either.
func refuseVeleroFlag(name string) error {
	var advice string
	switch {
	case name == "volume-snapshot-locations":
		advice = useSnapshotClasses
	case slices.Contains(logFlags, name):
		advice = "leave it out; a run's log is in backup logs or restore logs, and cofferdam install --log-level sets the operator's"
	default:
		return nil
	}
	return badinput.Errorf("Velero's --%s has no counterpart: %s", name, advice)
}

// addVeleroGlobalFlags accepts the values that ask for what happens anyway.
func addVeleroGlobalFlags(flags *pflag.FlagSet) {
	addFixedSwitch(flags, "colorized", false, "the output has no colour, so leave it out")
	addFixedSwitch(flags, "insecure-skip-tls-verify", false, "the store's certificate is always checked; give its authority with --cacert")
	flags.VarPF(flagvalue.Func("NAMES", func(text string) error {
		for feature := range strings.SplitSeq(text, ",") {
			if feature = strings.TrimSpace(feature); feature != "EnableCSI" && feature != "EnableAPIGroupVersions" {
				return fmt.Errorf("there is no feature %q; EnableCSI and EnableAPIGroupVersions are always on, so leave the flag out", feature)
			}
		}
		return nil
	}), "features", "", "").Hidden = true
}

// addFixedSwitch adds a switch that can have only one value.
func addFixedSwitch(flags *pflag.FlagSet, name string, always bool, advice string) {
	flag := flags.VarPF(flagvalue.Func("bool", func(text string) error {
		if value, err := strconv.ParseBool(strings.TrimSpace(text)); err != nil || value != always {
			return errors.New(advice)
		}
		return nil
	}), name, "", "")
	flag.Hidden, flag.NoOptDefVal = true, "true"
}

// addDataMoverFlag accepts Velero's name for the mover that is built in.
func addDataMoverFlag(flags *pflag.FlagSet) {
	flags.VarPF(flagvalue.Func("NAME", func(text string) error {
		if !strings.EqualFold(strings.TrimSpace(text), "velero") {
			return errors.New("there is only the built-in mover: leave the flag out, or keep data in its snapshots with --snapshot-move-data=false")
		}
		return nil
	}), "data-mover", "", "").Hidden = true
}

// describeFormat is -o with Velero's word for a description that people read.
func describeFormat(format *render.Format) pflag.Value {
	return flagvalue.Func(format.Type(), func(text string) error {
		if strings.EqualFold(strings.TrimSpace(text), "plaintext") {
			text = string(render.Table)
		}
		return format.Set(text)
	})
}

const veleroRepoAnnotation = "velero-repo"

// allowVeleroRepo marks a command that can read Velero's bucket.
func allowVeleroRepo(cmd *cobra.Command) *cobra.Command {
	cmd.Annotations = map[string]string{veleroRepoAnnotation: "true"}
	return cmd
}

// checkVeleroRepo keeps a command that was aimed at Velero's backup from acting on ours of the same name.
func (s *settings) checkVeleroRepo(cmd *cobra.Command) error {
	migrating := strings.HasPrefix(cmd.CommandPath(), cmd.Root().DisplayName()+" migrate")
	switch {
	case s.veleroRepo == "" && !migrating:
		return s.refuse("it goes with --velero-repo", "velero-password-file")
	case migrating:
		return nil
	case cmd.Annotations[veleroRepoAnnotation] == "":
		return badinput.Errorf("--velero-repo is only read, by backup get, describe, logs, ls, extract, diff, download and verify --restore, restore create and migrate backups")
	default:
		return s.refuse("the backups come from --velero-repo", "storage-location")
	}
}
