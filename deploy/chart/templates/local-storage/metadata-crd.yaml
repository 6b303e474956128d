{{- $served := or (.Capabilities.APIVersions.Has "cbt.storage.k8s.io/v1beta1") (.Capabilities.APIVersions.Has "cbt.storage.k8s.io/v1alpha1") }}
{{- if and .Values.localStorage.enabled (include "cofferdam.local.snapshots" .) (not $served) }}
# The API of kubernetes-csi/external-snapshot-metadata. Other drivers share it, so it is only ever added.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: snapshotmetadataservices.cbt.storage.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-csi/external-snapshot-metadata/pull/2
    helm.sh/resource-policy: keep
spec:
  group: cbt.storage.k8s.io
  scope: Cluster
  names: {kind: SnapshotMetadataService, listKind: SnapshotMetadataServiceList, plural: snapshotmetadataservices, singular: snapshotmetadataservice, shortNames: [sms]}
  versions:
  - name: v1beta1
    served: true
    storage: true
    schema: &schema
      openAPIV3Schema:
        type: object
        required: [spec]
        properties:
          spec:
            type: object
            required: [address, audience, caCert]
            properties:
              address: {type: string}
              audience: {type: string}
              caCert: {type: string, format: byte}
  # Drivers that came before v1beta1 register by this.
  - {name: v1alpha1, served: true, storage: false, schema: *schema}
{{- end }}
