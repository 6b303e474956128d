package operator

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/test/testenv"
)

func TestTheOperatorTakesAndLoadsADump(t *testing.T) {
	t.Parallel()
	u := newLabUser(t)
	pod := testenv.IdlePod(u.cluster.Namespace(t), "db")
	pod.Annotations = map[string]string{v1alpha1.DumpCommandAnnotation: "echo rows", v1alpha1.LoadCommandAnnotation: "cat >/loaded"}
	pod = u.cluster.StartPod(t, pod)
	u.direct().ok("install --wait")
	require.Regexp(t, `/db +captured +own command, 5 B`, u.ok("backup create b --include-namespaces %s --wait", pod.Namespace))
	stdout, _ := u.must(0, "cofferdam", "backup", "extract", "b", "--dump", pod.Namespace+"/db", "--to", "-")
	require.Equal(t, "rows\n", stdout)
	require.Regexp(t, `/db +loaded`, u.ok("restore create --from-backup b --load-dumps --wait"))
	require.Equal(t, "rows\n", u.cluster.InPod(t, pod, "cat", "/loaded"))
}
