package localvolumetest

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

// AllowManyNodes lets one process call localvolume.RunNode while its other clients are at work.
// The provisioner library registers the core types again in client-go's scheme, whose maps those
// clients are reading. Call it from TestMain.
func AllowManyNodes() {
	corev1.AddToScheme = func(*runtime.Scheme) error { return nil }
}
