package cli

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"cofferdam.dev/cofferdam/internal/badinput"
)

func (a *app) rootCommand() *cobra.Command {
	root := group(&cobra.Command{
		Use:   "cofferdam",
		Short: "Back up and restore Kubernetes applications",
		Long: `Cofferdam backs up and restores Kubernetes applications, objects and volume data together,
in an encrypted repository. With --repo a command runs on this machine, and nothing needs installing first.
Without it, a command goes through the operator, which also keeps schedules.

Exit status: 0 completed, 1 failed, 2 bad usage or input (nothing was changed), 3 partially failed.`,
		Example: `  export COFFERDAM_REPO=s3://backups/prod COFFERDAM_IMAGE=registry.example/cofferdam:1
  cofferdam repo init --password-file key.txt
  cofferdam backup create shop --include-namespaces shop --password-file key.txt
  cofferdam restore create --from-backup shop --password-file key.txt`,
		PersistentPreRunE: a.settings.complete,
		SilenceErrors:     true,
		SilenceUsage:      true,
		CompletionOptions: cobra.CompletionOptions{DisableDefaultCmd: true},
	}, backupCommands{a}.command(), restoreCommands{a}.command(), scheduleCommands{a}.command(), locationCommands{a}.command(), tenantCommands{a}.command(), repoCommands{a}.command(), filesCommands{a}.command(),
		imageCommands{a}.command(), daemonCommands{a}.relayCommand(), a.versionCommand(), a.completionCommand())
	root.AddCommand(installCommands{a}.installCommand(), installCommands{a}.uninstallCommand(), doctorCommands{a}.command(), migrateCommands{a}.command(), daemonCommands{a}.operatorCommand(), daemonCommands{a}.localStorageCommand())
	root.AddCommand(a.verbFirstCommands()...)
	root.SetHelpCommand(helpCommand())
	root.SetOut(a.out)
	root.SetErr(a.stderr)
	root.SetUsageFunc(printUsage)
	root.SetFlagErrorFunc(flagError)
	a.settings.addFlags(root.PersistentFlags())
	addVeleroGlobalFlags(root.PersistentFlags())
	a.completeNameFlags(root)
	return root
}

// verbFirstCommands are Velero's other spelling: "get backups" for "backup get".
func (a *app) verbFirstCommands() []*cobra.Command {
	var verbs []*cobra.Command
	for name, example := range map[string]string{
		"create": "backup shop --include-namespaces shop", "get": "backups", "describe": "backup shop", "delete": "backup shop",
	} {
		verb := group(&cobra.Command{Use: name, Short: "The same as NOUN " + name, Example: "  cofferdam " + name + " " + example, Hidden: true})
		for _, noun := range []*cobra.Command{backupCommands{a}.command(), restoreCommands{a}.command(), scheduleCommands{a}.command(), locationCommands{a}.command()} {
			if child, _, _ := noun.Find([]string{name}); child != noun {
				noun.RemoveCommand(child)
				child.Use, child.Aliases = noun.Name()+strings.TrimPrefix(child.Use, name), noun.Aliases
				verb.AddCommand(child)
			}
		}
		verbs = append(verbs, verb)
	}
	return verbs
}

// group makes cmd a command that only holds others. Left to itself, cobra answers a
// mistyped subcommand with help and exit status 0.
func group(cmd *cobra.Command, children ...*cobra.Command) *cobra.Command {
	cmd.AddCommand(children...)
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if len(args) > 0 {
			return unknownCommand(cmd, args[0])
		}
		return nil
	}
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if !cmd.HasParent() {
			return cmd.Help()
		}
		return badinput.Errorf("%s needs one of: %s%s", cmd.CommandPath(), strings.Join(commandNames(cmd), ", "), seeHelp(cmd))
	}
	return cmd
}

func commandNames(cmd *cobra.Command) []string {
	var names []string
	for _, child := range cmd.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return names
}

func seeHelp(cmd *cobra.Command) string { return fmt.Sprintf("; see %s --help", cmd.CommandPath()) }

func unknownCommand(cmd *cobra.Command, word string) error {
	if err := refuseVeleroCommand(cmd, word); err != nil {
		return err
	}
	return badinput.Errorf("unknown command %q%s%s", word, badinput.Nearest(word, commandNames(cmd)), seeHelp(cmd))
}

func flagError(cmd *cobra.Command, err error) error {
	if cmd.HasSubCommands() && cmd.Flags().NArg() > 0 {
		return unknownCommand(cmd, cmd.Flags().Arg(0))
	}
	unknown, ok := errors.AsType[*pflag.NotExistError](err)
	if !ok {
		return badinput.Mark(err)
	}
	if err := refuseVeleroFlag(unknown.GetSpecifiedName()); err != nil {
		return err
	}
	if unknown.GetSpecifiedShortnames() != "" {
		return badinput.Mark(err)
	}
	name := "--" + unknown.GetSpecifiedName()
	var names []string
	cmd.Flags().VisitAll(func(flag *pflag.Flag) { names = append(names, "--"+flag.Name) })
	return badinput.Errorf("unknown flag %s%s%s", name, badinput.Nearest(name, names), seeHelp(cmd))
}

// anyNumber is the upper bound of a command that takes a list.
const anyNumber = -1

// takes checks the number of arguments, and that none is empty.
func takes(least, most int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		for _, arg := range args {
			if arg == "" {
				return badinput.Errorf("an argument is empty; usage: %s", cmd.UseLine())
			}
			// "--flag false" would turn the flag on, and take "false" as a name.
			if flag := bareSwitch(cmd); flag != nil && flag.Value.Type() == "bool" && (strings.EqualFold(arg, "true") || strings.EqualFold(arg, "false")) {
				return badinput.Errorf("%q stands alone; give a switch its value with an equals sign, as in --%s=%s", arg, flag.Name, arg)
			}
		}
		if len(args) < least {
			return badinput.Errorf("an argument is missing; usage: %s", cmd.UseLine())
		}
		if most != anyNumber && len(args) > most {
			if flag := bareSwitch(cmd); flag != nil && flag.Value.Type() != "bool" {
				return badinput.Errorf("unexpected argument %q; give --%s its value with an equals sign", args[most], flag.Name)
			}
			return badinput.Errorf("unexpected argument %q; usage: %s", args[most], cmd.UseLine())
		}
		return nil
	}
}

// bareSwitch returns a flag that was given without its optional value, if there is one.
func bareSwitch(cmd *cobra.Command) (bare *pflag.Flag) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.NoOptDefVal != "" && flag.Value.String() == flag.NoOptDefVal {
			bare = flag
		}
	})
	return bare
}
