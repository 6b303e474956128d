package archive

import (
	"cmp"
	"context"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Dump returns a whole dump, by namespace/pod.
func (b *Backup) Dump(ctx context.Context, name string) (v1alpha1.DumpResult, error) {
	report, err := b.report(ctx)
	if err := cmp.Or(b.scope.checkData(), err); err != nil {
		return v1alpha1.DumpResult{}, err
	}
	backup := b.Record.Backup.Name
	var names []string
	for _, dump := range report.Dumps {
		switch {
		case dump.String() != name:
			names = append(names, dump.String())
		case dump.Snapshot == "":
			return dump, badinput.Errorf("backup %q did not get the dump of %s: `cofferdam backup describe %[1]s` says why", backup, name)
		default:
			return dump, nil
		}
	}
	if len(names) == 0 {
		return v1alpha1.DumpResult{}, badinput.Errorf("backup %q has no dumps: a pod asks for one with the annotation %s", backup, v1alpha1.DumpAnnotation)
	}
	return v1alpha1.DumpResult{}, badinput.Errorf("backup %q has no dump of %q%s; it has %s", backup, name, badinput.Nearest(name, names), badinput.Enumerate(names))
}

// dumpOf is what a snapshot tells of a dump whose report is lost.
func dumpOf(snapshot repository.Snapshot) v1alpha1.DumpResult {
	namespace, pod := snapshot.Source.Namespace, snapshot.Source.Name
	return v1alpha1.DumpResult{
		Namespace: namespace, Pod: pod, Workload: v1alpha1.ObjectRef{Resource: kube.Pods.String(), Namespace: namespace, Name: pod},
		Outcome: v1alpha1.OutcomeCaptured, Snapshot: string(snapshot.ID),
	}
}
