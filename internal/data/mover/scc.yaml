# What OpenShift must allow the pods of Cofferdam's namespace. The arguments are that namespace's name and UID.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: cofferdam-%[1]s
  labels: {cofferdam.dev/temporary: "true", app.kubernetes.io/managed-by: cofferdam}
  ownerReferences: [{apiVersion: v1, kind: Namespace, name: "%[1]s", uid: "%[2]s"}]
groups: ["system:serviceaccounts:%[1]s"]
allowHostDirVolumePlugin: true
allowPrivilegedContainer: true # for raw block claims, and the local storage driver
allowPrivilegeEscalation: true
allowHostIPC: false
allowHostNetwork: false
allowHostPID: false
allowHostPorts: false
readOnlyRootFilesystem: false
allowedCapabilities: [CHOWN, DAC_OVERRIDE, FOWNER, FSETID, MKNOD, SETFCAP, SETGID, SETUID, SYS_ADMIN]
runAsUser: {type: RunAsAny}
fsGroup: {type: RunAsAny}
supplementalGroups: {type: RunAsAny}
seLinuxContext: {type: RunAsAny}
seccompProfiles: ["*"] # to name one would make it the default, which a privileged pod cannot have
volumes: [configMap, downwardAPI, emptyDir, ephemeral, hostPath, nfs, persistentVolumeClaim, projected, secret]
