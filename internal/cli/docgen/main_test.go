package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTheReferenceIsCurrent(t *testing.T) {
	pages, err := generate()
	require.NoError(t, err)
	require.Len(t, pages, 3)
	for name, want := range pages {
		committed, err := os.ReadFile(filepath.Join("..", "..", "..", referenceDir, name))
		require.NoError(t, err)
		require.True(t, want == string(committed), "%s is stale: run make generate", name)
	}
}
