// Package v1alpha1 holds the types that describe backups, restores, schedules and storage
// locations. The engine takes these specs, the repository stores them, the operator serves
// them as custom resources, and the command line prints them.
//
// +groupName=cofferdam.dev
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The API group and version of every type here.
const (
	Group      = "cofferdam.dev"
	APIVersion = Group + "/v1alpha1"
)

// GroupVersion is APIVersion in its parts.
var GroupVersion = schema.GroupVersion{Group: Group, Version: "v1alpha1"}

// AddToScheme registers the custom resources.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&Backup{}, &BackupList{}, &Restore{}, &RestoreList{}, &Schedule{}, &ScheduleList{},
		&BackupStorageLocation{}, &BackupStorageLocationList{}, &Tenant{}, &TenantList{}, &Login{}, &LoginList{})
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
