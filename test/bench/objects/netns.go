//go:build linux

package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"syscall"
)

// Velero's server listens on every interface, whatever its flags say. So a run that includes it
// takes place, servers and all, in a network namespace that has only loopback.

const outerNetworkVariable = "COFFERDAM_BENCH_OUTER_NETWORK"

func currentNetwork() (string, error) { return os.Readlink("/proc/self/ns/net") }

func inPrivateNetwork() bool {
	outer := os.Getenv(outerNetworkVariable)
	current, err := currentNetwork()
	return err == nil && outer != "" && outer != current
}

func rerunInPrivateNetwork(ctx context.Context) error {
	outer, err := currentNetwork()
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, "/proc/self/exe", os.Args[1:]...)
	cmd.Cancel = func() error { return cmd.Process.Signal(os.Interrupt) }
	cmd.Env = append(os.Environ(), outerNetworkVariable+"="+outer)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET, Pdeathsig: syscall.SIGTERM}
	if os.Geteuid() != 0 {
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	if err := cmd.Start(); err != nil {
		return fmt.Errorf("make a network namespace for Velero (-velero=false needs none): %w", err)
	}
	return cmd.Wait()
}

func raiseLoopback(ctx context.Context) error {
	_, err := output(exec.CommandContext(ctx, "ip", "link", "set", "lo", "up"))
	return err
}
