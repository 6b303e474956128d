package cli

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

// version can be set by the linker. Otherwise Go derives one from the checkout.
var version string

type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	// Parts are those that are installed in the cluster.
	Parts []install.Part `json:"parts,omitempty"`
}

func currentVersion() versionInfo {
	info := versionInfo{Version: "devel", Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	if build, ok := debug.ReadBuildInfo(); ok {
		if v := build.Main.Version; v != "" && v != "(devel)" {
			info.Version = v
		}
		for _, setting := range build.Settings {
			if setting.Key == "vcs.revision" {
				info.Commit = setting.Value
			}
		}
	}
	if version != "" {
		info.Version = version
	}
	return info
}

// defaultVersionTimeout is short, as version is what people run to see whether the program works at all.
const defaultVersionTimeout = 2 * time.Second

func (a *app) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version of this command, and of each installed part",
		Long:    "Print the version of this command, and of the operator, the movers and local storage. It succeeds even if no cluster answers.",
		Example: "  cofferdam version -o json",
		Args:    takes(0, 0),
	}
	format, timeout := addFormatFlag(cmd), defaultVersionTimeout
	clientOnly := cmd.Flags().Bool("client-only", false, "do not ask the cluster")
	cmd.Flags().Var(flagvalue.Duration(func(d time.Duration) { timeout = d }), "timeout", "how long to wait for the cluster; 2s if unset")
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		info := currentVersion()
		if !format.Structured() {
			a.out.Linef("cofferdam %s (%s, %s)", info.Version, info.Go, info.Platform)
			_ = a.out.Flush() // The Printer keeps an error for the end.
		}
		if !*clientOnly && a.settings.hasCluster() {
			if info.Parts, err = a.installedParts(cmd.Context(), timeout); err != nil {
				a.meter.Noticef("Cannot tell what is installed in the cluster: %v", err)
			}
		}
		if format.Structured() {
			return a.out.Document(*format, info)
		}
		for _, part := range info.Parts {
			a.out.Linef("%s: %s", part.Title(), part)
		}
		return nil
	}
	return cmd
}

// installedParts gives up on time even if the kubeconfig's sign-in program, which takes no context, does not.
func (a *app) installedParts(ctx context.Context, timeout time.Duration) ([]install.Part, error) {
	cluster, err := a.settings.connect()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("it has not answered within %s", timeout))
	defer cancel()
	var parts []install.Part
	ended := make(chan error, 1)
	go func() {
		var err error
		parts, err = install.FindParts(ctx, cluster.Typed, a.settings.env().Namespace)
		ended <- err
	}()
	select {
	case err := <-ended:
		return parts, err
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
