//go:build !linux

package check

import (
	"errors"
	"os/exec"
)

func runOffline(*exec.Cmd) error { return errors.ErrUnsupported }

func runAsOwner(*exec.Cmd, string, string) error { return errors.ErrUnsupported }
