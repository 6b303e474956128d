package render

import (
	"cmp"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// hooks lists every hook, in the order in which each pod ran them. A short summary only counts them.
func (p *Printer) hooks(s Summary) {
	if len(s.Report.Hooks) == 0 || (!s.Details && !s.DryRun) {
		return
	}
	var rows [][]string
	for _, hook := range s.Report.Hooks {
		var took string
		if hook.Duration.Duration > 0 {
			took = Duration(hook.Duration.Duration)
		}
		rows = append(rows, []string{
			joined("/", hook.Namespace, hook.Pod, hook.Container), string(hook.Stage), cmp.Or(hook.Name, "annotation"),
			outcomeWord(hook.Outcome, s.DryRun), joined("; ", took, hook.Message),
		})
	}
	p.Blank()
	p.Linef("Hooks:")
	p.Table("  ", rows)
}

// hookEntries returns the hooks that count as errors, or else those that count as warnings.
func hookEntries(hooks []v1alpha1.HookResult, errors bool) (entries []entry) {
	for _, hook := range hooks {
		isError := hook.Outcome == v1alpha1.OutcomeFailed && hook.OnError != v1alpha1.HookErrorContinue
		if hook.Outcome != v1alpha1.OutcomeRan && isError == errors {
			entries = append(entries, entry{line: joined(": ", hook.String(), hook.Message)})
		}
	}
	return entries
}
