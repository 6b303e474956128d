// Package e2e runs the real binary, as a user would, against the lab's kubelets and MinIO.
package e2e

import (
	"flag"
	"log"
	"os"
	"testing"
)

func TestMain(m *testing.M) {
	// These tests wait for pods more than they compute. A -parallel flag still wins.
	if err := flag.Set("test.parallel", "6"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}
