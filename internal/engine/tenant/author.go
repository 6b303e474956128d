package tenant

import (
	"encoding/json"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// Stamp is what admission writes in v1alpha1.AuthorAnnotation.
type Stamp struct {
	authenticationv1.UserInfo `json:",inline"`

	// Voucher is the UID of the webhook configuration that guards the annotation. Nobody could know it
	// before that was there, so a stamp that has it was not written by the object's author.
	Voucher types.UID `json:"voucher"`
}

// StampOf returns the zero value if an object has none that can be read.
func StampOf(object metav1.Object) (s Stamp) {
	if json.Unmarshal([]byte(object.GetAnnotations()[v1alpha1.AuthorAnnotation]), &s) != nil {
		return Stamp{}
	}
	return s
}

// IsVouchedBy reports whether the stamp is that of a webhook configuration.
func (s Stamp) IsVouchedBy(voucher types.UID) bool {
	return voucher != "" && s.Voucher == voucher && s.Username != ""
}

func (s Stamp) String() string {
	text, _ := json.Marshal(s) // It has only strings.
	return string(text)
}
