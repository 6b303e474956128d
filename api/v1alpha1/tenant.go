package v1alpha1

import (
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// TenantKind is the kind of a Tenant.
const TenantKind = "Tenant"

// DefaultTenant names the Tenant whose limits apply where a namespace has none of its own. No namespace can have this name.
const DefaultTenant = "all.namespaces"

// Tenant holds what an administrator has set for the self-service of the namespace that it is named after. It lives in
// Cofferdam's namespace. The one named all.namespaces fills in what the others leave unset.
// +kubebuilder:object:root=true
// +kubebuilder:resource:shortName=cdtenant,categories=cofferdam
// +kubebuilder:printcolumn:name=Location,type=string,JSONPath=`.spec.storageLocation`
// +kubebuilder:printcolumn:name=Interval,type=string,JSONPath=`.spec.minInterval`
// +kubebuilder:printcolumn:name=Backups,type=integer,JSONPath=`.spec.maxBackups`
// +kubebuilder:printcolumn:name=Bytes,type=string,JSONPath=`.spec.maxBytes`
type Tenant struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +kubebuilder:default={}
	Spec TenantSpec `json:"spec,omitzero"`
}

// TenantList is a list of Tenants.
// +kubebuilder:object:root=true
type TenantList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Tenant `json:"items"`
}

// TenantSpec is a namespace's limits, and the backups that it has inherited.
type TenantSpec struct {
	TenantLimits `json:",inline"`

	// HandOvers give the namespace the backups of earlier namespaces of its name.
	HandOvers []HandOver `json:"handOvers,omitempty"`
}

// TenantLimits bound a namespace's own backups. Zero is no limit, whatever the default says.
type TenantLimits struct {
	// StorageLocation takes the backups. Empty means the default one.
	StorageLocation string `json:"storageLocation,omitempty"`
	// MinInterval is the shortest time between the starts of two backups.
	// +kubebuilder:validation:Type=string
	// +kubebuilder:validation:Pattern=`^(0|([0-9]{1,6}(\.[0-9]+)?(ns|us|µs|ms|s|m|h)){1,3})$`
	MinInterval *metav1.Duration `json:"minInterval,omitempty"`
	// MaxBackups is how many there may be.
	// +kubebuilder:validation:Minimum=0
	MaxBackups *int `json:"maxBackups,omitempty"`
	// MaxBytes bounds the volume data and dumps of all of them, each counted in full.
	MaxBytes *resource.Quantity `json:"maxBytes,omitempty"`
}

// HandOver gives the backups of one namespace to another of the same name. Both are named by UID.
type HandOver struct {
	// +required
	From types.UID `json:"from"`
	// +required
	To types.UID `json:"to"`
	// Time starts the day during which the backups stay, whatever the successor's Schedules say.
	// +required
	Time metav1.Time `json:"time"`
}

// TenantRun says whose a backup or restore is, if it is a tenant's.
type TenantRun struct {
	Namespace    string    `json:"namespace"`
	NamespaceUID types.UID `json:"namespaceUID"`
	// Author is the user with whose rights it ran.
	Author string `json:"author,omitempty"`
	// Schedule is a backup's label cofferdam.dev/schedule-name, as its tenant knows it.
	Schedule string `json:"schedule,omitempty"`
	// Bytes is what a backup counts towards MaxBytes.
	Bytes int64 `json:"bytes,omitempty"`
}
