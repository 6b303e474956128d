package agent

import (
	"strings"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree/fsat"
)

// Storage is what a node knows of the storage behind a mounted volume. The zero value is nothing.
type Storage struct {
	// Path is the source of the mount, followed by the mounted directory.
	Path string `json:"path,omitempty"`
	// WholeDevice says that the volume is all of a file system on a block device.
	WholeDevice bool `json:"wholeDevice,omitempty"`
	// Born is when the volume's root directory was made.
	Born time.Time `json:"born,omitzero"`
}

func (t Task) describeStorage() (storage Storage) {
	mounted, err := t.identify(VolumePath)
	if err != nil {
		return Storage{}
	}
	storage = Storage{Path: mounted.source + " " + mounted.root, WholeDevice: mounted.root == "/" && strings.HasPrefix(mounted.source, "/dev/")}
	if root, err := fsat.OpenRoot(VolumePath); err == nil {
		defer root.Release()
		if born, known := root.At(".").BirthTime(); known {
			storage.Born = born
		}
	}
	return storage
}
