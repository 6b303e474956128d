package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/internal/cli/render"
)

// confirm asks a question at the terminal, and returns an error unless the answer is yes.
func (a *app) confirm(ctx context.Context, question string) error {
	if _, err := fmt.Fprint(a.stderr, render.Line(question+" [y/N] ")); err != nil {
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
