package dumps

import (
	"bytes"
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/test/testenv"
)

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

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
	// containerd may never report the end of a command that left its input unread. A load has a timeout for that too.
	bounded, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	require.Error(t, cluster.ExecStreams(bounded, pod.Namespace, pod.Name, "main", []string{"head", "-c", "1"}, kube.Streams{In: endless{}, Out: io.Discard, Err: io.Discard}))
	reader, full := io.Pipe()
	reader.CloseWithError(broken)
	require.ErrorIs(t, run("echo data", kube.Streams{Out: full, Err: io.Discard}), broken)
}
