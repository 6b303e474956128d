package relay

import (
	"bytes"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/storage/store"
)

func FuzzHeader(f *testing.F) {
	var asked, answered bytes.Buffer
	require.NoError(f, writeHeader(&asked, request{Op: opGet, ID: pack(1), Offset: 1, Length: 2}))
	require.NoError(f, writeHeader(&answered, responseTo(store.ErrNotFound)))
	f.Add(asked.Bytes())
	f.Add(answered.Bytes())
	f.Fuzz(func(t *testing.T, data []byte) {
		in := bytes.NewReader(data)
		req, err := readHeader[request](in)
		require.LessOrEqual(t, len(data)-in.Len(), 4+maxHeader)
		if err == nil && validRange(req.Offset, req.Length) {
			require.GreaterOrEqual(t, req.Offset, int64(0))
			require.LessOrEqual(t, req.Length, int64(maxData))
		}

		// Whatever an error says, it reaches the other end with its kind.
		var wire bytes.Buffer
		require.NoError(t, writeHeader(&wire, responseTo(remoteError{response{Error: string(data), Full: true}})))
		reply, err := readHeader[response](&wire)
		require.NoError(t, err)
		require.ErrorIs(t, remoteError{reply}, store.ErrFull)

		if reply, err = readHeader[response](bytes.NewReader(data)); err != nil {
			return
		}
		require.NoError(t, writeHeader(&wire, reply))
		if wire.Len() <= maxHeader { // Escaping can lengthen it.
			again, err := readHeader[response](&wire)
			require.NoError(t, err)
			require.Equal(t, reply, again)
		}
	})
}
