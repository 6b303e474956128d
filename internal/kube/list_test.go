package kube

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyWholeListsAreAccepted(t *testing.T) {
	const page = `{"items":[{"metadata":{"namespace":"n","name":"a"}},{"metadata":{"name":"b"}}],"metadata":{"continue":"next"}}`
	objects, token, err := parsePage(page)
	require.NoError(t, err)
	require.Equal(t, "next", token)
	require.Len(t, objects, 2)
	require.Equal(t, []string{"n", "a", "b"}, []string{objects[0].Namespace, objects[0].Name, objects[1].Name})

	for _, empty := range []string{`{"items":null}`, `{"kind":"ThingList"}`} {
		objects, _, err := parsePage(empty)
		require.NoError(t, err)
		require.Empty(t, objects)
	}
	for _, broken := range []string{"", page[:50], `{"kind":"Status"}`, "<html>"} {
		_, _, err := parsePage(broken)
		require.Error(t, err, broken)
	}
}
