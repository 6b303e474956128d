// Package check proves that restored data is usable: it runs a database's own check, or the user's command, in the
// workload's image and with no network. Pod describes where that happens, and Main is what runs there.
package check

import (
	"bytes"
	"context"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Command is the hidden command of cofferdam that calls Main.
const Command = "check-data"

// statusCannot is the exit status of a script whose image lacks what it needs.
const statusCannot = 77

//go:embed scripts
var scripts embed.FS

// task is the argument of Main.
type task struct {
	// Command is the user's. Without one, the databases under Mounts get their own checks.
	Command []string `json:"command,omitempty"`
	Mounts  []string `json:"mounts,omitempty"`
}

// Verdict is what a check found, as its pod's termination message.
type Verdict struct {
	// Passed names the checks that passed. Failed and Skipped each say why another did not.
	Passed  []string `json:"passed,omitempty"`
	Failed  string   `json:"failed,omitempty"`
	Skipped string   `json:"skipped,omitempty"`
}

// Main installs the program where the workload's container finds it, or runs a task there.
func Main(ctx context.Context, args []string) int {
	var t task
	var err error
	if len(args) == 0 {
		err = install()
	} else if err = json.Unmarshal([]byte(args[0]), &t); err == nil {
		var text []byte
		if text, err = json.Marshal(t.run(ctx)); err == nil {
			err = os.WriteFile("/dev/termination-log", text, 0o600)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		return 1
	}
	return 0
}

func install() error {
	program, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	defer func() { _ = program.Close() }()
	installed, err := os.OpenFile(programPath, os.O_CREATE|os.O_WRONLY|os.O_TRUNC, 0o755)
	if err != nil {
		return err
	}
	_, err = io.Copy(installed, program)
	return errors.Join(err, installed.Close())
}

func (t task) run(ctx context.Context) (verdict Verdict) {
	if len(t.Command) > 0 {
		if err := runCaptured(exec.CommandContext(ctx, t.Command[0], t.Command[1:]...)); err != nil {
			return Verdict{Failed: "the check command failed: " + err.Error()}
		}
		return Verdict{Passed: []string{"the check command"}}
	}
	databases := findDatabases(t.Mounts)
	if len(databases) == 0 {
		verdict.Skipped = "no database was found whose check is built in"
	}
	for _, db := range databases {
		name := fmt.Sprintf("the check of %s in %q", db.kind, db.path)
		err := db.check(ctx)
		switch exit, ran := errors.AsType[*exec.ExitError](err); {
		case err == nil:
			verdict.Passed = append(verdict.Passed[:min(len(verdict.Passed), maxNamed)], name)
		case !ran || exit.ExitCode() == statusCannot:
			verdict.Skipped = name + " could not run: " + err.Error()
		default:
			return Verdict{Failed: name + " failed: " + err.Error()}
		}
	}
	return verdict
}

func (db database) check(ctx context.Context) error {
	kind := db.kind
	if kind == v1alpha1.DatabaseMariaDB {
		kind = v1alpha1.DatabaseMySQL
	}
	script, err := scripts.ReadFile("scripts/" + string(kind) + ".sh")
	if err != nil {
		return err
	}
	work, err := os.MkdirTemp(workDir, "")
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "sh", "-ec", fmt.Sprintf("cannot() { echo \"$*\"; exit %d; }\n%s", statusCannot, script))
	cmd.Dir, cmd.Env = work, append(os.Environ(), "DB="+db.path, "LOG="+db.log, "WORK="+work, "HOME="+work, "TMPDIR="+work)
	if err := runAsOwner(cmd, db.path, work); err != nil {
		return err
	}
	return runCaptured(cmd)
}

// A termination message has 4096 bytes.
const maxNamed, maxOutput = 3, 500

// runCaptured adds the end of a command's output to its error.
func runCaptured(cmd *exec.Cmd) error {
	// Unlike a pipe, a file does not wait for a server that the command leaves running.
	output, err := os.CreateTemp(workDir, "output")
	if err != nil {
		return err
	}
	defer func() { _ = output.Close() }()
	cmd.Stdout, cmd.Stderr = output, output
	if err = runOffline(cmd); err == nil {
		return nil
	}
	size, _ := output.Seek(0, io.SeekEnd)
	end := make([]byte, min(size, maxOutput))
	_, _ = output.ReadAt(end, size-int64(len(end))) // the exit status says enough
	return fmt.Errorf("%w: %s", err, strings.Join(strings.Fields(string(bytes.ToValidUTF8(end, nil))), " "))
}
