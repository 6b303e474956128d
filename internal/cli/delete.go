package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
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
	backups, err := c.backups(ctx, repo)
	if err != nil {
		return err
	}
	if len(backups) == 0 {
		a.meter.Noticef("No backups found.")
		return nil
	}
	if !confirmed {
		if err := a.confirmDeletion(ctx, repo.Config().Location, backups); err != nil {
			return err
		}
	}
	for _, b := range backups {
		if err := repo.DeleteBackup(ctx, string(b.UID)); err != nil {
			return fmt.Errorf("delete backup %s: %w", b.Name, err)
		}
		a.out.Linef("Deleted backup %s.", b.Name)
	}
	return nil
}

func (a *app) confirmDeletion(ctx context.Context, from repository.Location, backups []*v1alpha1.Backup) error {
	for _, b := range backups {
		a.meter.Noticef("  %s, from %s", render.Line(b.Name), timeOr(b.Status.StartTimestamp, "an unknown time"))
	}
	question := fmt.Sprintf("Delete %s from %s? This cannot be undone. [y/N] ", render.Count(len(backups), "backup"), from)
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
