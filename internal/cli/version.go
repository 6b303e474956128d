package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// version can be set by the linker. Otherwise Go derives one from the checkout.
var version string

type versionInfo struct {
	Version  string `json:"version"`
	Commit   string `json:"commit"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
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

func (a *app) versionCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version",
		Example: "  cofferdam version -o json",
		Args:    takes(0, 0),
	}
	format := addFormatFlag(cmd)
	addIgnoredSwitch(cmd.Flags(), "client-only")
	cmd.RunE = func(*cobra.Command, []string) error {
		info := currentVersion()
		if format.Structured() {
			return a.out.Document(*format, info)
		}
		a.out.Linef("cofferdam %s (%s, %s)", info.Version, info.Go, info.Platform)
		return nil
	}
	return cmd
}
