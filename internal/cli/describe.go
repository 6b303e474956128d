package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/archive"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// outcomes is a Report whose lists are printed even when they are empty.
type outcomes struct {
	Objects  []v1alpha1.ObjectResult `json:"objects"`
	Volumes  []v1alpha1.VolumeResult `json:"volumes"`
	Warnings []string                `json:"warnings"`
}

type backupDescription struct {
	Backup *v1alpha1.Backup `json:"backup"`
	outcomes
}

type restoreDescription struct {
	Restore *v1alpha1.Restore `json:"restore"`
	outcomes
}

func listed(report *v1alpha1.Report) outcomes {
	if report == nil {
		report = &v1alpha1.Report{}
	}
	return outcomes{notNil(report.Objects), notNil(report.Volumes), notNil(report.Warnings)}
}

func notNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// printResult prints the summary that ends a run.
func (a *app) printResult(kind, name string, status v1alpha1.RunStatus, report *v1alpha1.Report, details bool) {
	took := ""
	if status.StartTimestamp != nil && status.CompletionTimestamp != nil {
		took = " in " + render.Duration(status.CompletionTimestamp.Sub(status.StartTimestamp.Time))
	}
	a.out.Linef("%s %s: %s%s", kind, name, status.Phase, took)
	a.printSummary(kind, name, status, report, details)
}

func (a *app) printSummary(kind, name string, status v1alpha1.RunStatus, report *v1alpha1.Report, details bool) {
	a.out.Summary(render.Summary{
		Status: status, Report: report, Details: details,
		DetailsCommand: fmt.Sprintf("cofferdam %s describe %s --details", strings.ToLower(kind), name),
	})
}

type describer func(ctx context.Context, repo *repository.Repository, name string, format render.Format, details bool) error

func (a *app) describeCommand(noun string, describe describer) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe NAME...",
		Short: "Summarise a " + noun + "'s report",
		Example: fmt.Sprintf(`  cofferdam %s describe shop
  cofferdam %[1]s describe shop --details`, noun),
		Args: takes(1, anyNumber),
	}
	format := addFormatFlag(cmd)
	details := cmd.Flags().Bool("details", false, "list every object's outcome, as json and yaml always do")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if format.Structured() && len(names) > 1 {
			return usage.Errorf("-o %s describes one %s at a time", *format, noun)
		}
		return a.withRepository(cmd.Context(), readOnly, func(repo *repository.Repository) error {
			for i, name := range names {
				if i > 0 {
					a.out.Blank()
				}
				if err := describe(cmd.Context(), repo, name, *format, *details); err != nil {
					return err
				}
			}
			return nil
		})
	}
	return cmd
}

func (a *app) backupDescribeCommand() *cobra.Command {
	return a.describeCommand("backup", a.describeBackup)
}

func (a *app) restoreDescribeCommand() *cobra.Command {
	return a.describeCommand("restore", a.describeRestore)
}

func (a *app) describeBackup(ctx context.Context, repo *repository.Repository, name string, format render.Format, details bool) error {
	stored, err := archive.OpenBackup(ctx, repo, name)
	if err != nil {
		return err
	}
	report, err := stored.Report(ctx, details || format.Structured())
	if err != nil {
		return err
	}
	b := &stored.Record.Backup
	if format.Structured() {
		return a.out.Document(format, backupDescription{b, listed(report)})
	}
	rows := append(runRows(b.ObjectMeta, b.Status.RunStatus), []string{"Expires:", timeOr(b.Status.Expiration, "never")})
	if b.Status.Directory != "" {
		rows = append(rows, []string{"Directory:", b.Status.Directory})
	} else {
		rows = append(rows, []string{"Cluster:", fmt.Sprintf("%s, Kubernetes %s", b.Status.ClusterName, b.Status.KubernetesVersion)})
	}
	if err := printHeading(a.out, rows, b.Spec); err != nil {
		return err
	}
	a.printSummary("Backup", b.Name, b.Status.RunStatus, report, details)
	return nil
}

func (a *app) describeRestore(ctx context.Context, repo *repository.Repository, name string, format render.Format, details bool) error {
	stored, err := archive.OpenRestore(ctx, repo, name)
	if err != nil {
		return err
	}
	report, err := stored.Report(ctx)
	if err != nil {
		return err
	}
	r := &stored.Record.Restore
	if format.Structured() {
		return a.out.Document(format, restoreDescription{r, listed(report)})
	}
	if err := printHeading(a.out, runRows(r.ObjectMeta, r.Status.RunStatus), r.Spec); err != nil {
		return err
	}
	a.printSummary("Restore", r.Name, r.Status.RunStatus, report, details)
	return nil
}

func runRows(meta metav1.ObjectMeta, status v1alpha1.RunStatus) [][]string {
	var rows [][]string
	for _, row := range [][]string{
		{"Name:", meta.Name},
		{"UID:", string(meta.UID)},
		{"Labels:", labels.Set(meta.Labels).String()},
		{"Annotations:", labels.Set(meta.Annotations).String()},
		{"Phase:", string(status.Phase)},
		{"Reason:", status.FailureReason},
		{"Started:", timeOr(status.StartTimestamp, "")},
		{"Ended:", timeOr(status.CompletionTimestamp, "")},
	} {
		if row[1] != "" {
			rows = append(rows, row)
		}
	}
	return rows
}

// printHeading shows the spec as YAML, so that it never lags behind the spec's fields.
func printHeading[S v1alpha1.BackupSpec | v1alpha1.RestoreSpec](out *render.Printer, rows [][]string, spec S) error {
	text, err := yaml.Marshal(spec)
	if err != nil {
		return fmt.Errorf("encode the spec: %w", err)
	}
	out.Table("", rows)
	if string(text) != "{}\n" {
		out.Linef("Spec:")
		out.Indented("  ", string(text))
	}
	out.Blank()
	return nil
}

func timeOr(t *metav1.Time, otherwise string) string {
	if t == nil {
		return otherwise
	}
	return render.Time(t.Time)
}
