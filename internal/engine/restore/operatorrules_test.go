package restore_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
)

func (s *scene) withRules(rules string) func(*v1alpha1.RestoreSpec) {
	return func(spec *v1alpha1.RestoreSpec) {
		spec.OperatorRules = &v1alpha1.Document{Inline: s.expand("version: v1\nrules:\n" + rules)}
	}
}

func TestPausedResourceIsLetGoAfterACrash(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.backUpWidgets(false)
	s.target.create(widgetCRD)
	o, pausing := runBucketOperator(s.target, false), s.withRules("- {resources: ["+widgets+"], pause: {spec: {paused: true}}}")
	require.Error(t, o.killedAfterAWidget().tryRestore(pausing).err)
	require.True(t, s.target.list(widgets + "/$ns")[0].Get("spec.paused").Bool())

	o.watching().restore(pausing)
	s.requireNothingMadeTwice(o)
}

func TestRulesOfTheClusterAndOfTheRestore(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	owner := s.source.create(documents(widgetCRD, configMap("scratch", "1"), configMap("wanted", "1"), widget))
	s.source.create("apiVersion: v1\nkind: Secret\nmetadata: {name: adopted, ownerReferences: [" + ownedBy(owner) + "]}")
	request := s.source.create(strings.Replace(widget, "name: w", "name: once, labels: {run: once}", 1))
	s.source.create("apiVersion: batch/v1\nkind: Job\nmetadata: {name: once, ownerReferences: [" + strings.Replace(ownedBy(request), "}", ", controller: true}", 1) +
		"]}\nspec: {suspend: true, template: {spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}}")
	s.backup()
	s.target.create("apiVersion: v1\nkind: Namespace\nmetadata: {name: $ns-home, labels: {" + mark.Temporary + ": 'true'}}\n---\napiVersion: v1\nkind: ConfigMap\n" +
		"metadata: {name: cofferdam-operator-rules, namespace: $ns-home}\ndata: {rules.yaml: '{version: v1, rules: [{resources: [configmaps], skip: transient}]}'}")
	s.target.home = s.ns + "-home"

	err := s.target.tryRestore(s.withRules("- {resources: [widgets], skip: finished}")).err
	require.True(t, badinput.Is(err), err)
	s.target.lacks("namespaces/$ns")

	rules := s.withRules(`- {resources: [configmaps], when: {fields: {metadata.name: wanted}}, skip: never}
- {resources: [` + widgets + `], adopts: [secrets], patch: {spec: {adopt: true}}}
- {resources: [` + widgets + `], when: {labels: {run: once}}, skip: finished}`)
	result := s.target.restore(rules)
	result.expect("configmaps/$ns/scratch", skipped, v1alpha1.ReasonTransient)
	result.expect("configmaps/$ns/wanted", created, "")
	result.expect(widgets+"/$ns/once", skipped, v1alpha1.ReasonFinished)
	result.expect("jobs.batch/$ns/once", skipped, v1alpha1.ReasonFinished)
	require.True(t, s.target.get(widgets+"/$ns/w").Get("spec.adopt").Bool())
	require.False(t, s.target.get("secrets/$ns/adopted").Meta("ownerReferences").Exists())
	s.source.restore(rules).expect(widgets+"/$ns/w", unchanged, "")
}
