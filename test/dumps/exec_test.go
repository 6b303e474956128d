package dumps

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestABrokenStreamIsNeverSuccess(t *testing.T) {
	t.Parallel()
	c := testenv.Shared(t)
	pod := c.StartPod(t, testenv.IdlePod(c.Namespace(t), "idle"))
	cluster, err := kube.New(c.REST)
	require.NoError(t, err)
	run := func(code string, streams kube.Streams) error {
		return cluster.ExecStreams(t.Context(), pod.Namespace, pod.Name, "main", []string{"sh", "-c", code}, streams)
	}
	var out, errOut bytes.Buffer
	require.NoError(t, run("cat; echo aside >&2", kube.Streams{In: strings.NewReader("data"), Out: &out, Err: &errOut}))
	require.Equal(t, []string{"data", "aside\n"}, []string{out.String(), errOut.String()})

	broken := errors.New("broken")
	require.ErrorIs(t, run("cat", kube.Streams{In: iotest.ErrReader(broken), Out: io.Discard, Err: io.Discard}), broken)
	reader, full := io.Pipe()
	reader.CloseWithError(broken)
	require.ErrorIs(t, run("echo data", kube.Streams{Out: full, Err: io.Discard}), broken)
}
