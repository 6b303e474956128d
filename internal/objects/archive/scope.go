package archive

import (
	"context"
	"slices"
	"strings"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Scope is the part of a backup that a tenant may read.
type Scope struct {
	Namespace string
	// Shown takes the place of the Backup in the record.
	Shown v1alpha1.Backup
	// MayList takes plural[.group].
	MayList func(ctx context.Context, resource string) (bool, error)
	// Data opens the volumes and dumps.
	Data bool
}

// Confine makes the rest of the backup, its log aside, invisible to whatever reads it. Call it before any other method.
func (b *Backup) Confine(s Scope) { b.scope, b.Record.Backup = &s, s.Shown }

// shows reports whether objects of a resource and namespace are in scope.
func (s *Scope) shows(ctx context.Context, resource, namespace string) (bool, error) {
	if resource == kube.Namespaces.String() { // showsObject keeps to the tenant's own.
		return true, nil
	}
	if namespace != s.Namespace {
		return false, nil
	}
	return s.MayList(ctx, resource)
}

func (s *Scope) showsObject(obj kube.Object) bool {
	return s == nil || obj.Namespace == s.Namespace || obj.Namespace == "" && obj.Name == s.Namespace
}

func (s *Scope) narrowStreams(ctx context.Context, streams map[string][]stream) error {
	for resource, all := range streams {
		var shown []stream
		for _, each := range all {
			if shows, err := s.shows(ctx, resource, each.namespace); err != nil {
				return err
			} else if shows {
				shown = append(shown, each)
			}
		}
		if streams[resource] = shown; len(shown) == 0 {
			delete(streams, resource)
		}
	}
	return nil
}

// narrowReport leaves of an administrator's backup nothing that could speak of other namespaces, or of its spec.
func (s *Scope) narrowReport(ctx context.Context, whole *v1alpha1.Report) (*v1alpha1.Report, error) {
	own := s.Shown.Status.Tenant != nil
	part := &v1alpha1.Report{}
	if own {
		part.Warnings, part.SharpChanges = whole.Warnings, whole.SharpChanges
	}
	for _, object := range whole.Objects {
		shows := own && object.Name == ""
		if object.Namespace == s.Namespace {
			var err error
			if shows, err = s.MayList(ctx, object.Resource); err != nil {
				return nil, err
			}
		} else if !own && ConcernsAll(object) {
			shows, object = true, v1alpha1.ObjectResult{
				ObjectRef: v1alpha1.ObjectRef{Resource: "*"}, Outcome: object.Outcome, Reason: object.Reason,
				Message: "one kind of object could not be listed; an administrator can see which",
			}
		}
		if shows {
			part.Objects = append(part.Objects, object)
		}
	}
	for _, volume := range whole.Volumes {
		if volume.Namespace != s.Namespace {
			continue
		}
		// What was new to the repository depends on what other namespaces hold.
		if volume.MovedBytes = 0; !s.Data {
			volume.Snapshot, volume.Kept, volume.Excluded, volume.DumpedPaths = "", nil, v1alpha1.PathList{}, nil
			volume.Message, volume.Warnings = "", nil
		}
		part.Volumes = append(part.Volumes, volume)
	}
	for _, dump := range whole.Dumps {
		if dump.Namespace != s.Namespace {
			continue
		}
		if dump.MovedBytes = 0; !s.Data {
			dump.Snapshot, dump.Message, dump.Warnings = "", "", nil
		}
		part.Dumps = append(part.Dumps, dump)
	}
	for _, hook := range whole.Hooks {
		if hook.Namespace != s.Namespace {
			continue
		}
		if !own && hook.Name != "" || !s.Data {
			hook.Name, hook.Message = "", strings.ToLower(string(hook.Outcome))
		}
		part.Hooks = append(part.Hooks, hook)
	}
	return part, nil
}

// ConcernsAll reports whether a result is the failure of a whole resource, which any namespace may have suffered from.
func ConcernsAll(result v1alpha1.ObjectResult) bool {
	return result.Outcome == v1alpha1.OutcomeFailed && result.Namespace == "" && result.Name == ""
}

// narrowLosses does not tell which resources others have.
func (s *Scope) narrowLosses(parts []Part) (shown []Part) {
	for _, part := range parts {
		if part.Namespace == "" && part.Resource != kube.Namespaces.String() {
			part = Part{}
		}
		if (part.Namespace == "" || part.Namespace == s.Namespace) && !slices.Contains(shown, part) {
			shown = append(shown, part)
		}
	}
	return shown
}

func (s *Scope) checkData() error {
	if s == nil || s.Data {
		return nil
	}
	return badinput.Errorf("volumes and dumps are only for those who may run commands in the pods of namespace %s", s.Namespace)
}

// Lease keeps the backup in repo from being deleted while it is read. A tenant cannot keep an administrator's.
func (b *Backup) Lease(ctx context.Context, repo *repository.Repository, reader string) (release func(), warning string) {
	if b.scope != nil && b.scope.Shown.Status.Tenant == nil {
		return func() {}, ""
	}
	if release, warning = repo.Lease(ctx, string(b.Record.Backup.UID), reader); warning != "" && b.scope != nil {
		warning = "the backup's lease cannot be written, so do not delete the backup until this has ended"
	}
	return release, warning
}
