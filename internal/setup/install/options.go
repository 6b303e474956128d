// Package install puts Cofferdam's long-running parts into a cluster, and takes them out again.
// The objects come from the Helm chart's templates.
package install

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
)

// The defaults of LocalStorage.
const (
	DefaultDriverName = "local.cofferdam.dev"
	DefaultDirectory  = "/var/lib/cofferdam"
	DefaultKubeletDir = "/var/lib/kubelet"
)

// NoSnapshotter is the SnapshotterImage that takes the sidecar out of an installation.
const NoSnapshotter = "none"

const (
	stem          = "cofferdam-local"
	maxDriverName = 63
)

// Options say how to install local storage.
type Options struct {
	// Namespace is Cofferdam's own.
	Namespace    string
	Image        string
	LocalStorage LocalStorage
}

// LocalStorage configures the node-local driver. A setting that is left empty keeps the value
// that is installed, or else takes its default.
type LocalStorage struct {
	DriverName string `json:"-"`
	// Directory is on each node. The driver keeps its data in a folder of its own name there.
	Directory  string `json:"directory"`
	KubeletDir string `json:"kubeletDir"`
	// SnapshotterImage is upstream's csi-snapshotter. Without it there are no snapshots.
	SnapshotterImage string `json:"snapshotterImage,omitempty"`
	// PullSecrets are in Cofferdam's namespace.
	PullSecrets []string `json:"pullSecrets,omitempty"`
}

// Validate checks what can be checked without a cluster.
func (o Options) Validate() error {
	s := o.LocalStorage
	return cmp.Or(checkImage(o.Image), checkNamespaceName(o.Namespace), checkReference(s.SnapshotterImage), checkPullSecrets(s.PullSecrets),
		checkDriverName(s.driver()), checkDirectory(option.LocalStorageDir.String(), s.Directory), checkDirectory(option.KubeletDir.String(), s.KubeletDir))
}

func checkImage(image string) error {
	if image == "" {
		return badinput.Errorf("name Cofferdam's image with %s or $COFFERDAM_IMAGE; cofferdam image makes one", option.Image)
	}
	return checkReference(image)
}

func checkReference(image string) error {
	if strings.ContainsFunc(image, func(r rune) bool { return r <= ' ' || r > '~' }) {
		return badinput.Errorf("%q cannot name an image", image)
	}
	return nil
}

func checkNamespaceName(name string) error {
	if faults := validation.IsDNS1123Label(name); len(faults) > 0 {
		return badinput.Errorf("%s %q: %s", option.Namespace, name, faults[0])
	}
	return nil
}

func checkPullSecrets(names []string) error {
	for _, name := range names {
		if faults := validation.IsDNS1123Subdomain(name); len(faults) > 0 {
			return badinput.Errorf("%s %q: %s", option.PullSecrets, name, faults[0])
		}
	}
	return nil
}

func checkDriverName(name string) error {
	if len(name) > maxDriverName || len(validation.IsDNS1123Subdomain(name)) > 0 {
		return badinput.Errorf("%q cannot name a driver: use at most %d lower-case letters, digits, '-' and '.', as in %s", name, maxDriverName, DefaultDriverName)
	}
	return nil
}

func checkDirectory(flag, dir string) error {
	switch {
	case dir == "":
		return nil
	case !path.IsAbs(dir) || path.Clean(dir) == "/":
		return badinput.Errorf("%s is a directory on the nodes: give an absolute path other than /, not %q", flag, dir)
	case strings.ContainsFunc(dir, func(r rune) bool { return r < ' ' || r == ':' || r == '$' }):
		return badinput.Errorf("%s %q cannot be mounted in a pod: it holds a colon, a dollar sign or a control character", flag, dir)
	}
	return nil
}

func (s LocalStorage) driver() string { return cmp.Or(s.DriverName, DefaultDriverName) }

// ClassName is the name of the StorageClass and of the snapshot classes.
func (s LocalStorage) ClassName() string {
	if s.driver() == DefaultDriverName {
		return stem
	}
	return s.driver()
}

// objectName names a component's workload, account and roles.
func (s LocalStorage) objectName(component string) string {
	if s.driver() == DefaultDriverName {
		return stem + "-" + component
	}
	sum := sha256.Sum256([]byte(s.driver()))
	return fmt.Sprintf("%s-%x-%s", stem, sum[:4], component)
}

// DataDirectory is where each node keeps this driver's volumes and snapshots.
func (s LocalStorage) DataDirectory() string { return path.Join(s.Directory, s.driver()) }

// over fills the empty settings from those that are installed, and then from the defaults.
func (s LocalStorage) over(installed LocalStorage) LocalStorage {
	s.DriverName = s.driver()
	s.Directory = path.Clean(cmp.Or(s.Directory, installed.Directory, DefaultDirectory))
	s.KubeletDir = path.Clean(cmp.Or(s.KubeletDir, installed.KubeletDir, DefaultKubeletDir))
	if s.SnapshotterImage = cmp.Or(s.SnapshotterImage, installed.SnapshotterImage); s.SnapshotterImage == NoSnapshotter {
		s.SnapshotterImage = ""
	}
	if s.PullSecrets == nil {
		s.PullSecrets = installed.PullSecrets
	}
	return s
}
