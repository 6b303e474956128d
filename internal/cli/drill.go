package cli

import "github.com/spf13/cobra"

func (a *app) backupVerifyCommand() *cobra.Command {
	return &cobra.Command{Use: "verify", Hidden: true}
}
