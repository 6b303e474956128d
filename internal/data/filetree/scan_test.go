package filetree

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

func TestAnUnorderedScanMeetsTheSameNames(t *testing.T) {
	top := t.TempDir()
	for i := range 120 {
		dir := filepath.Join(top, fmt.Sprint(i%2), fmt.Sprint(i%3), fmt.Sprint(i%5))
		require.NoError(t, os.MkdirAll(dir, 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(dir, fmt.Sprint("file", i)), nil, 0o600))
	}
	root, err := fsat.OpenRoot(top)
	require.NoError(t, err)
	defer root.Release()
	into := func(paths *[]string) func(*scanned) error {
		return func(s *scanned) error {
			*paths = append(*paths, s.path)
			_, err := s.in.At(s.name).Stat() // Its directory is still open.
			return err
		}
	}
	var e exclusions
	var ordered, unordered []string
	require.NoError(t, e.scan(t.Context(), root, into(&ordered)))
	require.NoError(t, e.scanUnordered(t.Context(), root, into(&unordered)))
	require.Len(t, ordered, 1+2+6+30+120)
	require.ElementsMatch(t, ordered, unordered)

	enough := errors.New("enough")
	require.ErrorIs(t, e.scanUnordered(t.Context(), root, func(s *scanned) error {
		if s.name == "file77" {
			return enough
		}
		return nil
	}), enough)
}
