// Package location turns a BackupStorageLocation into what opens its repository, and back.
package location

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/kubernetes"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/proxy"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/internal/userfile"
)

// DefaultName is the location that `install` makes.
const DefaultName = "default"

// Config reads a location's Secrets, and returns what opens its repository from inside the cluster.
// What only a change to the location or its Secrets can mend is a usage error.
func Config(ctx context.Context, client kubernetes.Interface, l *v1alpha1.BackupStorageLocation) (repository.Config, error) {
	config, err := readConfig(ctx, secrets{client, l.Namespace}, l.Spec)
	if err != nil {
		return repository.Config{}, fmt.Errorf("location %s: %w", l.Name, err)
	}
	config.Proxy = ProxyFor(ctx, client, proxy.Read(os.Getenv), config.Location.Endpoint())
	return config, nil
}

func readConfig(ctx context.Context, from secrets, spec v1alpha1.BackupStorageLocationSpec) (config repository.Config, err error) {
	config = repository.Config{
		OtherEndpoints: []string{Endpoint(spec), spec.Config.PublicURL},
		CABundle:       spec.ObjectStorage.CACert, Cache: spec.Cache, Transfer: spec.Transfer, ReadOnly: spec.AccessMode == v1alpha1.AccessReadOnly,
	}
	if config.Location, err = URL(spec); err != nil {
		return config, err
	}
	key, err := from.text(ctx, spec.EncryptionKey)
	if err != nil {
		return config, fmt.Errorf("encryptionKey: %w", err)
	}
	config.Password = strings.TrimSpace(key)
	if ref := spec.ObjectStorage.CACertRef; ref != nil {
		bundle, err := from.text(ctx, *ref)
		if err != nil {
			return config, fmt.Errorf("caCertRef: %w", err)
		}
		config.CABundle = slices.Concat(config.CABundle, []byte("\n"+bundle))
	}
	if ref := spec.Credential; ref != nil {
		file, err := from.text(ctx, *ref)
		if err != nil {
			return config, fmt.Errorf("credential: %w", err)
		}
		if config.Credentials, err = ParseCredentials(spec.Provider, spec.Config.Profile, file); err != nil {
			return config, fmt.Errorf("credential: key %q of Secret %s: %w", ref.Key, ref.Name, err)
		}
	}
	return config, config.Validate()
}

// FromOutside returns config with the store's public address, if the location has one.
func FromOutside(config repository.Config, spec v1alpha1.BackupStorageLocationSpec) (_ repository.Config, err error) {
	if spec.Config.PublicURL != "" {
		if config.Location, err = config.Location.WithEndpoint(spec.Config.PublicURL); err != nil {
			return config, fmt.Errorf("publicUrl: %w", err)
		}
	}
	return config, nil
}

// SecretNames returns the Secrets that a location refers to.
func SecretNames(spec v1alpha1.BackupStorageLocationSpec) []string {
	var names []string
	for _, ref := range []*v1alpha1.SecretKey{&spec.EncryptionKey, spec.Credential, spec.ObjectStorage.CACertRef} {
		if ref != nil && !slices.Contains(names, ref.Name) {
			names = append(names, ref.Name)
		}
	}
	return names
}

type secrets struct {
	client    kubernetes.Interface
	namespace string
}

func (s secrets) text(ctx context.Context, ref v1alpha1.SecretKey) (string, error) {
	if len(validation.IsDNS1123Subdomain(ref.Name)) > 0 {
		return "", badinput.Errorf("%q cannot be the name of a Secret", ref.Name)
	}
	secret, err := s.client.CoreV1().Secrets(s.namespace).Get(ctx, ref.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return "", badinput.Errorf("there is no Secret %q in namespace %s: create it with the key %q", ref.Name, s.namespace, ref.Key)
	}
	if err != nil {
		return "", fmt.Errorf("read Secret %s/%s: %w", s.namespace, ref.Name, err)
	}
	data, found := secret.Data[ref.Key]
	if !found {
		return "", badinput.Errorf("there is no key %q in Secret %s, which has %q", ref.Key, ref.Name, slices.Sorted(maps.Keys(secret.Data)))
	}
	text, err := userfile.Text(data)
	if err != nil {
		return "", fmt.Errorf("key %q of Secret %s: %w", ref.Key, ref.Name, err)
	}
	return text, nil
}

// Choose returns the location of that name. With no name, it is the one marked as the default,
// else the only one, else the one called DefaultName. Its errors are usage errors.
func Choose(list []v1alpha1.BackupStorageLocation, name string) (*v1alpha1.BackupStorageLocation, error) {
	var names, marked []string
	for _, l := range list {
		if names = append(names, l.Name); l.Spec.Default {
			marked = append(marked, l.Name)
		}
	}
	switch {
	case name != "":
	case len(marked) > 1:
		return nil, badinput.Errorf("several locations are the default (%s): leave one so, or give %s", badinput.Enumerate(marked), option.StorageLocation)
	case len(marked) == 1:
		name = marked[0]
	case len(list) == 1:
		name = names[0]
	case slices.Contains(names, DefaultName):
		name = DefaultName
	case len(list) == 0:
		return nil, badinput.Errorf("there is no BackupStorageLocation: make one with `cofferdam backup-location create`")
	default:
		return nil, badinput.Errorf("no location is the default: mark one, or give %s with one of %s", option.StorageLocation, badinput.Enumerate(names))
	}
	if i := slices.Index(names, name); i >= 0 {
		return &list[i], nil
	}
	return nil, badinput.Errorf("there is no BackupStorageLocation %q%s: see `cofferdam backup-location get`", name, badinput.Nearest(name, names))
}
