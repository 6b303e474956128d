// Package image makes a container image out of the cofferdam binary, with no container engine.
//
// The image has one layer: the binary, CA certificates, /tmp and an unprivileged user.
// Binaries for several architectures give an OCI index of such images. The same binaries and version
// always give the same digest.
package image

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// Entrypoint is where the image holds the binary.
const Entrypoint = "/usr/local/bin/cofferdam"

// user is numeric so that the kubelet can verify runAsNonRoot.
const user = "65532:65532"

// Options says what goes into an image and what it is called.
type Options struct {
	// Binaries are Linux builds of cofferdam, one for each architecture. The default is the running one, and those beside it.
	Binaries []string
	// Reference is the image's name and tag, such as registry.example.com/cofferdam:v1.
	Reference string
	// Version is recorded as a label.
	Version string
}

// Push uploads the image with the credentials that docker or podman would use, and returns its digest.
func Push(ctx context.Context, options Options) (digest string, err error) {
	tag, err := parseTag(options.Reference)
	if err != nil {
		return "", err
	}
	image, err := build(ctx, options)
	if err != nil {
		return "", err
	}
	if err := remote.Push(tag, image.top, remote.WithContext(ctx), remote.WithAuthFromKeychain(authn.DefaultKeychain)); err != nil {
		return "", explainPush(tag, err)
	}
	hash, err := image.top.Digest()
	return hash.String(), err
}

func explainPush(tag name.Tag, err error) error {
	var refusal *transport.Error
	if errors.As(err, &refusal) && (refusal.StatusCode == http.StatusUnauthorized || refusal.StatusCode == http.StatusForbidden) {
		return fmt.Errorf("push %s: %w; sign in with `docker login %s`, or point DOCKER_CONFIG at a directory with its config.json",
			tag, err, tag.RegistryStr())
	}
	return fmt.Errorf("push %s: %w", tag, err)
}

func parseTag(reference string) (name.Tag, error) {
	reference = strings.TrimSpace(reference)
	tag, err := name.NewTag(reference)
	if err == nil && !validReference.MatchString(tag.RepositoryStr()+":"+tag.TagStr()) {
		err = errors.New("a part of it begins or ends with punctuation")
	}
	if err != nil {
		return name.Tag{}, badinput.Errorf("image name %q is not like registry.example.com/cofferdam:v1: %w", reference, err)
	}
	return tag, nil
}

// validReference is the OCI distribution grammar, which runtimes enforce and name.NewTag does not.
var validReference = regexp.MustCompile(`^[a-z0-9]+((\.|_|__|-+|/)[a-z0-9]+)*:\w[\w.-]*$`)

// built is an image for each architecture. top is the only one, or else their index.
type built struct {
	images []v1.Image
	top    interface {
		partial.Describable
		RawManifest() ([]byte, error)
	}
}

func build(ctx context.Context, options Options) (b built, err error) {
	programs, err := choosePrograms(options.Binaries)
	if err != nil {
		return built{}, err
	}
	index := mutate.IndexMediaType(empty.Index, types.OCIImageIndex)
	for _, binary := range programs {
		image, err := buildImage(ctx, binary, options.Version)
		if err != nil {
			return built{}, err
		}
		descriptor, err := describe(image)
		if err != nil {
			return built{}, err
		}
		b.images, index = append(b.images, image), mutate.AppendManifests(index, mutate.IndexAddendum{Add: described{image, descriptor}})
	}
	if b.top = index; len(b.images) == 1 {
		b.top = b.images[0]
	}
	return b, nil
}

// describe gives an image its platform. The library would also give it an artifact type, which marks what is not an image.
func describe(manifest partial.Describable) (*v1.Descriptor, error) {
	descriptor, err := partial.Descriptor(manifest)
	if err != nil {
		return nil, err
	}
	descriptor.ArtifactType = ""
	if image, ok := manifest.(v1.Image); ok {
		config, err := image.ConfigFile()
		if err != nil {
			return nil, err
		}
		descriptor.Platform = config.Platform()
	}
	return descriptor, nil
}

// described is an image that an index lists by this descriptor.
type described struct {
	v1.Image

	descriptor *v1.Descriptor
}

func (d described) Descriptor() (*v1.Descriptor, error) { return new(*d.descriptor), nil }

func buildImage(ctx context.Context, binary program, version string) (v1.Image, error) {
	layer, err := newLayer(ctx, binary)
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	if base, err = mutate.ConfigFile(base, newConfig(binary, version)); err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

func newConfig(binary program, version string) *v1.ConfigFile {
	config := v1.Config{
		Entrypoint: []string{Entrypoint},
		User:       user,
		Env:        []string{"PATH=/usr/local/bin"},
		Labels: map[string]string{
			"org.opencontainers.image.title":    "cofferdam",
			"org.opencontainers.image.licenses": "Apache-2.0",
		},
	}
	if version != "" {
		config.Labels["org.opencontainers.image.version"] = version
	}
	if binary.loader != "" {
		config.Env = append(config.Env, "LD_LIBRARY_PATH="+libraryDir)
	}
	return &v1.ConfigFile{
		OS: "linux", Architecture: binary.architecture, Created: v1.Time{Time: epoch},
		Config: config, RootFS: v1.RootFS{Type: "layers"},
	}
}
