package install

import (
	corev1 "k8s.io/api/core/v1"
)

// Settings shape the operator. They are the chart's values of the same names, and hold no secret.
type Settings struct {
	Image       string `json:"image,omitempty"`
	ClusterName string `json:"clusterName,omitempty"`
	KubeletDir  string `json:"kubeletDir,omitempty"`
	// PullSecrets are in Cofferdam's namespace.
	PullSecrets []string `json:"pullSecrets,omitempty"`
	// ServiceAccountAnnotations, PodLabels and PodAnnotations go to the operator and to the movers.
	ServiceAccountAnnotations map[string]string `json:"serviceAccountAnnotations,omitempty"`
	PodLabels                 map[string]string `json:"podLabels,omitempty"`
	PodAnnotations            map[string]string `json:"podAnnotations,omitempty"`
	Operator                  Operator          `json:"operator,omitzero"`
}

// Operator holds the settings that concern the operator's pod alone.
type Operator struct {
	Replicas           int                         `json:"replicas,omitempty"`
	ConcurrentBackups  int                         `json:"concurrentBackups,omitempty"`
	ConcurrentRestores int                         `json:"concurrentRestores,omitempty"`
	VeleroMetrics      *bool                       `json:"veleroMetrics,omitempty"`
	LogLevel           string                      `json:"logLevel,omitempty"`
	Resources          corev1.ResourceRequirements `json:"resources,omitzero"`
	NodeSelector       map[string]string           `json:"nodeSelector,omitempty"`
	Tolerations        []corev1.Toleration         `json:"tolerations,omitempty"`
	PriorityClassName  string                      `json:"priorityClassName,omitempty"`
	// Env is for such variables as HTTPS_PROXY.
	Env map[string]string `json:"env,omitempty"`
}
