package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// The headings under which help lists flags, in order.
const (
	sectionOwn      = "Flags"
	sectionKeep     = "Retention"
	sectionCare     = "Maintenance"
	sectionFilters  = "Filters"
	sectionChanges  = "Changes on the way"
	sectionTransfer = "Transfer"
	sectionMovers   = "Movers"
	sectionSettings = "Settings"
)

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
	for _, heading := range []string{sectionOwn, sectionKeep, sectionCare, sectionFilters, sectionChanges, sectionTransfer, sectionMovers, sectionSettings} {
		if flags := flagsUnder(cmd, heading); flags.HasAvailableFlags() {
			fmt.Fprintf(&text, "\n%s:\n%s", heading, flags.FlagUsagesWrapped(helpWidth))
		}
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text.String())
	return err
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
