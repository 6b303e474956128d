package cli

import (
	"path/filepath"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
)

// pluginName returns what a user types to run a program that kubectl knows as a plugin. For any other it is empty.
func pluginName(program string) string {
	name, isPlugin := strings.CutPrefix(strings.TrimSuffix(strings.ToLower(filepath.Base(program)), ".exe"), "kubectl-")
	if !isPlugin {
		return ""
	}
	return "kubectl " + strings.NewReplacer("-", " ", "_", "-").Replace(name)
}

// asPlugin makes the help show commands as they must be typed, and returns what does that to other text.
func asPlugin(root *cobra.Command, name string) (respell func(string) string) {
	if name == "" {
		return func(text string) string { return text }
	}
	// The word is also the name of a namespace, and of an image.
	command := regexp.MustCompile("(-n |--namespace |kubectl |[^\\s(`])?cofferdam (--help|" + strings.Join(commandNames(root), "|") + `|help|create|get|describe|delete)\b`)
	respell = func(text string) string {
		return command.ReplaceAllStringFunc(text, func(match string) string {
			if rest, isCommand := strings.CutPrefix(match, root.Name()); isCommand {
				return name + rest
			}
			return match
		})
	}
	root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: name}
	root.InitDefaultHelpCmd()
	for pending := []*cobra.Command{root}; len(pending) > 0; pending = append(pending[1:], pending[0].Commands()...) {
		pending[0].Long, pending[0].Example = respell(pending[0].Long), respell(pending[0].Example)
	}
	return respell
}
