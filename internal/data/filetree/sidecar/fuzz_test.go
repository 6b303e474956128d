package sidecar

import (
	"path"
	"slices"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

// FuzzSidecar reads its input as a segment, as an index and as a name.
func FuzzSidecar(f *testing.F) {
	f.Add(slices.Concat(encode(
		Record{Type: Directory, Mode: 0o755},
		Record{Path: "a", Type: Regular, Size: 9, Object: "ab", Holes: []Extent{{1, 2}}, Xattrs: []Xattr{{"user.a", "b"}}},
		Record{Path: "b", Type: Regular, Object: "ab", HardLink: "a"},
		Record{Path: "c/\xff", Type: Symlink, Target: "../a", ModTime: Time{-1, 5}},
	)...))
	f.Add(Index{Files: 3, Bytes: 9, Segments: []string{"", "b"}, Exclusions: []string{"*.tmp"}}.Encode())
	f.Add([]byte("\uFFFD41\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		name := string(data)
		require.True(t, utf8.ValidString(StoredName(name)))
		require.Equal(t, name, Unescape(Escape(name)))

		if index, err := DecodeIndex(data); err == nil {
			again, err := DecodeIndex(index.Encode())
			require.NoError(t, err)
			require.Equal(t, index, again)
		}

		records, err := decode(data)
		if err != nil {
			require.ErrorIs(t, err, ErrMalformed)
			return
		}
		for _, r := range records {
			for _, p := range []string{r.Path, r.HardLink} {
				require.Equal(t, "/"+p, path.Clean("/"+p), "a path stays below the root")
			}
		}
		again, err := decode(encode(records...)...)
		require.NoError(t, err)
		require.Equal(t, records, again)
	})
}
