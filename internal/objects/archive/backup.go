package archive

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"sync"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/engine/catalog"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Backup reads a finished backup. It skips damaged parts, and Losses says which. It is not safe for concurrent use.
type Backup struct {
	Record repository.BackupRecord
	// VolumeRepo, if set, returns the repository that holds a namespace's volume data. Diff uses it.
	VolumeRepo func(ctx context.Context, namespace string) (*repository.Repository, error)
	contents

	// scope is nil if all of it may be read.
	scope     *Scope
	resources []kube.Resource
	// streams is keyed by resource, and nil until the index has been read.
	streams map[string][]stream
	// claimData holds the volumes, of those given to StandInForLostClaims, that have a claim and stored data.
	claimData []v1alpha1.VolumeResult

	mu     sync.Mutex
	losses Losses
}

type stream struct {
	version, namespace string
	file               repository.Entry
}

// OpenBackup finds a backup by name or UID.
func OpenBackup(ctx context.Context, repo *repository.Repository, name string) (*Backup, error) {
	record, err := repo.Backup(ctx, name)
	if errors.Is(err, repository.ErrNotFound) {
		records, _ := repo.Backups(ctx) // Only for the hint.
		return nil, badinput.Errorf("backup %q: %w%s", name, repository.ErrNotFound, catalog.Suggest(name, repository.BackupsOf(records), time.Now()))
	}
	if err != nil {
		return nil, err
	}
	return BackupOf(repo, record), nil
}

// BackupOf is OpenBackup for a record that has been read.
func BackupOf(repo *repository.Repository, record repository.BackupRecord) *Backup {
	return &Backup{Record: record, contents: contents{repo: repo, id: record.Contents}}
}

// Report returns the backup's report, rebuilt if the stored one is damaged. Objects that
// were captured without incident are listed only if withCaptured is set.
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

func (b *Backup) report(ctx context.Context) (*v1alpha1.Report, error) {
	report, err := b.contents.report(ctx)
	if isDamage(err) {
		report, err = b.rebuildReport(ctx)
	}
	if err != nil || b.scope == nil {
		return report, err
	}
	return b.scope.narrowReport(ctx, report)
}

// StoredReport returns the report as it was stored. If that is damaged, it returns ErrCorrupt rather than rebuild it.
func (b *Backup) StoredReport(ctx context.Context) (*v1alpha1.Report, error) {
	return b.contents.report(ctx)
}

// Volume returns a volume that has data, by namespace/claim or namespace/pod/volume. "" means the only one.
func (b *Backup) Volume(ctx context.Context, name string) (v1alpha1.VolumeResult, error) {
	report, err := b.report(ctx)
	if err := cmp.Or(b.scope.checkData(), err); err != nil {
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
			return volume, badinput.Errorf("backup %q left the data of volume %s in a CSI snapshot, not in the repository: restore its claim to read it", backup, volume)
		}
		if volume.Snapshot == "" {
			return volume, badinput.Errorf("backup %q has no data of volume %s: %s", backup, volume, volume.Message)
		}
		return volume, nil
	}
	switch {
	case b.Record.Backup.Status.Directory != "":
		err = badinput.Errorf("backup %q holds a directory, not claims: leave out %s", backup, option.Volume)
	case len(names) == 0:
		err = badinput.Errorf("backup %q has no volumes", backup)
	case name == "":
		err = badinput.Errorf("backup %q has several volumes: give `backup ls` or `backup extract` one of them with %s: %s", backup, option.Volume, badinput.Enumerate(names))
	default:
		err = badinput.Errorf("backup %q has no volume %q%s; it has %s", backup, name, badinput.Nearest(name, names), badinput.Enumerate(names))
	}
	return v1alpha1.VolumeResult{}, err
}

// Inventory returns the resources, with the versions captured, and the namespaces that have objects.
func (b *Backup) Inventory(ctx context.Context) (resources []kube.Resource, namespaces []string, err error) {
	if err := b.readIndex(ctx); err != nil {
		return nil, nil, err
	}
	resources, names := b.resources, map[string]bool{}
	for _, volume := range b.volumesOfLostClaims() {
		if names[volume.Namespace] = true; !slices.ContainsFunc(resources, func(r kube.Resource) bool { return r.GroupResource() == kube.Claims }) {
			resources = append(slices.Clone(resources), claimResource)
		}
	}
	if len(resources) == 0 && len(b.Losses().Objects) > 0 {
		return nil, nil, fmt.Errorf("%w: backup %s has lost all its objects; `cofferdam backup verify %[2]s` names the damage", repository.ErrCorrupt, b.Record.Backup.Name)
	}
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
	return resources, slices.Sorted(maps.Keys(names)), err
}

func (b *Backup) readIndex(ctx context.Context) error {
	if b.streams != nil || b.Record.Backup.Status.Directory != "" {
		return nil
	}
	streams, err := b.listStreams(ctx)
	if isDamage(err) {
		b.recordLoss(Part{})
		streams, err = map[string][]stream{}, nil
	}
	if err == nil && b.scope != nil {
		err = b.scope.narrowStreams(ctx, streams)
	}
	if err != nil {
		return err
	}
	if len(streams) == 0 {
		b.streams = streams
		return nil
	}
	resources, err := readJSON[[]kube.Resource](ctx, &b.contents, resourcesFile)
	switch {
	case err == nil:
		b.streams, b.resources = streams, *resources
		if b.scope != nil {
			b.resources = slices.DeleteFunc(b.resources, func(r kube.Resource) bool { return streams[r.String()] == nil })
		}
	case isDamage(err):
		b.streams = streams
		if err = b.rebuildResources(ctx); err != nil {
			b.streams, b.resources = nil, nil
		}
	}
	return err
}

func (b *Backup) listStreams(ctx context.Context) (map[string][]stream, error) {
	if _, err := b.entry(ctx, reportFile); err != nil {
		return nil, err
	}
	streams := map[string][]stream{}
	_, hasIndex := b.root[resourcesFile]
	if _, hasObjects := b.root[objectsDir]; !hasIndex && !hasObjects {
		return streams, nil // an imported backup may have no object at all
	}
	objects, err := b.entry(ctx, objectsDir)
	if err != nil {
		return nil, err
	}
	dirs, err := b.repo.ReadDir(ctx, objects)
	if err != nil {
		return nil, err
	}
	files, err := b.repo.ReadDirs(ctx, dirs)
	// If the batch read met damage, read the directories one by one to find which are damaged.
	for i, damaged := 0, isDamage(err); damaged && i < len(dirs); i++ {
		if files[i], err = b.repo.ReadDir(ctx, dirs[i]); isDamage(err) {
			b.recordLoss(Part{Resource: dirs[i].Name})
			err = nil
		}
		damaged = err == nil
	}
	if err != nil {
		return nil, err
	}
	for i, dir := range dirs {
		for _, file := range files[i] {
			version, namespace, err := parseStreamName(file.Name)
			if err != nil {
				return nil, fmt.Errorf("%w: %w", repository.ErrCorrupt, err)
			}
			streams[dir.Name] = append(streams[dir.Name], stream{version, namespace, file})
		}
	}
	return streams, nil
}

// Read visits the objects of one resource at one version. Of a namespaced resource it
// reads only the namespaces that keep accepts; nil accepts all.
func (b *Backup) Read(ctx context.Context, resource kube.Resource, version string, keep func(namespace string) bool, visit func(kube.Object) error) error {
	if err := b.readIndex(ctx); err != nil {
		return err
	}
	var chosen []stream
	for _, s := range b.streams[resource.String()] {
		if s.version == version && (s.namespace == "" || keep == nil || keep(s.namespace)) {
			chosen = append(chosen, s)
		}
	}
	read := func(visit func(kube.Object) error) error {
		return b.readStreams(ctx, resource.String(), chosen, func(obj kube.Object) error {
			if !b.scope.showsObject(obj) {
				return nil
			}
			return visit(obj)
		})
	}
	if resource.GroupResource() == kube.Claims && len(b.claimData) > 0 {
		return b.withStandIns(read, keep, visit)
	}
	return read(visit)
}

func (b *Backup) readStreams(ctx context.Context, resource string, streams []stream, visit func(kube.Object) error) error {
	files := make([]repository.Entry, len(streams))
	for i, s := range streams {
		files[i] = s.file
	}
	var (
		lines = bufio.NewReaderSize(nil, 64<<10)
		// The files before done, and offset bytes of the next, have been visited.
		done     int
		offset   int64
		visitErr error
	)
	err := b.repo.ReadEach(ctx, files, func(i int, in io.Reader) error {
		for lines.Reset(in); visitErr == nil; {
			line, err := lines.ReadString('\n')
			if errors.Is(err, io.EOF) && line == "" {
				done, offset = i+1, 0
				return nil
			}
			if err != nil {
				return err
			}
			offset, visitErr = offset+int64(len(line)), visit(kube.ParseObject(line))
		}
		return visitErr
	})
	if visitErr != nil || !isDamage(err) {
		return err
	}
	for _, s := range streams[done:] {
		if err := b.salvageStream(ctx, Part{resource, s.namespace}, s.file, offset, visit); err != nil {
			return err
		}
		offset = 0
	}
	return nil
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
