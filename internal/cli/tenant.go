package cli

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/operator"
)

// tenantCommands are `cofferdam tenant`.
type tenantCommands struct{ *app }

func (g tenantCommands) command() *cobra.Command {
	remove, _ := newDeleteCommand(g.app, "tenant", "Take back a namespace's limits and hand-overs; its backups stay",
		g.list, g.services.onlyOperator, (*operator.Service).PlanTenantDeletion)
	return group(&cobra.Command{
		Use:     "tenant",
		Aliases: []string{"tenants"},
		Short:   "Set limits for the namespaces that back themselves up",
		Example: `  cofferdam tenant set --default --min-interval 1h --max-backups 30
  cofferdam tenant hand-over shop`,
	}, getCommand(g.app, tenantListing(), "List the limits that are set", g.list), g.setCommand(), g.handOverCommand(), remove)
}

func (g tenantCommands) list(ctx context.Context, c service.Choice) ([]*v1alpha1.Tenant, error) {
	return ask(ctx, g.services.onlyOperator, (*operator.Service).ListTenants, c)
}

func tenantListing() listing[*v1alpha1.Tenant] {
	return listing[*v1alpha1.Tenant]{
		kind: v1alpha1.TenantKind, command: "tenant",
		columns: []string{"NAME", "LOCATION", "MIN INTERVAL", "MAX BACKUPS", "MAX BYTES", "HAND-OVERS"},
		row: func(t *v1alpha1.Tenant) []string {
			cells := []string{t.Name, cmp.Or(t.Spec.StorageLocation, "-"), "-", "-", "-", strconv.Itoa(len(t.Spec.HandOvers))}
			if t.Spec.MinInterval != nil {
				cells[2] = t.Spec.MinInterval.Duration.String()
			}
			if t.Spec.MaxBackups != nil {
				cells[3] = strconv.Itoa(*t.Spec.MaxBackups)
			}
			if t.Spec.MaxBytes != nil {
				cells[4] = t.Spec.MaxBytes.String()
			}
			return cells
		},
	}
}

func (g tenantCommands) setCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set (NAMESPACE | --default)",
		Short: "Change a namespace's limits, or those of all",
		Long:  `Change a namespace's limits, or those of all. What a namespace leaves unset comes from the default, and 0 is no limit.`,
		Example: `  cofferdam tenant set --default --min-interval 1h --max-backups 30 --max-bytes 500Gi
  cofferdam tenant set shop --storage-location offsite --max-bytes 0`,
		Args: takes(0, 1),
	}
	var limits v1alpha1.TenantLimits
	flags := cmd.Flags()
	byDefault := flags.Bool("default", false, "for every namespace that has no such limit of its own")
	flags.Var(flagvalue.Word("NAME", &limits.StorageLocation), "storage-location", "the location that takes its backups")
	flags.Var(flagvalue.Duration(func(d time.Duration) { limits.MinInterval = &metav1.Duration{Duration: d} }), "min-interval", "the shortest time between the starts of two backups")
	flags.Var(flagvalue.OptionalCount(&limits.MaxBackups), "max-backups", "how many backups it may keep")
	flags.Var(flagvalue.OptionalSize(&limits.MaxBytes), "max-bytes", "how much volume data and dumps they may hold, each counted in full")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *byDefault == (len(args) == 1) {
			return badinput.Errorf("name one namespace, or give --default")
		}
		if limits == (v1alpha1.TenantLimits{}) {
			return badinput.Errorf("say what to change: --storage-location, --min-interval, --max-backups or --max-bytes")
		}
		name := append(args, v1alpha1.DefaultTenant)[0]
		op, err := g.services.onlyOperator(cmd.Context())
		if err == nil {
			err = op.SetLimits(cmd.Context(), name, limits)
		}
		if err == nil {
			g.out.Linef("Limits of %s set.", name)
		}
		return err
	}
	return cmd
}

func (g tenantCommands) handOverCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "hand-over NAMESPACE",
		Short: "Give a namespace the backups of an earlier one of its name",
		Long: `Give a namespace the backups of an earlier one of its name, in this cluster or in another.
Its team can then read all that they hold, Secrets too.`,
		Example: `  cofferdam tenant hand-over shop --dry-run
  cofferdam tenant hand-over shop`,
		Args: takes(1, 1),
	}
	var from []string
	cmd.Flags().Var(flagvalue.List("UID", &from), "from", "the earlier namespaces, if there are several")
	dryRun := cmd.Flags().Bool("dry-run", false, "only list the earlier namespaces")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		op, err := g.services.onlyOperator(cmd.Context())
		if err != nil {
			return err
		}
		all, err := op.HandOver(cmd.Context(), args[0], from, *dryRun)
		if len(all) > 0 {
			rows := [][]string{{"UID", "CLUSTER", "OWN BACKUPS", "IN THE ADMINISTRATOR'S", "NEWEST", "HANDED OVER"}}
			for _, p := range all {
				rows = append(rows, []string{string(p.UID), p.Cluster, strconv.Itoa(p.Own), strconv.Itoa(p.Parts), render.Time(p.Newest.Time), strconv.FormatBool(p.HandedOver)})
			}
			g.out.Table("", rows)
		}
		return err
	}
	return cmd
}
