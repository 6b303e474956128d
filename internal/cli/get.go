package cli

import (
	"cmp"
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/repository"
)

// listing is how get shows one kind.
type listing[T metav1.Object] struct {
	kind    string
	load    func(choice, context.Context, *repository.Repository) ([]T, error)
	columns []string
	row     func(T) []string
}

type objectList[T any] struct {
	metav1.TypeMeta `json:",inline"`

	Items []T `json:"items"`
}

func (a *app) backupGetCommand() *cobra.Command {
	return getCommand(a, listing[*v1alpha1.Backup]{
		kind:    v1alpha1.BackupKind,
		load:    choice.backups,
		columns: []string{"NAME", "STATUS", "ERRORS", "WARNINGS", "CREATED", "EXPIRES", "OBJECTS", "VOLUMES", "DATA"},
		row: func(b *v1alpha1.Backup) []string {
			s := b.Status
			return []string{
				b.Name, string(s.Phase), strconv.Itoa(s.Errors), strconv.Itoa(s.Warnings),
				timeOr(s.StartTimestamp, "-"), timeOr(s.Expiration, "never"),
				strconv.Itoa(s.Objects[v1alpha1.OutcomeCaptured]), strconv.Itoa(s.Volumes[v1alpha1.OutcomeCaptured]), render.Bytes(s.Bytes),
			}
		},
	})
}

func (a *app) restoreGetCommand() *cobra.Command {
	return getCommand(a, listing[*v1alpha1.Restore]{
		kind:    v1alpha1.RestoreKind,
		load:    choice.restores,
		columns: []string{"NAME", "BACKUP", "STATUS", "STARTED", "COMPLETED", "ERRORS", "WARNINGS"},
		row: func(r *v1alpha1.Restore) []string {
			s := r.Status
			return []string{
				r.Name, r.Spec.BackupName, string(s.Phase), timeOr(s.StartTimestamp, "-"), timeOr(s.CompletionTimestamp, "-"),
				strconv.Itoa(s.Errors), strconv.Itoa(s.Warnings),
			}
		},
	})
}

func getCommand[T metav1.Object](a *app, l listing[T]) *cobra.Command {
	noun := strings.ToLower(l.kind)
	cmd := &cobra.Command{
		Use:   "get [NAME...]",
		Short: "List " + noun + "s, newest first",
		Example: fmt.Sprintf(`  cofferdam %s get
  cofferdam %[1]s get -l tier=gold -o json`, noun),
		Args: takes(0, anyNumber),
	}
	var c choice
	var shown labelColumns
	format := addFormatFlag(cmd)
	cmd.Flags().VarP(flagvalue.Selector(&c.selector), "selector", "l", "only "+noun+"s with these labels")
	cmd.Flags().BoolVar(&shown.all, "show-labels", false, "add a column of all labels")
	cmd.Flags().VarP(flagvalue.List("KEYS", &shown.keys), "label-columns", "L", "add a column for each of these labels")

	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		c.names = names
		if err := c.check(); err != nil {
			return err
		}
		return a.withRepository(cmd.Context(), readOnly, func(repo *repository.Repository) error {
			items, err := l.load(c, cmd.Context(), repo)
			switch {
			case err != nil:
				return err
			case format.Structured() && len(names) == 1:
				return a.out.Document(*format, items[0])
			case format.Structured():
				return a.out.Document(*format, objectList[T]{typeMeta(l.kind + "List"), notNil(items)})
			case len(items) == 0:
				a.meter.Noticef("No %ss found.", noun)
			default:
				a.out.Table("", l.rows(items, shown))
			}
			return nil
		})
	}
	return cmd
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
		cells = append(cells, cmp.Or(set[key], "<none>"))
	}
	if c.all {
		cells = append(cells, labels.FormatLabels(set))
	}
	return cells
}
