package convert

import (
	"encoding/json"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/kube"
)

func FuzzConfiguration(f *testing.F) {
	f.Add(`apiVersion: velero.io/v1
kind: BackupStorageLocation
metadata: {name: default}
spec: {provider: aws, default: true, objectStorage: {bucket: backups, prefix: a}, config: {region: eu-west-1, s3ForcePathStyle: "true"}}
---
apiVersion: velero.io/v1
kind: ScheduleList
items:
- metadata: {name: nightly}
  spec: {schedule: "0 2 * * *", template: {includedNamespaces: [shop], ttl: 24h, storageLocation: default}}
`)
	f.Add(`apiVersion: apps/v1
kind: DaemonSet
metadata: {name: node-agent}
spec: {template: {spec: {containers: [{name: node-agent, args: [node-agent, server, --node-agent-configmap=agent]}]}}}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: agent}
data: {config: '{"loadConcurrency": {"globalConfig": 2}}'}
`)
	f.Add("version: v1\nvolumePolicies:\n- conditions: {storageClass: [fast]}\n  action: {type: skip}\n")
	f.Fuzz(func(t *testing.T, text string) {
		manifests, err := FromFile("velero.yaml", text)
		if err != nil {
			return
		}
		config, err := Convert(manifests, Options{Namespace: "cofferdam"})
		if err != nil {
			return
		}
		for _, obj := range config.Objects() {
			require.True(t, kube.ValidName(obj.GetName()), "%q", obj.GetName())
			_, err := json.Marshal(obj)
			require.NoError(t, err)
		}
	})
}
