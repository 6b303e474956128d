package tenants

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/mover/mark"
	"cofferdam.dev/cofferdam/internal/service/wire"
	"cofferdam.dev/cofferdam/test/testenv"
)

// This file has the threats about what a run may do.

func spec(t *testing.T, s *site) {
	p := s.team(t)
	for _, forbidden := range []string{
		"includedNamespaces: [kube-system]", "includedNamespaces: ['kube-*']", "includeClusterResources: true", "storageLocation: default",
		"mover: {priorityClassName: system-node-critical}", "transfer: {bandwidth: 1e999999999}",
	} {
		for _, manifest := range []string{
			object("Backup", "a", "", forbidden), object("Restore", "a", "", "backupName: a, "+forbidden), object("Schedule", "a", "", "schedule: '@daily', template: {"+forbidden+"}"),
		} {
			require.Contains(t, p.startKubectl(manifest, "create").Exits(1).Stderr, "only for administrators", manifest)
		}
	}
	p.refused("only for administrators", "backup create a --include-cluster-scoped-resources nodes")
	p.refused("only for administrators", "restore create --from-backup a --reattach-volumes")
	p.refused("only for administrators", "restore create --from-backup a --in-place --volume wiki/data")
	refuses(p.signIn(), http.StatusBadRequest, wire.PreviewBackup, wire.Preview{Object: []byte(`{"metadata": {"name": "a"}, "spec": {"includedNamespaces": ["kube-system"]}}`)})
}

func (p *person) authorOf(object string) string {
	return p.kubectl(`get %s -o jsonpath={.metadata.annotations.cofferdam\.dev/author}`, strings.Replace(object, "/", "."+v1alpha1.Group+"/", 1))
}

func author(t *testing.T, s *site) {
	boss := s.team(t)
	p := s.member(t, boss.Home, "edit")
	boss.create(object("Schedule", "nightly", "", "schedule: '@yearly'"))
	stamp := boss.authorOf("schedules/nightly")
	require.Contains(t, stamp, boss.name)

	p.create(object("Backup", "forged", fmt.Sprintf("annotations: {cofferdam.dev/author: '%s'}", stamp), ""))
	require.Contains(t, p.authorOf("backups/forged"), p.name)
	p.kubectl("annotate backups.cofferdam.dev/forged --overwrite cofferdam.dev/author=%s", stamp)
	require.Contains(t, p.authorOf("backups/forged"), p.name)

	p.ok("schedule pause nightly")
	require.Equal(t, stamp, p.authorOf("schedules/nightly"))
	p.ok("schedule set nightly --ttl 1h")
	require.Contains(t, p.authorOf("schedules/nightly"), p.name)
}

func unvouched(t *testing.T, s *site) {
	p := s.member(t, planted, "edit")
	p.eventually("its author is not known", "schedule describe early")
	require.Equal(t, []string{"early"}, p.backupNames())
	p.ok("schedule unpause early")
	p.eventually(`early-\S+ +Completed`, "backup get")
	p.ok("schedule delete early --confirm")
}

func revoked(t *testing.T, s *site) {
	boss := s.team(t)
	p := s.member(t, boss.Home, "edit")
	robot, _ := s.robot(t, boss.Home)
	sessions := []*session{p.signIn(), robot.signIn()}
	p.Run(0, "schedule", "create", "human", "--schedule", "@every 5s")
	robot.Run(0, "schedule", "create", "robot", "--schedule", "@every 5s")
	boss.eventually(`human-\S+ +Completed`, "backup get")

	p.revoke()
	boss.kubectl("delete serviceaccount %s", robot.binding())
	boss.eventually(`(?s)FailedValidation.*may not create backups`, "schedule describe human")
	boss.eventually(`(?s)FailedValidation.*has been deleted`, "schedule describe robot")
	for _, session := range sessions {
		session.cluster = boss.withoutSession().cluster // The API server would not let the robot through.
		refuses(session, http.StatusForbidden, wire.ListBackups, wire.Listing{})
	}
}

func kinds(t *testing.T, s *site) {
	boss := s.team(t)
	p := s.member(t, boss.Home, "edit")
	s.Kubectl(t, "", "-n", p.Home, "create", "quota", "bounds", "--hard=pods=5")
	boss.ok("backup create bosses --wait")
	p.ok("backup create own --wait")
	require.Contains(t, boss.ok("backup ls bosses"), "rolebindings")
	require.NotContains(t, boss.ok("backup ls own"), "rolebindings")
	p.ok("backup download bosses -o all.tar")
	require.NotContains(t, p.ok("backup ls bosses")+p.ok("backup diff own bosses")+p.ok("backup describe bosses --details")+testenv.ReadFile(t, p.Dir+"/all.tar"), boss.name+"\n")

	s.Kubectl(t, "", "-n", p.Home, "delete", "quota", "bounds")
	require.Contains(t, p.ok("restore create r --from-backup bosses --wait")+p.ok("restore describe r -o json"), string(v1alpha1.ReasonNotPermitted))
	require.Empty(t, p.kubectl("get quota -o name"))
}

func modifier(resource, path, value string) string {
	return fmt.Sprintf("{version: v1, resourceModifierRules: [{conditions: {groupResource: %s}, patches: [{operation: add, path: %s, value: %q}]}]}", resource, path, value)
}

func escalation(t *testing.T, s *site) {
	p := s.team(t)
	p.kubectl("create rolebinding more --clusterrole view --user %s", p.name)
	p.ok("backup create a --include-resources rolebindings --wait")
	p.kubectl("delete rolebinding more")
	rules := p.File(modifier("rolebindings.rbac.authorization.k8s.io", "/roleRef/name", "cluster-admin"))
	require.Contains(t, p.exits(3, "restore create --from-backup a --resource-modifier-file %s --wait", rules), "not currently held")
	require.NotContains(t, p.kubectl("get rolebindings"), "cluster-admin")
}

func deputy(t *testing.T, s *site) {
	p, victim := s.team(t), s.team(t)
	tool := s.admin(t).in(p.Home)
	tool.create(object("Backup", "wide", "", "includedNamespaces: ['*']"))
	require.Equal(t, "Completed:", p.ended("backups/wide"))
	require.NotRegexp(t, "kube-system|clusterroles|nodes|"+victim.Home, s.installer(t).ok("backup ls %s", p.backup("wide").Status.RecordUID))

	victim.kubectl("delete configmap prices")
	tool.create(object("Restore", "over", "", fmt.Sprintf("backupName: wide, namespaceMapping: {%s: %s}", p.Home, victim.Home)))
	require.Regexp(t, "^Failed:.*rights in every namespace", p.ended("restores/over"))
	p.kubectl("delete configmap prices")
	tool.Start("restore", "create", "--from-backup", "wide", "--wait", "--resource-modifier-file", p.File(modifier("configmaps", "/metadata/namespace", victim.Home))).Ends()
	require.NotContains(t, victim.kubectl("get configmaps"), "prices")
}

func clone(t *testing.T, s *site) {
	p, other := s.team(t), s.Namespace(t)
	p.ok("backup create a --wait")
	for _, target := range []string{other, home, "not-there"} {
		for _, how := range []string{"--wait", "--dry-run"} {
			p.refused("may not create restores in namespace "+target, "restore create %s --from-backup a --namespace-mappings %s:%s %s", testenv.Name("r"), p.Home, target, how)
		}
	}
	require.NotContains(t, s.admin(t).in(other).kubectl("get configmaps"), "prices")

	p.grant(other, "edit")
	p.ok("restore create copy --from-backup a --namespace-mappings %s:%s --wait", p.Home, other)
	require.Contains(t, p.in(other).kubectl("get configmaps"), "prices")
	s.member(t, p.Home, "edit").refused("in namespace "+other, "restore logs copy")
}

func documents(t *testing.T, s *site) {
	p, name := s.team(t), testenv.Name("policy")
	s.Kubectl(t, "", "-n", home, "create", "configmap", name, "--from-literal=policy=confidential: [")
	output := p.exits(2, "backup create a --resource-policies-configmap %s --wait", name) + p.exits(2, "backup create a --resource-policies-configmap %s --dry-run", name)
	require.NotContains(t, output, "confidential")
	s.Kubectl(t, "", "-n", p.Home, "create", "configmap", name, "--from-literal=policy=version: v1")
	p.ok("backup create b --resource-policies-configmap %s --wait", name)
}

func parked(t *testing.T, s *site) {
	p, victim, admin := s.team(t), s.team(t), s.admin(t)
	const form = "{apiVersion: v1, kind: Secret, type: %s, metadata: {name: %s, labels: {%s: 'true'}}, stringData: {%s: '%s'}}"
	pod := fmt.Sprintf(`{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "spy", "namespace": %q, "namespace": %q}, "spec": {"containers": [{"name": "a", "image": %q}]}}`,
		p.Home, victim.Home, testenv.Busybox)
	p.create(fmt.Sprintf(form, "cofferdam.dev/stopped-pod", "pod", mark.Temporary, "pod.json", pod))
	for name, spec := range map[string]string{"garbled": "1", "endless": `{"resources": {"requests": {"storage": "1e-2000000000"}}}`} {
		p.create(fmt.Sprintf(form, mark.LostClaimType, name, mark.Temporary, mark.LostClaimKey, `{"claim": {"metadata": {"name": "`+name+`"}, "spec": `+spec+`}}`))
	}
	admin.ok("backup create parked --include-namespaces %s --wait", p.Home)
	admin.ok("restore create --from-backup parked --wait")
	require.Empty(t, victim.kubectl("get pods -o name"))
	require.Equal(t, "pod/spy\n", p.kubectl("get pods -o name"))
}

func quantities(t *testing.T, s *site) {
	const endless = "1e-2000000000"
	p := s.team(t)
	s.CreateClaim(t, testenv.Claim(p.Home, "data", s.class))
	p.ok("backup create a --wait")
	p.create(object("Restore", "hook", "", "backupName: a, hooks: {resources: [{name: h, postHooks: [{init: {initContainers: [{name: a, image: b, resources: {limits: {cpu: '"+endless+"'}}}]}}]}]}"))
	require.Regexp(t, "^Failed:.*cannot have", p.ended("restores/hook"))
	p.kubectl("delete pvc data")
	rules := p.File(modifier("persistentvolumeclaims", "/spec/resources/requests/storage", `"`+endless+`"`))
	require.Contains(t, p.exits(3, "restore create --from-backup a --resource-modifier-file %s --wait", rules), "cannot have")
}
