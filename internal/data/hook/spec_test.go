package hook

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/objects/policy"
)

func podWith(annotations map[string]string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "db", Labels: map[string]string{"app": "db"}, Annotations: annotations},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "main"}}, InitContainers: []corev1.Container{{Name: "sidecar"}}},
	}
}

func programs(hooks []Hook) (names []string) {
	for _, h := range hooks {
		names = append(names, h.Command[0])
	}
	return names
}

func TestAnnotations(t *testing.T) {
	set := ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, podWith(map[string]string{
		oldPrePrefix + "command": "/bin/my program",
		postPrefix + "command":   " [\"sh\", \"-c\", \" a \"]\n", postPrefix + "container": "sidecar", postPrefix + "on-error": "continue", postPrefix + "timeout": "2m",
	}))
	require.Equal(t, Hook{
		Stage: v1alpha1.HookStagePre, Container: "main", Command: []string{"/bin/my program"},
		OnError: v1alpha1.HookErrorFail, Timeout: 30 * time.Second, WaitTimeout: DefaultWaitTimeout,
	}, set.Pre[0])
	require.Equal(t, Hook{
		Stage: v1alpha1.HookStagePost, Container: "sidecar", Command: []string{"sh", "-c", " a "},
		OnError: v1alpha1.HookErrorContinue, Timeout: 2 * time.Minute, WaitTimeout: DefaultWaitTimeout,
	}, set.Post[0])

	require.True(t, ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, podWith(map[string]string{prePrefix + "command": "", prePrefix + "container": "main"})).Empty())
	finished := podWith(map[string]string{prePrefix + "command": "sync"})
	finished.Status.Phase = corev1.PodSucceeded
	require.True(t, ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, finished).Empty())
}

func TestMalformedAnnotationsFailWhateverTheirMode(t *testing.T) {
	for option, want := range map[string]string{
		`command=["sh", "-c"`: "JSON array", `command=['sh']`: "JSON array", `command=["sleep", 1]`: "JSON array", `command=[]`: "no program",
		"timeout=30": "not a duration", "timeout=-1s": "not between", "on-error=ignore": "Continue", "comand=sync": `did you mean "command"`,
	} {
		key, value, _ := strings.Cut(option, "=")
		annotations := map[string]string{prePrefix + "command": "sync", prePrefix + "on-error": "Continue"}
		annotations[prePrefix+key] = value
		result := Preview([]Set{ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, podWith(annotations))})[0]
		require.True(t, Stops(result), option)
		require.Contains(t, result.Message, prePrefix+key)
		require.Contains(t, result.Message, want)
	}
	require.ErrorContains(t, ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, podWith(map[string]string{postPrefix + "timeout": "1s"})).Post[0].Fault, "command is missing")
	require.ErrorContains(t, ForBackup(policy.NewHookScope, v1alpha1.BackupHooks{}, podWith(map[string]string{postPrefix + "command": "x", postPrefix + "container": "mian"})).Post[0].Fault, "no container")
}

const backupFile = `hooks:
  deadline: 5m
  resources:
  - name: everywhere
    includedResources: [po]
    pre: [{exec: {command: [first, 1, " ", "a\nb"], onError: continue, timeout: 1m}}]
    post: [{exec: {command: [undo]}}]
  - includedNamespaces: ["sh*"]
    labelSelector: {matchLabels: {app: db}}
    pre: [{exec: {command: [second]}}]
  - excludedNamespaces: [shop]
    pre: [{exec: {command: [never]}}]
  - labelSelector: {matchLabels: {app: web}}
    pre: [{exec: {command: [never]}}]
`

func TestAnAnnotationReplacesTheSpecForItsStageOnly(t *testing.T) {
	spec, err := ParseBackup(policy.NewHookScope, backupFile)
	require.NoError(t, err)
	require.Equal(t, 5*time.Minute, spec.Deadline.Duration)
	set := ForBackup(policy.NewHookScope, spec, podWith(nil))
	require.Equal(t, []string{"first", "second"}, programs(set.Pre))
	require.Equal(t, []string{"first", "1", " ", "a\nb"}, set.Pre[0].Command)
	require.Equal(t, v1alpha1.HookErrorContinue, set.Pre[0].OnError)

	set = ForBackup(policy.NewHookScope, spec, podWith(map[string]string{prePrefix + "command": "new", oldPrePrefix + "command": "old"}))
	require.Equal(t, []string{"new"}, programs(set.Pre))
	require.Equal(t, []string{"undo"}, programs(set.Post))
}

func TestRestoreHooksKnowAMappedNamespaceByBothNames(t *testing.T) {
	spec, err := ParseRestore(policy.NewHookScope, `resources:
- {includedNamespaces: [old], postHooks: [{exec: {command: [a], waitForReady: True, waitTimeout: 1m}}, {init: {initContainers: [{name: x, image: i}]}}]}
- {includedNamespaces: [shop], postHooks: [{exec: {command: [b]}}]}
- {excludedNamespaces: [old], postHooks: [{exec: {command: [never]}}]}`)
	require.NoError(t, err)
	hooks := ForRestore(policy.NewHookScope, spec, podWith(nil), "old")
	require.Equal(t, &corev1.Container{Name: "x", Image: "i"}, hooks[0].Init)
	require.Equal(t, []string{"a", "b"}, programs(hooks[1:]))
	require.Equal(t, Hook{
		Stage: v1alpha1.HookStageRestore, Container: "main", Command: []string{"a"}, Rule: 1,
		OnError: v1alpha1.HookErrorContinue, Timeout: DefaultTimeout, WaitTimeout: time.Minute, WaitForReady: true,
	}, hooks[1])
}

func TestBadFiles(t *testing.T) {
	for text, want := range map[string]string{
		`{pre: [{exec: {command: [a], timout: 1s}}]}`:                  `did you mean "timeout"`,
		`{name: db, pre: [{exec: {command: [a], timeout: soon}}]}`:     `hooks "db": timeout: "soon" is not a duration`,
		`{pre: [{exec: {command: "sync; sync"}}]}`:                     "must be a list",
		`{pre: [{exec: {container: a}}]}`:                              "names no program",
		`{postHooks: [{exec: {command: [a]}}]}`:                        "postHooks is for a restore",
		`{includedResources: [deploy], pre: [{exec: {command: [a]}}]}`: "only in pods",
		`{includedNamespaces: ["[a"], pre: [{exec: {command: [a]}}]}`:  "not a valid glob",
	} {
		_, err := ParseBackup(policy.NewHookScope, "resources: ["+text+"]")
		require.ErrorContains(t, err, want)
		require.True(t, badinput.Is(err), err)
	}
	_, err := ParseRestore(policy.NewHookScope, "resources: [{postHooks: [{}]}]")
	require.ErrorContains(t, err, "either exec or init")
}
