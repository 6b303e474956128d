package run

import (
	"bytes"
	"cmp"
	"log/slog"
	"slices"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Journal gathers a run's log, which is stored with it.
type Journal struct {
	*slog.Logger

	mu   sync.Mutex
	text bytes.Buffer
	// conceal is nil unless a tenant reads the log and the report.
	conceal func(string) string
}

// NewJournal returns an empty Journal, whose entries also go to the given handlers.
func NewJournal(also ...slog.Handler) *Journal {
	j := &Journal{}
	j.Logger = slog.New(slog.NewMultiHandler(append([]slog.Handler{slog.NewTextHandler(j, nil)}, also...)...))
	return j
}

// Write appends text to the log.
func (j *Journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.conceal == nil {
		return j.text.Write(line)
	}
	j.text.WriteString(j.conceal(string(line)))
	return len(line), nil
}

// Conceal has every further line, and what the report says of data, pass through a filter.
func (j *Journal) Conceal(filter func(string) string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.conceal = filter
}

func (j *Journal) concealIn(report *v1alpha1.Report) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.conceal == nil {
		return
	}
	filter := func(message *string, warnings []string) {
		*message = j.conceal(*message)
		for i := range warnings {
			warnings[i] = j.conceal(warnings[i])
		}
	}
	filter(new(string), report.Warnings)
	for i := range report.Objects { // A claim can fail for its data.
		filter(&report.Objects[i].Message, report.Objects[i].Warnings)
	}
	for i := range report.Volumes {
		filter(&report.Volumes[i].Message, report.Volumes[i].Warnings)
	}
	for i := range report.Dumps {
		filter(&report.Dumps[i].Message, report.Dumps[i].Warnings)
	}
}

// Len returns the size of the log so far.
func (j *Journal) Len() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Len()
}

// Bytes returns the log so far.
func (j *Journal) Bytes() []byte {
	j.mu.Lock()
	defer j.mu.Unlock()
	return bytes.Clone(j.text.Bytes())
}

// Conclude sorts the report, derives the run's counts and phase from it, and logs whatever
// needs attention. captured counts the objects that succeeded without a line in the report.
func (j *Journal) Conclude(status *v1alpha1.RunStatus, report *v1alpha1.Report, captured int) {
	j.concealIn(report)
	slices.SortStableFunc(report.Objects, func(a, b v1alpha1.ObjectResult) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	slices.SortStableFunc(report.Volumes, func(a, b v1alpha1.VolumeResult) int { return cmp.Compare(a.String(), b.String()) })

	*status = v1alpha1.RunStatus{
		StartTimestamp: status.StartTimestamp, CompletionTimestamp: new(metav1.Now()),
		Objects: map[v1alpha1.Outcome]int{}, Volumes: map[v1alpha1.Outcome]int{},
	}
	if captured > 0 {
		status.Objects[v1alpha1.OutcomeCaptured] = captured
	}
	j.warn(status, "run", report.Warnings)
	for _, object := range report.Objects {
		status.Objects[object.Outcome]++
		j.judge(status, object.String(), object.Outcome, object.Reason, object.Message)
		j.warn(status, object.String(), object.Warnings)
	}
	for _, volume := range report.Volumes {
		status.Volumes[volume.Outcome]++
		status.Files += volume.Files
		status.Bytes += volume.Bytes
		status.MovedBytes += volume.MovedBytes
		j.judge(status, "volume "+volume.String(), volume.Outcome, volume.Reason, volume.Message)
		j.warn(status, "volume "+volume.String(), volume.Warnings)
	}
	for _, dump := range report.Dumps {
		status.MovedBytes += dump.MovedBytes
		j.judge(status, "dump of "+dump.String(), dump.Outcome, dump.Reason, dump.Message)
		j.warn(status, "dump of "+dump.String(), dump.Warnings)
	}
	for _, hook := range report.Hooks {
		j.judgeHook(status, hook)
	}
	status.Phase = v1alpha1.PhaseCompleted
	if status.Errors > 0 {
		status.Phase = v1alpha1.PhasePartiallyFailed
	}
	j.Info("finished", "phase", status.Phase, "errors", status.Errors, "warnings", status.Warnings)
}

func (j *Journal) judge(status *v1alpha1.RunStatus, subject string, outcome v1alpha1.Outcome, reason v1alpha1.Reason, message string) {
	switch outcome {
	case v1alpha1.OutcomeFailed:
		status.Errors++
		j.Error(message, "subject", subject, "reason", reason)
	case v1alpha1.OutcomeLeft:
		status.Warnings++
		j.Warn(message, "subject", subject, "reason", reason)
	}
}

func (j *Journal) judgeHook(status *v1alpha1.RunStatus, hook v1alpha1.HookResult) {
	if hook.Outcome == v1alpha1.OutcomeSkipped {
		j.warn(status, hook.String(), []string{hook.Message})
		return
	}
	status.HookStatus.HooksAttempted++
	if hook.Outcome != v1alpha1.OutcomeFailed {
		return
	}
	status.HookStatus.HooksFailed++
	if hook.OnError == v1alpha1.HookErrorContinue {
		j.warn(status, hook.String(), []string{hook.Message})
	} else {
		j.judge(status, hook.String(), hook.Outcome, v1alpha1.ReasonHookFailed, hook.Message)
	}
}

func (j *Journal) warn(status *v1alpha1.RunStatus, subject string, warnings []string) {
	status.Warnings += len(warnings)
	for _, warning := range warnings {
		j.Warn(warning, "subject", subject)
	}
}
