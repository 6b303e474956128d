//go:build unix

package fsat

import (
	"encoding/binary"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

func TestEntriesWithInodeZeroAreListed(t *testing.T) {
	const length = 32
	var entries []byte
	for _, name := range []string{".", "..", "a", "...", "b"} {
		entry := make([]byte, length)
		binary.NativeEndian.PutUint16(entry[unsafe.Offsetof(unix.Dirent{}.Reclen):], length)
		copy(entry[unsafe.Offsetof(unix.Dirent{}.Name):], name)
		entries = append(entries, entry...)
	}
	names, err := appendNames(nil, entries)
	require.NoError(t, err)
	require.Equal(t, []string{"a", "...", "b"}, names)

	_, err = appendNames(nil, entries[:len(entries)-1])
	require.ErrorIs(t, err, unix.EBADMSG)
}
