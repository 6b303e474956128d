// Command docgen writes the pages of the manual that follow from the code.
// Run it in the checkout's root: go run ./internal/cli/docgen
package main

import (
	"errors"
	"log"
	"os"
	"path/filepath"

	"cofferdam.dev/cofferdam/internal/cli"
)

const referenceDir = "docs/reference"

func main() {
	pages, err := generate()
	err = errors.Join(err, os.MkdirAll(referenceDir, 0o755))
	for name, text := range pages {
		err = errors.Join(err, os.WriteFile(filepath.Join(referenceDir, name), []byte(text), 0o644))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// generate returns each page's text, by its name.
func generate() (map[string]string, error) {
	resources, err := customResources()
	if err != nil {
		return nil, err
	}
	return map[string]string{"commands.md": cli.Reference(), "custom-resources.md": resources, "metrics.md": metricsReference()}, nil
}
