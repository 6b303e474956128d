package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// LoginKind is the kind of a Login.
const LoginKind = "Login"

// Login tells the operator's server who a client is, however that client signs in to Kubernetes. Admission notes its
// author. The server accepts whoever shows the secret as that user, and deletes the object.
// +kubebuilder:object:root=true
type Login struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitzero"`

	// +required
	// +kubebuilder:validation:XValidation:rule="self == oldSelf",message="a login cannot change"
	Spec LoginSpec `json:"spec,omitzero"`
}

// LoginList is a list of Logins.
// +kubebuilder:object:root=true
type LoginList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitzero"`

	Items []Login `json:"items"`
}

// LoginSpec has no secret, so that audit logs have none either.
type LoginSpec struct {
	// SecretHash is the SHA-256 of the client's secret, in hexadecimal.
	// +required
	// +kubebuilder:validation:Pattern=`^[0-9a-f]{64}$`
	SecretHash string `json:"secretHash"`
	// Server is filled in by admission, so a Login that no server would take is refused.
	// +required
	Server LoginServer `json:"server,omitzero"`
}

// LoginServer says where a Login is good.
type LoginServer struct {
	// Namespace is Cofferdam's own.
	// +required
	// +kubebuilder:validation:MaxLength=63
	Namespace string `json:"namespace"`
	// URL reaches the server directly. Without it, clients go through the API server's proxy.
	// +kubebuilder:validation:MaxLength=2048
	URL string `json:"url,omitempty"`
	// Certificate is the server's, in PEM.
	// +kubebuilder:validation:MaxLength=8192
	Certificate string `json:"certificate,omitempty"`
}
