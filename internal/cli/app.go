// Package cli is the command line. A command parses its flags, calls the service and shows the result.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"syscall"

	"golang.org/x/term"
	"k8s.io/client-go/util/homedir"
	"k8s.io/klog/v2"

	_ "cofferdam.dev/cofferdam/internal/cli/flagname" // messages name flags
	"cofferdam.dev/cofferdam/internal/data/check"
	"cofferdam.dev/cofferdam/internal/data/hook"
	"cofferdam.dev/cofferdam/internal/data/mover"
	"cofferdam.dev/cofferdam/internal/proxy"
)

// moverCommand is what a mover's pod runs. It is not for people, and no help lists it.
const moverCommand = "mover"

// app is one run of one command. Each group of commands is a type that embeds it.
type app struct {
	*console

	settings *settings
	services *connector
}

// Main runs the command that args name and returns the exit status.
func Main(args []string) int {
	proxy.SpareCluster()
	// client-go logs the errors that it also returns.
	klog.SetSlogLogger(slog.New(slog.DiscardHandler))
	a := newApp(process{
		stdin: os.Stdin, stdout: os.Stdout, stderr: os.Stderr, getenv: getenv, unprivileged: os.Geteuid() != 0, plugin: pluginName(os.Args[0]),
		stdinIsTerminal: isTerminal(os.Stdin), stdoutIsTerminal: isTerminal(os.Stdout), stderrIsTerminal: isTerminal(os.Stderr),
	})
	ctx := a.cancelOnSignal(context.Background())
	if len(args) > 0 && args[0] == moverCommand {
		return mover.Main(ctx, args[1:])
	}
	if len(args) > 0 && args[0] == hook.Command {
		return hook.Main(ctx, args[1:])
	}
	if len(args) > 0 && args[0] == check.Command {
		return check.Main(ctx, args[1:])
	}
	tuneCollector(a.getenv)
	return a.run(ctx, args)
}

// getenv knows the home directory on Windows too, which has other variables for it.
func getenv(name string) string {
	if name == "HOME" {
		return homedir.HomeDir()
	}
	return os.Getenv(name)
}

func isTerminal(f *os.File) bool { return term.IsTerminal(int(f.Fd())) }

func newApp(p process) *app {
	c, s := newConsole(p), &settings{getenv: p.getenv}
	return &app{console: c, settings: s, services: &connector{console: c, settings: s}}
}

func (a *app) run(ctx context.Context, args []string) int {
	root := a.rootCommand()
	respell := asPlugin(root, a.plugin)
	root.SetArgs(append([]string{}, args...)) // cobra takes nil to mean os.Args
	err := root.ExecuteContext(ctx)
	a.meter.Stop()
	a.services.close(ctx)
	err = a.settings.explainReadOnly(err)
	if outErr := a.out.Flush(); outErr != nil && (err == nil || errors.Is(err, outErr)) {
		if errors.Is(outErr, syscall.EPIPE) {
			return exitFailed // the reader has seen enough, as head does
		}
		err = fmt.Errorf("write the output: %w", outErr)
	}
	return a.exitStatus(ctx, err, respell)
}
