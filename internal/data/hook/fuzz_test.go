package hook

import (
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func FuzzAnnotations(f *testing.F) {
	f.Add(`["sh", "-c", "sync"]`, "exec-timeout", "30s")
	f.Add("/bin/sync", "on-error", "continue")
	f.Add(`[""]`, "wait-for-ready", "True")
	f.Fuzz(func(t *testing.T, command, option, value string) {
		annotations := map[string]string{restorePrefix + "command": command, restorePrefix + option: value}
		h, found := fromAnnotations(annotations, restorePrefix, v1alpha1.HookStageRestore)
		if !found {
			return
		}
		if h.Fault != nil {
			require.Equal(t, v1alpha1.HookErrorFail, h.OnError, "a mistake is never passed over")
			return
		}
		require.NotEmpty(t, h.Command)
		require.NotEmpty(t, h.Command[0])
		require.NoError(t, checkDuration(h.Timeout))
		require.NoError(t, checkDuration(h.WaitTimeout))
	})
}
