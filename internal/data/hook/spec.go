package hook

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube/podindex"
)

// Scope is the pods that a rule of a spec selects. The functions that read a spec are given its constructor.
type Scope interface {
	Has(labels map[string]string, namespaces ...string) bool
}

// Set is the backup hooks of one pod.
type Set struct {
	Pod       Pod
	Pre, Post []Hook
	// Ordered has the pod's pre hooks end before those of the next pod in its group begin.
	Ordered bool
	// Unstarted says that none of the pod's containers had started. If that lasts, its hooks are passed over.
	Unstarted bool
}

// Empty reports whether the pod has no hooks.
func (s Set) Empty() bool { return len(s.Pre)+len(s.Post) == 0 }

// ForBackup returns a pod's hooks: for each stage the one in its annotations, or else those of
// the spec, which must be valid. A finished pod has none. A malformed hook has a Fault.
func ForBackup[S Scope](newScope func(v1alpha1.HookSelection) (S, error), spec v1alpha1.BackupHooks, pod *corev1.Pod) Set {
	set := Set{Pod: PodOf(pod), Unstarted: unstarted(pod)}
	if podindex.Finished(pod) {
		return set
	}
	for i, rule := range spec.Resources {
		if chooses(newScope, rule.HookSelection, pod.Labels, pod.Namespace) {
			set.Pre = append(set.Pre, ofRule(i, rule.Name, backupHooks(v1alpha1.HookStagePre, rule.Pre)...)...)
			set.Post = append(set.Post, ofRule(i, rule.Name, backupHooks(v1alpha1.HookStagePost, rule.Post)...)...)
		}
	}
	for _, prefix := range []string{prePrefix, oldPrePrefix} {
		if h, found := fromAnnotations(pod.Annotations, prefix, v1alpha1.HookStagePre); found {
			set.Pre = []Hook{h}
			break
		}
	}
	if h, found := fromAnnotations(pod.Annotations, postPrefix, v1alpha1.HookStagePost); found {
		set.Post = []Hook{h}
	}
	for _, hooks := range [][]Hook{set.Pre, set.Post} {
		for i := range hooks {
			h := hooks[i].withDefaults(pod, v1alpha1.HookErrorFail)
			if h.OnError == v1alpha1.HookErrorFail {
				h.Fault = cmp.Or(h.Fault, h.CheckContainer(pod)) // before anything is frozen that could not be thawed
			}
			hooks[i] = h
		}
	}
	return set
}

// Preview describes what a backup would do with the hooks of some pods.
func Preview(sets []Set) []v1alpha1.HookResult {
	var results []v1alpha1.HookResult
	for _, set := range sets {
		for _, h := range slices.Concat(set.Pre, set.Post) {
			result := h.Preview(set.Pod)
			if set.Unstarted {
				result.Outcome, result.Message = v1alpha1.OutcomeSkipped, "it is not run, since no container of the pod has started"
			}
			results = append(results, result)
		}
	}
	return results
}

// Refusal returns the malformed hooks of a group, and the error with which Around would then refuse it.
func Refusal(sets []Set) ([]v1alpha1.HookResult, error) {
	malformed := slices.DeleteFunc(Preview(sets), func(result v1alpha1.HookResult) bool { return !Stops(result) })
	if len(malformed) == 0 {
		return nil, nil
	}
	return malformed, fmt.Errorf("%w: none of the group's hooks is run, since the %s is malformed: %s", ErrPreHook, malformed[0], malformed[0].Message)
}

// ForRestore returns the hooks of a restored pod, init hooks first. The spec must be valid, and
// may call the pod's namespace by the name that it has in the backup, too.
func ForRestore[S Scope](newScope func(v1alpha1.HookSelection) (S, error), spec v1alpha1.RestoreHooks, pod *corev1.Pod, savedNamespace string) []Hook {
	var inits, execs []Hook
	for i, rule := range spec.Resources {
		if !chooses(newScope, rule.HookSelection, pod.Labels, pod.Namespace, savedNamespace) {
			continue
		}
		for _, step := range rule.PostHooks {
			if step.Exec == nil {
				inits = append(inits, ofRule(i, rule.Name, initHooks(step.Init)...)...)
			} else {
				execs = append(execs, ofRule(i, rule.Name, restoreHook(step.Exec))...)
			}
		}
	}
	if HasInit(pod.Annotations) {
		inits = []Hook{initFromAnnotations(pod)}
	}
	if h, found := fromAnnotations(pod.Annotations, restorePrefix, v1alpha1.HookStageRestore); found {
		execs = []Hook{h}
	}
	for i := range execs {
		execs[i] = execs[i].withDefaults(pod, v1alpha1.HookErrorContinue)
	}
	return slices.Concat(inits, execs)
}

func chooses[S Scope](newScope func(v1alpha1.HookSelection) (S, error), selection v1alpha1.HookSelection, labels map[string]string, namespaces ...string) bool {
	scope, err := newScope(selection)
	return err == nil && scope.Has(labels, namespaces...)
}

func ofRule(index int, name string, hooks ...Hook) []Hook {
	for i := range hooks {
		hooks[i].Rule, hooks[i].Name = index+1, name
	}
	return hooks
}

// IdleRules warns of the rules that gave no pod a hook, since their authors count on them. names has each rule's.
func IdleRules(names []string, given []Hook) (warnings []string) {
	used := map[int]bool{}
	for _, h := range given {
		used[h.Rule] = true
	}
	for i, name := range names {
		if used[i+1] {
			continue
		}
		if name != "" {
			name = fmt.Sprintf(" (%.80q)", name)
		}
		warnings = append(warnings, ruleName(i, "")+name+" runs in no pod: it selects none, or their annotations replace it")
	}
	return warnings
}

func backupHooks(stage v1alpha1.HookStage, steps []v1alpha1.BackupHook) []Hook {
	hooks := make([]Hook, len(steps))
	for i, step := range steps {
		exec := cmp.Or(step.Exec, &v1alpha1.BackupExec{})
		hooks[i] = fromCommand(stage, exec.Command, exec.Timeout)
	}
	return hooks
}

func restoreHook(exec *v1alpha1.RestoreExec) Hook {
	h := fromCommand(v1alpha1.HookStageRestore, exec.Command, exec.ExecTimeout)
	h.WaitTimeout, h.WaitForReady = durationOf(exec.WaitTimeout), exec.WaitForReady != nil && *exec.WaitForReady
	h.Fault = cmp.Or(h.Fault, checkDuration(h.WaitTimeout))
	return h
}

func fromCommand(stage v1alpha1.HookStage, command v1alpha1.Command, timeout *metav1.Duration) Hook {
	mode, err := parseMode(string(command.OnError))
	h := Hook{Stage: stage, Container: command.Container, Command: command.Command, OnError: mode, Timeout: durationOf(timeout)}
	h.Fault = cmp.Or(err, checkCommand(h.Command), checkDuration(h.Timeout))
	return h
}

func durationOf(duration *metav1.Duration) time.Duration {
	if duration == nil {
		return 0
	}
	return duration.Duration
}

// ValidateBackup returns a usage error for hooks that cannot work.
func ValidateBackup[S Scope](newScope func(v1alpha1.HookSelection) (S, error), spec v1alpha1.BackupHooks) error {
	if err := checkDuration(durationOf(spec.Deadline)); err != nil {
		return badinput.Errorf("the hooks' deadline: %w", err)
	}
	for i, rule := range spec.Resources {
		hooks := slices.Concat(backupHooks(v1alpha1.HookStagePre, rule.Pre), backupHooks(v1alpha1.HookStagePost, rule.Post))
		if err := checkRule(newScope, i, rule.HookSelection, hooks); err != nil {
			return err
		}
	}
	return nil
}

// ValidateRestore returns a usage error for hooks that cannot work.
func ValidateRestore[S Scope](newScope func(v1alpha1.HookSelection) (S, error), spec v1alpha1.RestoreHooks) error {
	for i, rule := range spec.Resources {
		var hooks []Hook
		for _, step := range rule.PostHooks {
			switch {
			case (step.Exec == nil) == (step.Init == nil):
				hooks = append(hooks, Hook{Stage: v1alpha1.HookStageRestore, Fault: errors.New("it needs either exec or init")})
			case step.Exec != nil:
				hooks = append(hooks, restoreHook(step.Exec))
			default:
				hooks = append(hooks, initHooks(step.Init)...)
			}
		}
		if err := checkRule(newScope, i, rule.HookSelection, hooks); err != nil {
			return err
		}
	}
	return nil
}

func checkRule[S Scope](newScope func(v1alpha1.HookSelection) (S, error), index int, selection v1alpha1.HookSelection, hooks []Hook) error {
	if _, err := newScope(selection); err != nil {
		return badinput.Errorf("%s: %w", ruleName(index, selection.Name), err)
	}
	for _, h := range hooks {
		if h.Fault != nil {
			return badinput.Errorf("%s: a %s hook: %w", ruleName(index, selection.Name), h.Stage, h.Fault)
		}
	}
	return nil
}

func ruleName(index int, name string) string {
	if name == "" {
		return fmt.Sprintf("item %d of the hooks' resources", index+1)
	}
	return fmt.Sprintf("hooks %.80q", name)
}
