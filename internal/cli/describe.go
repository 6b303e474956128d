package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/objects/yamltext"
	"cofferdam.dev/cofferdam/internal/service"
)

// outcomes is a Report whose lists are printed even when they are empty.
type outcomes struct {
	Objects  []v1alpha1.ObjectResult `json:"objects"`
	Volumes  []v1alpha1.VolumeResult `json:"volumes"`
	Dumps    []v1alpha1.DumpResult   `json:"dumps"`
	Hooks    []v1alpha1.HookResult   `json:"hooks"`
	Warnings []string                `json:"warnings"`
	// SharpChanges are rare, and no restore has them.
	SharpChanges []v1alpha1.SharpChange `json:"sharpChanges,omitempty"`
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
	return outcomes{notNil(report.Objects), notNil(report.Volumes), notNil(report.Dumps), notNil(report.Hooks), notNil(report.Warnings), report.SharpChanges}
}

func notNil[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// describeOptions say how much to describe, and how.
type describeOptions struct {
	format  render.Format
	details bool
}

// whole reports whether the reader expects every outcome, and would be misled by a part.
func (o describeOptions) whole() bool { return o.details || o.format.Structured() }

// describeCommand calls describe with the names that were given, or else with those of all that the selector takes.
func describeCommand[T metav1.Object](a *app, noun, short string, list lister[T], describe func(context.Context, []string, describeOptions) error) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "describe [NAME...]",
		Short: short,
		Example: fmt.Sprintf(`  cofferdam %s describe shop
  cofferdam %[1]s describe -l tier=gold`, noun),
		Args:              takes(0, anyNumber),
		ValidArgsFunction: completeNames(a, list),
	}
	var c service.Choice
	var o describeOptions
	cmd.Flags().VarP(describeFormat(&o.format), "output", "o", "table, json or yaml")
	cmd.Flags().VarP(flagvalue.Selector(&c.Selector), "selector", "l", "those with these labels")
	cmd.Flags().BoolVar(&o.details, "details", false, "leave nothing out, as json and yaml never do")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if c.Names = names; o.format.Structured() && len(names) != 1 {
			return badinput.Errorf("-o %s describes one %s at a time, by name", o.format, noun)
		}
		if err := checkChoice(c); err != nil {
			return err
		}
		if len(names) == 0 {
			items, err := list(cmd.Context(), c)
			if err != nil {
				return err
			}
			if names = service.Names(items); len(names) == 0 {
				a.meter.Noticef("No %ss found.", noun)
				return nil
			}
		}
		return describe(cmd.Context(), names, o)
	}
	return cmd
}

func (g backupCommands) describeCommand() *cobra.Command {
	return allowVeleroRepo(describeCommand(g.app, "backup", "Summarise a backup's report", g.services.listBackups,
		func(ctx context.Context, names []string, o describeOptions) error {
			return g.readBackups(ctx, names, func(found []service.Backup) error {
				return g.describeEach(len(found), func(i int) error { return g.describeBackup(ctx, found[i], o) })
			})
		}))
}

func (g restoreCommands) describeCommand() *cobra.Command {
	return describeCommand(g.app, "restore", "Summarise a restore's report", g.services.listRestores,
		func(ctx context.Context, names []string, o describeOptions) error {
			return g.readRestores(ctx, names, func(found []service.Restore) error {
				return g.describeEach(len(found), func(i int) error { return g.describeRestore(ctx, found[i], o) })
			})
		})
}

func (g backupCommands) describeBackup(ctx context.Context, found service.Backup, o describeOptions) (err error) {
	if found.NotFound != nil {
		return found.NotFound
	}
	var report *v1alpha1.Report
	if found.Unreadable == nil {
		report, err = found.Stored.Report(ctx, o.whole())
	}
	if err := cmp.Or(err, g.allowMissingReport(found.Unreadable, o)); err != nil {
		return err
	}
	b := found.Object
	if o.format.Structured() {
		return g.out.Document(o.format, backupDescription{b, listed(report)})
	}
	rows := append(runRows(b.ObjectMeta, b.Status.RunStatus), []string{"Expires:", expiryOf(b)},
		[]string{"Held:", catalog.Hold(b)}, []string{"Directory:", b.Status.Directory}, []string{"Imported from:", b.Status.ImportedFrom})
	if b.Status.KubernetesVersion != "" {
		rows = append(rows, []string{"Cluster:", fmt.Sprintf("%s, Kubernetes %s", b.Status.ClusterName, b.Status.KubernetesVersion)})
	}
	if err := printHeading(g.out, rows, b.Spec); err != nil {
		return err
	}
	g.printSummary(v1alpha1.BackupKind, service.Result{Name: b.Name, Status: b.Status.RunStatus, Report: report, Unrecorded: g.settings.veleroRepo != ""}, o.details)
	return nil
}

func (g restoreCommands) describeRestore(ctx context.Context, found service.Restore, o describeOptions) (err error) {
	if found.NotFound != nil {
		return found.NotFound
	}
	var report *v1alpha1.Report
	if found.Unreadable == nil {
		report, err = found.Stored.Report(ctx)
	}
	if err := cmp.Or(err, g.allowMissingReport(found.Unreadable, o)); err != nil {
		return err
	}
	r := found.Object
	if o.format.Structured() {
		return g.out.Document(o.format, restoreDescription{r, listed(report)})
	}
	if err := printHeading(g.out, append(runRows(r.ObjectMeta, r.Status.RunStatus), []string{"Backup:", r.Status.BackupName}), r.Spec); err != nil {
		return err
	}
	g.printSummary(v1alpha1.RestoreKind, service.Result{Name: r.Name, Status: r.Status.RunStatus, Report: report}, o.details)
	return nil
}

// allowMissingReport lets a summary go ahead without a report that does not exist, or that this user cannot read.
func (c *console) allowMissingReport(unreadable error, o describeOptions) error {
	switch {
	case unreadable == nil || errors.Is(unreadable, service.ErrNoRecord):
		return nil
	case o.whole() || errors.Is(unreadable, context.Canceled):
		return unreadable
	default:
		c.meter.Noticef("Warning: only counts are shown, as the report cannot be read: %v", unreadable)
		return nil
	}
}

func metaRows(meta metav1.ObjectMeta) [][]string {
	annotations := maps.Clone(meta.Annotations)
	delete(annotations, corev1.LastAppliedConfigAnnotation)
	return [][]string{
		{"Name:", meta.Name},
		{"UID:", string(meta.UID)},
		{"Labels:", labels.Set(meta.Labels).String()},
		{"Annotations:", labels.Set(annotations).String()},
	}
}

func runRows(meta metav1.ObjectMeta, status v1alpha1.RunStatus) [][]string {
	return append(metaRows(meta),
		[]string{"Phase:", phaseOf(status)},
		[]string{"Reason:", cmp.Or(strings.Join(status.ValidationErrors, "; "), status.FailureReason)},
		[]string{"Progress:", progressOf(status)},
		[]string{"Started:", timeOr(status.StartTimestamp, "")},
		[]string{"Ended:", timeOr(status.CompletionTimestamp, "")})
}

// progressOf says where an operator's run stands, until it has ended.
func progressOf(status v1alpha1.RunStatus) string {
	if status.Phase.Final() {
		return ""
	}
	p := status.Progress
	parts := []string{cmp.Or(service.Doing(status), p.Step)}
	if done := p.ItemsBackedUp + p.ItemsRestored; done > 0 {
		parts = append(parts, render.Count(done, "object"))
	}
	if p.TotalBytes > 0 {
		parts = append(parts, render.Bytes(p.BytesDone)+" of "+render.Bytes(p.TotalBytes))
	}
	return strings.TrimPrefix(strings.Join(parts, ", "), ", ")
}

// printHeading shows the rows that have a value, and the spec as YAML, so that it never lags behind the spec's fields.
func printHeading[S v1alpha1.BackupSpec | v1alpha1.RestoreSpec](out *render.Printer, rows [][]string, spec S) error {
	text, err := yamltext.Marshal(spec)
	if err != nil {
		return fmt.Errorf("encode the spec: %w", err)
	}
	out.Table("", slices.DeleteFunc(rows, func(row []string) bool { return row[1] == "" }))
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
