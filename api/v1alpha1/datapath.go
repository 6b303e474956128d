package v1alpha1

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// DataPath says how volume data is moved. The zero value is a good default.
type DataPath struct {
	Cache    Cache    `json:"cache,omitzero"`
	Transfer Transfer `json:"transfer,omitzero"`
	Mover    Mover    `json:"mover,omitzero"`
	// ItemOperationTimeout is how long one volume's transfer may take. Unset means no limit.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	ItemOperationTimeout *metav1.Duration `json:"itemOperationTimeout,omitempty"`
}

// Cache bounds the optional disk cache.
type Cache struct {
	// Limit is hard. Zero uses no disk at all, and so does none, unless a run's location has one.
	Limit *resource.Quantity `json:"limit,omitempty"`
	// MaxAge drops older entries. Zero keeps them until room is needed.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	MaxAge metav1.Duration `json:"maxAge,omitzero"`
	// StorageClass gives each mover a cache volume of its own instead of an emptyDir.
	StorageClass string `json:"storageClass,omitempty"`
	// NodeLimit bounds the caches of all the movers on one node together.
	NodeLimit resource.Quantity `json:"nodeLimit,omitzero"`
}

// Bytes returns Limit, or 0 for no cache.
func (c Cache) Bytes() int64 { return valueOf(c.Limit) }

// Transfer tunes one process that reads or writes the repository. Zero means the default.
type Transfer struct {
	Compression string `json:"compression,omitempty"`
	// Parallelism is the number of workers.
	// +kubebuilder:validation:Minimum=0
	Parallelism int `json:"parallelism,omitempty"`
	// MemoryBudget bounds buffers and plans. A mover keeps a further quarter of it of the repository's index, and the rest on disk.
	MemoryBudget resource.Quantity `json:"memoryBudget,omitzero"`
	// Bandwidth is in bytes a second, each way. Zero is no limit, whatever a run's location has.
	Bandwidth *resource.Quantity `json:"bandwidth,omitempty"`
}

// BytesPerSecond returns Bandwidth, or 0 for no limit.
func (t Transfer) BytesPerSecond() int64 { return valueOf(t.Bandwidth) }

func valueOf(size *resource.Quantity) int64 {
	if size == nil {
		return 0
	}
	return size.Value()
}

// Mover shapes the Jobs that move volume data.
type Mover struct {
	// PerNode is the most movers that run on one node at once.
	// +kubebuilder:validation:Minimum=0
	PerNode           int                         `json:"perNode,omitempty"`
	Resources         corev1.ResourceRequirements `json:"resources,omitzero"`
	Tolerations       []corev1.Toleration         `json:"tolerations,omitempty"`
	PriorityClassName string                      `json:"priorityClassName,omitempty"`
	// ImagePullSecrets name Secrets in Cofferdam's namespace.
	ImagePullSecrets []string `json:"imagePullSecrets,omitempty"`
	// Labels are put on every pod that a run makes: movers, holders and the hooks' guard.
	Labels map[string]string `json:"labels,omitempty"`
	// StartTimeout is how long a mover or holder pod may take to start.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	StartTimeout metav1.Duration `json:"startTimeout,omitzero"`
}
