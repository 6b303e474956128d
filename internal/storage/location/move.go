package location

import "cofferdam.dev/cofferdam/api/v1alpha1"

// Moved returns a location as it will be when its move has ended.
func Moved(l *v1alpha1.BackupStorageLocation) *v1alpha1.BackupStorageLocation {
	moved := l.DeepCopy()
	spec, to := &moved.Spec, moved.Spec.MoveTo
	spec.Provider, spec.ObjectStorage, spec.Config = to.Provider, to.ObjectStorage, to.Config
	spec.Credential, spec.EncryptionKey, spec.MoveTo = to.Credential, to.EncryptionKey, nil
	return moved
}
