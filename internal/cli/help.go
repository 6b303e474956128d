package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The headings under which help lists flags.
const (
	sectionOwn         = "Flags"
	sectionRetention   = "Retention"
	sectionFilters     = "Filters"
	sectionChanges     = "Changes on the way"
	sectionInPlace     = "In place"
	sectionVolumes     = "Volumes"
	sectionHooks       = "Hooks"
	sectionSecrets     = "Key and credentials"
	sectionStorage     = "Local storage"
	sectionOperator    = "Operator"
	sectionMaintenance = "Maintenance"
	sectionMetadata    = "Metadata"
	sectionTransfer    = "Transfer"
	sectionMovers      = "Movers"
	sectionSettings    = "Settings"
)

// sections go from what most people need to what few do.
var sections = []string{
	sectionOwn, sectionRetention, sectionFilters, sectionChanges, sectionInPlace, sectionSecrets, sectionStorage, sectionOperator,
	sectionMaintenance, sectionVolumes, sectionHooks, sectionMetadata, sectionTransfer, sectionMovers, sectionSettings,
}

const (
	sectionAnnotation = "section"
	helpWidth         = 120
)

// inSection adds the flags that define makes, under a heading of their own.
func inSection(flags *pflag.FlagSet, heading string, define func(*pflag.FlagSet)) {
	section := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	section.SortFlags = false
	define(section)
	section.VisitAll(func(flag *pflag.Flag) {
		flag.Annotations = map[string][]string{sectionAnnotation: {heading}}
	})
	flags.AddFlagSet(section)
}

// moveToSection puts flags that exist under a heading.
func moveToSection(flags *pflag.FlagSet, heading string, names ...string) {
	for _, name := range names {
		flags.Lookup(name).Annotations = map[string][]string{sectionAnnotation: {heading}}
	}
}

func printUsage(cmd *cobra.Command) error {
	var text strings.Builder
	if cmd.HasAvailableSubCommands() {
		fmt.Fprintf(&text, "Usage:\n  %s COMMAND\n\nCommands:\n", cmd.CommandPath())
		for _, child := range cmd.Commands() {
			if child.IsAvailableCommand() {
				fmt.Fprintf(&text, "  %-17s%s\n", child.Name(), child.Short)
			}
		}
	} else {
		fmt.Fprintf(&text, "Usage:\n  %s\n", cmd.UseLine())
	}
	fmt.Fprintf(&text, "\nExamples:\n%s\n", cmd.Example)
	for _, heading := range sections {
		switch flags := flagsUnder(cmd, heading); {
		case !flags.HasAvailableFlags():
		case heading == sectionSettings && cmd.HasParent():
			fmt.Fprintf(&text, "\n%s, which every command takes and %s --help explains:\n%s", heading, cmd.Root().DisplayName(), wrapNames(flags))
		default:
			fmt.Fprintf(&text, "\n%s:\n%s", heading, flags.FlagUsagesWrapped(helpWidth))
		}
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text.String())
	return err
}

func wrapNames(flags *pflag.FlagSet) string {
	text, line := "", " "
	flags.VisitAll(func(flag *pflag.Flag) {
		if len(line)+len(" --")+len(flag.Name) > helpWidth {
			text, line = text+line+"\n", " "
		}
		line += " --" + flag.Name
	})
	return text + line + "\n"
}

func flagsUnder(cmd *cobra.Command, heading string) *pflag.FlagSet {
	flags := pflag.NewFlagSet(heading, pflag.ContinueOnError)
	flags.SortFlags = false
	add := func(flag *pflag.Flag) {
		section := sectionOwn
		if named := flag.Annotations[sectionAnnotation]; len(named) > 0 {
			section = named[0]
		}
		if section == heading && flag.Name != "help" && !flag.Hidden && flags.Lookup(flag.Name) == nil {
			flags.AddFlag(flag)
		}
	}
	// Flags are defined in the order in which they are best read.
	for _, set := range []*pflag.FlagSet{cmd.Root().PersistentFlags(), cmd.Flags()} {
		set.SortFlags = false
		set.VisitAll(add)
	}
	return flags
}

func helpCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "help [COMMAND...]",
		Short:   "Explain a command",
		Example: "  cofferdam help backup create",
		Args:    cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			topic, rest, err := cmd.Root().Find(args)
			if err != nil {
				return err
			}
			if len(rest) > 0 {
				return unknownCommand(topic, rest[0])
			}
			return topic.Help()
		},
	}
}
