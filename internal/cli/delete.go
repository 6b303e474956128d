package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/cli/render"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

func (a *app) backupDeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete (NAME... | --selector SELECTOR | --all)",
		Short: "Delete backups from the repository, for good",
		Example: `  cofferdam backup delete shop
  cofferdam backup delete --selector reason=upgrade --confirm`,
		Args: takes(0, anyNumber),
	}
	var c choice
	cmd.Flags().VarP(flagvalue.Selector(&c.selector), "selector", "l", "delete the backups with these labels")
	all := cmd.Flags().Bool("all", false, "delete every backup in the repository, whichever cluster made it")
	confirmed := cmd.Flags().Bool("confirm", false, "do not ask")

	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		c.names = names
		if narrowed := len(names) > 0 || c.selector != nil; narrowed == *all || c.check() != nil {
			return usage.Errorf("give exactly one of: names, --selector, --all")
		}
		if !*confirmed && !a.attended() {
			return usage.Errorf("there is no terminal to ask at; add --confirm to delete")
		}
		return a.withRepository(cmd.Context(), readWrite, func(repo *repository.Repository) error {
			return a.deleteBackups(cmd.Context(), repo, c, *confirmed)
		})
	}
	return cmd
}

func (a *app) deleteBackups(ctx context.Context, repo *repository.Repository, c choice, confirmed bool) error {
	backups, unfinished, err := chooseForDeletion(ctx, repo, c)
	if err != nil {
		return err
	}
	if len(backups)+len(unfinished) == 0 {
		a.meter.Noticef("No backups found.")
		return nil
	}
	if !confirmed {
		if err := a.confirmDeletion(ctx, repo.Config().Location, backups, unfinished); err != nil {
			return err
		}
	}
	for _, b := range backups {
		if err := repo.DeleteBackup(ctx, string(b.UID)); err != nil {
			return fmt.Errorf("delete backup %s: %w", b.Name, err)
		}
		a.out.Linef("Deleted backup %s.", b.Name)
	}
	for _, run := range unfinished {
		if err := repo.DiscardRun(ctx, repository.Run{Kind: v1alpha1.BackupKind, UID: run.UID, Name: run.Name}); err != nil {
			return fmt.Errorf("discard unfinished backup %s: %w", run.Name, err)
		}
		a.out.Linef("Discarded unfinished backup %s.", run.Name)
	}
	return nil
}

// chooseForDeletion takes an unfinished run only by name, since it may still be going.
func chooseForDeletion(ctx context.Context, repo *repository.Repository, c choice) ([]*v1alpha1.Backup, []repository.UnfinishedBackup, error) {
	runs, err := repo.UnfinishedBackups(ctx)
	if err != nil {
		return nil, nil, err
	}
	runs = slices.DeleteFunc(runs, func(run repository.UnfinishedBackup) bool { return !slices.Contains(c.names, run.Name) })
	if len(runs) == 0 {
		backups, err := c.backups(ctx, repo)
		return backups, nil, err
	}
	all, err := choice{}.backups(ctx, repo)
	if err != nil {
		return nil, nil, err
	}
	c.names = slices.DeleteFunc(slices.Clone(c.names), func(name string) bool {
		return slices.ContainsFunc(runs, func(run repository.UnfinishedBackup) bool { return run.Name == name }) &&
			!slices.ContainsFunc(all, func(b *v1alpha1.Backup) bool { return b.Name == name })
	})
	if len(c.names) == 0 {
		return nil, runs, nil
	}
	backups, err := choose(c, "backup", all)
	return backups, runs, err
}

func (a *app) confirmDeletion(ctx context.Context, from repository.Location, backups []*v1alpha1.Backup, unfinished []repository.UnfinishedBackup) error {
	for _, b := range backups {
		a.meter.Noticef("  %s, from %s", render.Line(b.Name), timeOr(b.Status.StartTimestamp, "an unknown time"))
	}
	for _, run := range unfinished {
		a.meter.Noticef("  %s, which is unfinished and may still be running", render.Line(run.Name))
	}
	question := fmt.Sprintf("Delete %s from %s? This cannot be undone. [y/N] ", render.Count(len(backups)+len(unfinished), "backup"), from)
	if _, err := fmt.Fprint(a.stderr, render.Line(question)); err != nil {
		return err
	}
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(a.stdin).ReadString('\n') // no answer is no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed, so nothing was deleted")
		}
		return nil
	}
}
