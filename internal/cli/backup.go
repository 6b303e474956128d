package cli

import (
	"context"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/backup"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/repository"
)

func (a *app) backupCommand() *cobra.Command {
	return group(&cobra.Command{
		Use:     "backup",
		Aliases: []string{"backups"},
		Short:   "Make, inspect and delete backups",
		Example: `  cofferdam backup create shop --include-namespaces shop
  cofferdam backup get`,
	}, a.backupCreateCommand(), a.backupGetCommand(), a.backupDescribeCommand(), a.backupLogsCommand(), a.backupLsCommand(),
		a.backupExtractCommand(), a.backupDeleteCommand(), a.backupDiffCommand(), a.backupDownloadCommand(), a.backupVerifyCommand())
}

func typeMeta(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: v1alpha1.APIVersion, Kind: kind}
}

func (a *app) backupCreateCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Back up objects and the data of their claims",
		Long: `Back up objects and the data of their claims. With no filter, that is the whole cluster.
Volume data is copied by mover Jobs, which need --image. Run an interrupted backup again to resume it.`,
		Example: `  cofferdam backup create shop --include-namespaces shop
  cofferdam backup create teams --include-namespaces 'team-*' --exclude-resources secrets --ttl 30d
  cofferdam backup create config --skip-volume-data --or-selector 'app=web or app=api' -o yaml`,
		Args: takes(1, 1),
	}
	b := &v1alpha1.Backup{TypeMeta: typeMeta(v1alpha1.BackupKind)}
	flags := cmd.Flags()
	format := addCreateFlags(cmd, &b.ObjectMeta)
	addTTLFlag(flags, &b.Spec)
	flags.BoolVar(&b.Spec.SkipVolumeData, "skip-volume-data", false, "capture claims without what they hold")
	flags.Var(flagvalue.OrderedResources(&b.Spec.OrderedResources), "ordered-resources",
		"objects to capture first and in order, as in 'pods=shop/a,shop/b;pvc=shop/data'")
	addSelectionFlags(flags, &b.Spec.Selection)
	addScopedFlags(flags, &b.Spec.ScopedResources)
	policies := addPolicyFlags(flags)
	a.settings.addTransferFlags(flags, uploadWorkers)
	a.settings.addMoverFlags(flags)

	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		b.Name, b.Spec.DataPath = args[0], a.settings.dataPath
		if b.Spec.ResourcePolicy, err = policies.read(); err != nil {
			return err
		}
		if err := backup.Validate(b); err != nil {
			return err
		}
		if format.Structured() {
			b.Namespace = a.engineEnv().Namespace
			return a.out.Document(*format, b)
		}
		return a.createBackup(cmd.Context(), b)
	}
	return cmd
}

func (a *app) createBackup(ctx context.Context, b *v1alpha1.Backup) (err error) {
	env := a.engineEnv()
	if env.Cluster, err = kube.Connect(a.settings.kube); err != nil {
		return err
	}
	return a.withRepository(ctx, createDefault, func(repo *repository.Repository) error {
		env.Repo = repo
		report, err := backup.Run(ctx, env, b)
		return a.finishBackup(b, report, render.Table, err)
	})
}

// finishBackup prints the result of a run that ended with err.
func (a *app) finishBackup(b *v1alpha1.Backup, report *v1alpha1.Report, format render.Format, err error) error {
	a.meter.Stop()
	if err != nil {
		return resumableError{err}
	}
	if !format.Structured() {
		a.printResult("Backup", b.Name, b.Status.RunStatus, report, false)
	} else if err := a.out.Document(format, backupDescription{b, listed(report)}); err != nil {
		return err
	}
	return phaseError(b.Status.RunStatus)
}
