package cli

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/engine/tenant"
	"cofferdam.dev/cofferdam/internal/service"
)

// listing is how get shows one kind.
type listing[T metav1.Object] struct {
	kind string
	// command is the noun on the command line.
	command string
	columns []string
	row     func(T) []string
}

type objectList[T any] struct {
	metav1.TypeMeta `json:",inline"`

	Items []T `json:"items"`
}

func backupListing() listing[*v1alpha1.Backup] {
	return listing[*v1alpha1.Backup]{
		kind: v1alpha1.BackupKind, command: "backup",
		columns: []string{"NAME", "STATUS", "ERRORS", "WARNINGS", "CREATED", "EXPIRES", "OBJECTS", "VOLUMES", "DATA", "LOCATION", "HELD"},
		row: func(b *v1alpha1.Backup) []string {
			s := b.Status
			return []string{
				b.Name, phaseOf(s.RunStatus), strconv.Itoa(s.Errors), strconv.Itoa(s.Warnings),
				timeOr(s.StartTimestamp, "-"), expiryOf(b),
				strconv.Itoa(s.Objects[v1alpha1.OutcomeCaptured]), strconv.Itoa(s.Volumes[v1alpha1.OutcomeCaptured]), render.Bytes(s.Bytes),
				cmp.Or(b.Labels[v1alpha1.LocationLabel], b.Spec.StorageLocation, "-"), strconv.FormatBool(catalog.Hold(b) != ""),
			}
		},
	}
}

func restoreListing() listing[*v1alpha1.Restore] {
	return listing[*v1alpha1.Restore]{
		kind: v1alpha1.RestoreKind, command: "restore",
		columns: []string{"NAME", "BACKUP", "STATUS", "STARTED", "COMPLETED", "ERRORS", "WARNINGS"},
		row: func(r *v1alpha1.Restore) []string {
			s := r.Status
			return []string{
				r.Name, cmp.Or(s.BackupName, r.Spec.BackupName, "-"), phaseOf(s.RunStatus), timeOr(s.StartTimestamp, "-"), timeOr(s.CompletionTimestamp, "-"),
				strconv.Itoa(s.Errors), strconv.Itoa(s.Warnings),
			}
		},
	}
}

func phaseOf(status v1alpha1.RunStatus) string {
	return string(service.PhaseOf(status))
}

// expiryOf promises "never" only of a backup that no schedule's rules can let go.
func expiryOf(b *v1alpha1.Backup) string {
	switch {
	case !b.Status.Phase.Final():
		return timeOr(b.Status.Expiration, "-")
	case catalog.ScheduleOf(b) != "":
		return timeOr(b.Status.Expiration, "by-schedule")
	default:
		return timeOr(b.Status.Expiration, "never")
	}
}

func (g backupCommands) getCommand() *cobra.Command {
	var expired map[*v1alpha1.Backup]bool
	l := backupListing()
	row, status, expires := l.row, slices.Index(l.columns, "STATUS"), slices.Index(l.columns, "EXPIRES")
	l.row = func(b *v1alpha1.Backup) []string {
		cells := row(b)
		if len(b.Status.SharpChanges) > 0 {
			cells[status] += " (sharp change)"
		}
		if tenant.IsPart(b) {
			cells[slices.Index(l.columns, "LOCATION")] = "(administrator's)"
		}
		if expired[b] {
			cells[expires] += " (expired)"
		}
		return cells
	}
	return allowVeleroRepo(getCommand(g.app, l, "List backups, newest first", func(ctx context.Context, c service.Choice) ([]*v1alpha1.Backup, error) {
		chosen, err := g.services.forReading(ctx)
		if err != nil {
			return nil, err
		}
		all, err := chosen.ListBackups(ctx, service.Choice{}) // Whether one has expired depends on the others.
		if err != nil {
			return nil, err
		}
		expired = chosen.Expired(ctx, all)
		return service.Choose(c, "backup", all)
	}))
}

func (g restoreCommands) getCommand() *cobra.Command {
	return getCommand(g.app, restoreListing(), "List restores, newest first", g.services.listRestores)
}

func getCommand[T metav1.Object](a *app, l listing[T], short string, list lister[T]) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "get [NAME...]",
		Short: short,
		Example: fmt.Sprintf(`  cofferdam %s get
  cofferdam %[1]s get -l tier=gold -o json`, l.command),
		Args:              takes(0, anyNumber),
		ValidArgsFunction: completeNames(a, list),
	}
	var c service.Choice
	format := addFormatFlag(cmd)
	cmd.Flags().VarP(flagvalue.Selector(&c.Selector), "selector", "l", "only those with these labels")
	shown := addLabelColumnFlags(cmd.Flags())

	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		c.Names = names
		if err := checkChoice(c); err != nil {
			return err
		}
		switch items, err := list(cmd.Context(), c); {
		case err != nil:
			return err
		case format.Structured() && len(names) == 1 && len(items) == 1:
			return a.out.Document(*format, items[0])
		case format.Structured():
			return a.out.Document(*format, objectList[T]{typeMeta(l.kind + "List"), notNil(items)})
		case len(items) == 0:
			a.meter.Noticef("No %ss found.", l.command)
		default:
			a.out.Table("", l.rows(items, *shown))
		}
		return nil
	}
	return cmd
}

// printNew is -o on a create command.
func printNew[T metav1.Object](a *app, l listing[T], object T, f *createFlags) error {
	object.SetNamespace(a.settings.env().Namespace)
	if f.format.Structured() {
		return a.out.Document(*f.format, object)
	}
	a.out.Table("", l.rows([]T{object}, *f.shown))
	a.meter.Noticef("Nothing was submitted; leave out -o to do that.")
	return nil
}

func (l listing[T]) rows(items []T, shown labelColumns) [][]string {
	rows := [][]string{append(l.columns, shown.headings()...)}
	for _, item := range items {
		rows = append(rows, append(l.row(item), shown.cells(item.GetLabels())...))
	}
	return rows
}

type labelColumns struct {
	keys []string
	all  bool
}

func addLabelColumnFlags(flags *pflag.FlagSet) *labelColumns {
	c := &labelColumns{}
	flags.BoolVar(&c.all, "show-labels", false, "add a column of all labels")
	flags.VarP(flagvalue.List("KEYS", &c.keys), "label-columns", "L", "add a column for each of these labels")
	return c
}

func (c labelColumns) headings() (headings []string) {
	for _, key := range c.keys {
		headings = append(headings, strings.ToUpper(key))
	}
	if c.all {
		headings = append(headings, "LABELS")
	}
	return headings
}

func (c labelColumns) cells(set labels.Set) (cells []string) {
	for _, key := range c.keys {
		cells = append(cells, cmp.Or(service.WithVeleroLabels(set)[key], "<none>"))
	}
	if c.all {
		cells = append(cells, labels.FormatLabels(set))
	}
	return cells
}
