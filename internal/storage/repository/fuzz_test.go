package repository

import (
	"bytes"
	"encoding/json"
	"testing"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/stretchr/testify/require"
)

// FuzzStoredForms reads its input as a directory, a pack's trailer, a record and a piece of manifests.
func FuzzStoredForms(f *testing.F) {
	written := time.Unix(1700000000, 5).UTC()
	object, err := ParseObjectID("0123456789abcdef0123456789abcdef")
	require.NoError(f, err)
	directory := appendEntry([]byte(`{"stream":"`+directoryStream+`","entries":[`), &Entry{Name: "a", Type: EntryFile, Size: 1, ModTime: written, Object: object})
	directory = appendEntry(append(directory, ','), &Entry{Name: "b\n", Type: EntryDir, ModTime: written, Object: object})
	f.Add(append(directory, "]}"...))
	f.Add(trailer{hash: make([]byte, 16), offset: 4096, length: 100}.appendTo(nil))
	rec, err := json.Marshal(record{recordHeader: recordHeader{FormatVersion, "uid", "nightly", written}, Object: json.RawMessage(`{}`)})
	require.NoError(f, err)
	f.Add(rec)
	piece, err := json.Marshal(manifestPiece{[]manifestEntry{{ID: "1", Labels: map[string]string{"type": "snapshot"}, Modified: written, Data: jsonText(rec)}}})
	require.NoError(f, err)
	f.Add(piece)

	packer, err := gzip.NewWriterLevel(nil, gzip.NoCompression)
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		if entries, err := parseDirectory(string(data)); err == nil {
			for i, e := range entries {
				require.NotContains(t, []string{"", ".", ".."}, e.Name)
				require.NotContains(t, e.Name, "/")
				require.True(t, i == 0 || entries[i-1].Name != e.Name, "%q is there twice", e.Name)
			}
		}
		if end, ok := parseTrailer(data); ok {
			again, ok := parseTrailer(end.appendTo(nil))
			require.True(t, ok)
			require.Equal(t, end, again)
		}
		if rec, err := parseRecord(data); err == nil && rec.FormatVersion > FormatVersion {
			require.ErrorIs(t, rec.readable(backupRecords), ErrNewerFormat)
		}

		var packed bytes.Buffer
		packer.Reset(&packed)
		_, err := packer.Write(data)
		require.NoError(t, err)
		require.NoError(t, packer.Close())
		if piece, err := decodePiece(packed.Bytes()); err == nil {
			for _, e := range piece.Entries {
				require.Contains(t, string(data), string(e.Data))
			}
		}
	})
}
