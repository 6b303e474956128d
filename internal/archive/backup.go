package archive

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// Backup reads a finished backup. It is not safe for concurrent use.
type Backup struct {
	Record repository.BackupRecord
	// VolumeRepo, if set, gives the repository that has the volume data of a namespace, for Diff.
	VolumeRepo func(ctx context.Context, namespace string) (*repository.Repository, error)
	contents

	resources []kube.Resource
	// streams is keyed by resource, and nil until the index has been read.
	streams map[string][]stream
}

type stream struct {
	version, namespace string
	file               repository.Entry
}

// OpenBackup finds a backup by name or UID.
func OpenBackup(ctx context.Context, repo *repository.Repository, name string) (*Backup, error) {
	record, err := repo.Backup(ctx, name)
	if errors.Is(err, repository.ErrNotFound) {
		return nil, notFound(ctx, "backup", name, repo.Backups, func(r repository.BackupRecord) string { return r.Backup.Name })
	}
	if err != nil {
		return nil, err
	}
	return &Backup{Record: record, contents: contents{repo: repo, id: record.Contents}}, nil
}

// Report returns what the backup did. The objects that it simply captured are listed only on request.
func (b *Backup) Report(ctx context.Context, withCaptured bool) (*v1alpha1.Report, error) {
	report, err := b.report(ctx)
	if err != nil || !withCaptured {
		return report, err
	}
	return report, b.List(ctx, func(ref v1alpha1.ObjectRef) error {
		report.Objects = append(report.Objects, v1alpha1.ObjectResult{ObjectRef: ref, Outcome: v1alpha1.OutcomeCaptured})
		return nil
	})
}

// Volume returns a volume that has data, by namespace/claim or namespace/pod/volume. "" means the only one.
func (b *Backup) Volume(ctx context.Context, name string) (v1alpha1.VolumeResult, error) {
	report, err := b.report(ctx)
	if err != nil {
		return v1alpha1.VolumeResult{}, err
	}
	backup := b.Record.Backup.Name
	var names []string
	for _, volume := range report.Volumes {
		if volume.String() != name && (name != "" || len(report.Volumes) > 1) {
			names = append(names, volume.String())
			continue
		}
		if volume.Kept != nil {
			return volume, usage.Errorf("backup %q left the data of volume %s in a CSI snapshot, not in the repository: restore its claim to read it", backup, volume)
		}
		if volume.Snapshot == "" {
			return volume, usage.Errorf("backup %q has no data of volume %s: %s", backup, volume, volume.Message)
		}
		return volume, nil
	}
	switch {
	case b.Record.Backup.Status.Directory != "":
		err = usage.Errorf("backup %q holds a directory, not claims: leave out --volume", backup)
	case len(names) == 0:
		err = usage.Errorf("backup %q has no volumes", backup)
	case name == "":
		err = usage.Errorf("backup %q has several volumes: give `backup ls` or `backup extract` one of them with --volume: %s", backup, usage.Enumerate(names))
	default:
		err = usage.Errorf("backup %q has no volume %q%s; it has %s", backup, name, usage.Nearest(name, names), usage.Enumerate(names))
	}
	return v1alpha1.VolumeResult{}, err
}

// Inventory returns the resources, with the versions captured, and the namespaces that have objects.
func (b *Backup) Inventory(ctx context.Context) (resources []kube.Resource, namespaces []string, err error) {
	if err := b.readIndex(ctx); err != nil {
		return nil, nil, err
	}
	names := map[string]bool{}
	for _, resource := range b.resources {
		for _, s := range b.streams[resource.String()] {
			names[s.namespace] = true
		}
		if resource.GroupResource() == kube.Namespaces {
			err = b.Read(ctx, resource, resource.Versions[0], nil, func(namespace kube.Object) error {
				names[namespace.Name] = true
				return nil
			})
		}
	}
	delete(names, "")
	return b.resources, slices.Sorted(maps.Keys(names)), err
}

func (b *Backup) readIndex(ctx context.Context) error {
	if b.streams != nil || b.Record.Backup.Status.Directory != "" {
		return nil
	}
	if _, err := b.entry(ctx, reportFile); err != nil {
		return err
	}
	_, hasIndex := b.root[resourcesFile]
	if _, hasObjects := b.root[objectsDir]; !hasIndex && !hasObjects {
		return nil // an imported backup may have no object at all
	}
	resources, err := readJSON[[]kube.Resource](ctx, &b.contents, resourcesFile)
	if err != nil {
		return err
	}
	objects, err := b.entry(ctx, objectsDir)
	if err != nil {
		return err
	}
	dirs, err := b.repo.ReadDir(ctx, objects)
	if err != nil {
		return err
	}
	files, err := b.repo.ReadDirs(ctx, dirs)
	if err != nil {
		return err
	}
	streams := map[string][]stream{}
	for i, dir := range dirs {
		for _, file := range files[i] {
			version, namespace, err := parseStreamName(file.Name)
			if err != nil {
				return fmt.Errorf("%w: %w", repository.ErrCorrupt, err)
			}
			streams[dir.Name] = append(streams[dir.Name], stream{version, namespace, file})
		}
	}
	b.resources, b.streams = *resources, streams
	return nil
}

// Read visits the objects of one resource at one version. Of a namespaced resource it
// reads only the namespaces that keep accepts; nil accepts all.
func (b *Backup) Read(ctx context.Context, resource kube.Resource, version string, keep func(namespace string) bool, visit func(kube.Object) error) error {
	if err := b.readIndex(ctx); err != nil {
		return err
	}
	var files []repository.Entry
	for _, s := range b.streams[resource.String()] {
		if s.version == version && (s.namespace == "" || keep == nil || keep(s.namespace)) {
			files = append(files, s.file)
		}
	}
	lines := bufio.NewReaderSize(nil, 64<<10)
	return b.repo.ReadEach(ctx, files, func(_ int, in io.Reader) error {
		for lines.Reset(in); ; {
			line, err := lines.ReadString('\n')
			if errors.Is(err, io.EOF) && line == "" {
				return nil
			}
			if err != nil {
				return err
			}
			if err := visit(kube.ParseObject(line)); err != nil {
				return err
			}
		}
	})
}

// eachObject visits every object at its preferred version.
func (b *Backup) eachObject(ctx context.Context, visit func(kube.Resource, kube.Object) error) error {
	if err := b.readIndex(ctx); err != nil {
		return err
	}
	for _, resource := range b.resources {
		if err := b.Read(ctx, resource, resource.Versions[0], nil, func(obj kube.Object) error { return visit(resource, obj) }); err != nil {
			return err
		}
	}
	return nil
}

// List visits the name of every object.
func (b *Backup) List(ctx context.Context, visit func(v1alpha1.ObjectRef) error) error {
	return b.eachObject(ctx, func(resource kube.Resource, obj kube.Object) error {
		return visit(v1alpha1.ObjectRef{Resource: resource.String(), Namespace: obj.Namespace, Name: obj.Name})
	})
}
