// Command cofferdam backs up and restores Kubernetes applications.
package main

import (
	"os"

	"cofferdam.dev/cofferdam/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
