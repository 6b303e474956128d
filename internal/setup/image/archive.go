package image

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"path"
	"runtime"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// WriteArchive writes the image as a tar file and returns its digest. The file is an OCI layout
// that also has Docker's manifest.json, so containerd, kind, podman and docker all load it.
// Nothing is written if the options are bad.
func WriteArchive(ctx context.Context, options Options, w io.Writer) (digest string, err error) {
	tag, err := parseTag(options.Reference)
	if err != nil {
		return "", err
	}
	image, err := build(ctx, options)
	if err != nil {
		return "", err
	}
	files := tree{}
	for _, one := range image.images {
		if err := addBlobs(files, one); err != nil {
			return "", err
		}
	}
	if err := errors.Join(addOCIIndex(files, image, tag), addDockerManifest(files, image.forThisMachine(), tag)); err != nil {
		return "", err
	}
	if err := files.write(ctx, w); err != nil {
		return "", fmt.Errorf("write the image archive: %w", err)
	}
	hash, err := image.top.Digest()
	return hash.String(), err
}

// forThisMachine chooses for Docker's manifest.json, in which a tag can have only one architecture.
func (b built) forThisMachine() v1.Image {
	for _, image := range b.images {
		if config, err := image.ConfigFile(); err == nil && config.Architecture == runtime.GOARCH {
			return image
		}
	}
	return b.images[0]
}

func blobPath(hash v1.Hash) string { return path.Join("blobs", hash.Algorithm, hash.Hex) }

func addBlobs(files tree, image v1.Image) error {
	manifest, errManifest := image.RawManifest()
	config, errConfig := image.RawConfigFile()
	layers, errLayers := image.Layers()
	if err := errors.Join(errManifest, errConfig, errLayers); err != nil {
		return err
	}
	blobs := [][]byte{manifest, config}
	for _, layer := range layers {
		stream, err := layer.Compressed()
		if err != nil {
			return err
		}
		data, err := io.ReadAll(stream)
		if err := errors.Join(err, stream.Close()); err != nil {
			return err
		}
		blobs = append(blobs, data)
	}
	for _, blob := range blobs {
		files.add(blobPath(v1.Hash{Algorithm: "sha256", Hex: fmt.Sprintf("%x", sha256.Sum256(blob))}), 0o644, blob)
	}
	return nil
}

func addOCIIndex(files tree, image built, tag name.Tag) error {
	descriptor, errDescriptor := describe(image.top)
	manifest, errManifest := image.top.RawManifest()
	if err := errors.Join(errDescriptor, errManifest); err != nil {
		return err
	}
	files.add(blobPath(descriptor.Digest), 0o644, manifest)
	descriptor.Annotations = map[string]string{
		"io.containerd.image.name":          runtimeName(tag),
		"org.opencontainers.image.ref.name": tag.TagStr(),
	}
	index, err := json.Marshal(v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Manifests: []v1.Descriptor{*descriptor}})
	files.add("index.json", 0o644, index)
	files.add("oci-layout", 0o644, []byte(`{"imageLayoutVersion":"1.0.0"}`))
	return err
}

func addDockerManifest(files tree, image v1.Image, tag name.Tag) error {
	manifest, err := image.Manifest()
	if err != nil {
		return err
	}
	descriptor := tarball.Descriptor{Config: blobPath(manifest.Config.Digest), RepoTags: []string{runtimeName(tag)}}
	for _, layer := range manifest.Layers {
		descriptor.Layers = append(descriptor.Layers, blobPath(layer.Digest))
	}
	data, err := json.Marshal(tarball.Manifest{descriptor})
	files.add("manifest.json", 0o644, data)
	return err
}

// runtimeName spells a name out as the kubelet will ask for it, or the loaded image would not be found.
func runtimeName(tag name.Tag) string {
	registry := tag.RegistryStr()
	if registry == name.DefaultRegistry {
		registry = "docker.io"
	}
	return registry + "/" + tag.RepositoryStr() + ":" + tag.TagStr()
}
