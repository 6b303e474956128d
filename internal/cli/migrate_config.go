package cli

import (
	"context"
	"io"
	"slices"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service/direct"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
	"cofferdam.dev/cofferdam/internal/velero/convert"
)

func (g migrateCommands) migrateConfigCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "config",
		Short: "Turn Velero's Schedules, locations and ConfigMaps into Cofferdam's",
		Long: `Turn Velero's Schedules, storage locations, and policy, modifier, mapping, repository and node-agent ConfigMaps
into Cofferdam's. They are printed as YAML, and each setting that has no equivalent is listed on standard error.
The default location gets the repository of --repo. Any other gets one beside Velero's.`,
		Example: `  cofferdam migrate config --velero-namespace velero > cofferdam.yaml
  cofferdam migrate config -f schedules.yaml -f node-agent.json
  cofferdam migrate config --apply`,
		Args: takes(0, 0),
	}
	var m direct.ConfigMigration
	var files []string
	format := addFormatFlag(cmd)
	cmd.Flags().Var(flagvalue.Word("NAME", &m.VeleroNamespace), "velero-namespace", `Velero's namespace in the cluster; "velero" if unset`)
	cmd.Flags().VarP(flagvalue.Paths(&files), "filename", "f", "read this file, or - for standard input, instead of a cluster; repeat it for more")
	cmd.Flags().BoolVar(&m.Apply, "apply", false, "create the objects in the cluster instead of printing them; replaces nothing")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if len(files) > 0 && m.VeleroNamespace != "" {
			return badinput.Errorf("give --velero-namespace or --filename, not both")
		}
		return g.migrateConfig(cmd.Context(), m, files, *format)
	}
	return cmd
}

func (g migrateCommands) migrateConfig(ctx context.Context, m direct.ConfigMigration, files []string, format render.Format) (err error) {
	if g.settings.repo != "" {
		if m.Repo, err = repository.ParseLocation(g.settings.repo); err != nil {
			return err
		}
	}
	m.FromFiles = len(files) > 0
	if m.Manifests, err = g.readManifests(files); err != nil {
		return err
	}
	config, results, err := direct.New(g.services.directOptions()).MigrateConfig(ctx, m)
	switch {
	case err != nil:
	case m.Apply:
		err = g.printApplied(results, format)
	default:
		err = g.printConfig(config, format)
	}
	if err == nil && !config.Complete() {
		return errPartial
	}
	return err
}

func (g migrateCommands) readManifests(files []string) (manifests []convert.Manifest, err error) {
	for _, file := range files {
		var text string
		if file == "-" {
			file = "stdin"
			text, err = readText(g.stdin)
		} else {
			text, err = userfile.Read(file)
		}
		if err != nil {
			return nil, err
		}
		found, err := convert.FromFile(file, text)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, found...)
	}
	return manifests, nil
}

func readText(in io.Reader) (string, error) {
	data, err := io.ReadAll(io.LimitReader(in, userfile.MaxSize+1))
	if err != nil {
		return "", err
	}
	return userfile.Text(data)
}

// printConfig prints what kubectl applies: a List in JSON, and otherwise YAML documents.
func (g migrateCommands) printConfig(config *convert.Config, format render.Format) error {
	if format == render.JSON {
		return g.out.Document(format, struct {
			metav1.TypeMeta `json:",inline"`

			Items []metav1.Object `json:"items"`
		}{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, config.Objects()})
	}
	for _, object := range config.Objects() {
		g.out.Linef("---")
		if err := g.out.Document(render.YAML, object); err != nil {
			return err
		}
	}
	return nil
}

func (g migrateCommands) printApplied(results []v1alpha1.ObjectResult, format render.Format) (err error) {
	if format.Structured() {
		err = g.out.Document(format, v1alpha1.Report{Objects: results})
	} else {
		var rows [][]string
		for _, result := range results {
			rows = append(rows, []string{string(result.Outcome), result.String(), result.Message})
		}
		g.out.Table("", rows)
	}
	if err == nil && slices.ContainsFunc(results, func(r v1alpha1.ObjectResult) bool { return r.Outcome == v1alpha1.OutcomeFailed }) {
		return errPartial
	}
	return err
}
