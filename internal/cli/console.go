package cli

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"cofferdam.dev/cofferdam/internal/cli/meter"
	"cofferdam.dev/cofferdam/internal/cli/render"
)

// process is what a command knows of the world that it runs in.
type process struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	getenv         func(string) string
	// unprivileged users cannot give files to others.
	unprivileged bool
	// plugin is what the user typed, such as "kubectl cofferdam", if kubectl ran this program.
	plugin string

	stdinIsTerminal, stdoutIsTerminal, stderrIsTerminal bool
}

// console talks to the user: results go to out, and progress and notices to meter.
type console struct {
	process

	out   *render.Printer
	meter *meter.Meter
}

func newConsole(p process) *console {
	return &console{process: p, out: render.NewPrinter(p.stdout), meter: meter.New(p.stderr, p.stderrIsTerminal && p.getenv("TERM") != "dumb")}
}

// attended reports whether a person is there to read and to answer. Some CI systems give their jobs a terminal.
func (c *console) attended() bool {
	return c.stdinIsTerminal && c.stderrIsTerminal && c.getenv("CI") == ""
}

// confirm asks a question at the terminal, and returns an error unless the answer is yes.
func (c *console) confirm(ctx context.Context, question string) error {
	if _, err := fmt.Fprint(c.stderr, render.Line(question+" [y/N] ")); err != nil {
		return err
	}
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(c.stdin).ReadString('\n') // no answer is no
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed, so nothing was changed")
		}
		return nil
	}
}
func (c *console) printLabelled(label string, lines []string) {
	for _, line := range lines {
		c.out.Linef("%s: %s", label, line)
	}
}

// describeEach puts a blank line between descriptions. One that fails does not hide the rest.
func (c *console) describeEach(n int, describe func(i int) error) (err error) {
	for i := range n {
		if i > 0 {
			c.out.Blank()
		}
		err = errors.Join(err, describe(i))
	}
	return err
}
