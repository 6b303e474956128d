package shared

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/location"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// probeTimeout is how long a store may take to show that it is there.
const probeTimeout = 15 * time.Second

var errStoreSilent = fmt.Errorf("the store has not answered for %s", probeTimeout)

// repositories keeps each location's repository open, since opening derives a key and reads the whole index.
type repositories struct {
	*Operator

	mu    sync.Mutex
	slots map[string]*slot
}

// slot is where one location's repository is kept.
type slot struct {
	// opening is a lock whose wait can be cancelled.
	opening chan struct{}
	// current is guarded by repositories.mu.
	current *OpenRepository
}

// OpenRepository is closed when its slot and all its users have let go.
type OpenRepository struct {
	*repository.Repository

	config repository.Config
	users  atomic.Int32
	// reserved keeps new users out. It is guarded by repositories.mu.
	reserved bool
}

// Release ends one use of the repository.
func (r *OpenRepository) Release() {
	if r != nil && r.users.Add(-1) == 0 {
		CloseRepository(r.Repository)
	}
}

// CloseRepository closes a repository, within a time limit.
func CloseRepository(repo *repository.Repository) {
	ctx, cancel := context.WithTimeout(context.Background(), probeTimeout)
	defer cancel()
	_ = repo.Close(ctx) // Whatever was reported as done had been flushed before.
}

func newRepositories(o *Operator) *repositories {
	return &repositories{Operator: o, slots: map[string]*slot{}}
}

// Use lends out a location's repository, as the location and its Secrets describe it now.
func (p *repositories) Use(ctx context.Context, l *v1alpha1.BackupStorageLocation, use func(*repository.Repository) error) error {
	repo, err := p.Acquire(ctx, l)
	switch {
	case err == nil:
		defer repo.Release()
		return use(repo.Repository)
	case IsLasting(err):
		return badinput.Mark(err)
	default:
		return unreachableError{err}
	}
}

func (p *repositories) Config(ctx context.Context, l *v1alpha1.BackupStorageLocation) (repository.Config, error) {
	ctx, cancel := context.WithTimeout(ctx, RequestTimeout)
	defer cancel()
	config, err := location.Config(ctx, p.Env.Cluster.Typed, l)
	config.Cache = v1alpha1.Cache{} // The cache is for movers: the operator has no disk.
	config.KeptOpen = true
	return config, err
}

func (p *repositories) Acquire(ctx context.Context, l *v1alpha1.BackupStorageLocation) (*OpenRepository, error) {
	config, err := p.Config(ctx, l)
	if err != nil {
		return nil, err
	}
	repo, err := p.openOrShare(ctx, l, config)
	if err != nil {
		return nil, err
	}
	err = probe(ctx, repo)
	if errors.Is(err, repository.ErrNotInitialized) || errors.Is(err, repository.ErrOtherRepository) {
		repo.Release()
		p.Forget(l.Name)
		return p.openOrShare(ctx, l, config)
	}
	if err != nil {
		repo.Release()
		return nil, fmt.Errorf("location %s: %w", l.Name, err)
	}
	return repo, nil
}

func probe(ctx context.Context, repo *OpenRepository) error {
	ctx, cancel := context.WithTimeoutCause(ctx, probeTimeout, errStoreSilent)
	defer cancel()
	return repo.ConfirmIdentity(ctx)
}

func (p *repositories) openOrShare(ctx context.Context, l *v1alpha1.BackupStorageLocation, config repository.Config) (*OpenRepository, error) {
	p.mu.Lock()
	s := p.slots[l.Name]
	if s == nil {
		s = &slot{opening: make(chan struct{}, 1)}
		p.slots[l.Name] = s
	}
	p.mu.Unlock()
	select {
	case s.opening <- struct{}{}:
		defer func() { <-s.opening }()
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	if shared, err := p.share(s, config); shared != nil || err != nil {
		return shared, err
	}
	p.Forget(l.Name)
	defer p.Garbage.Notify()
	defer p.Activity.Begin()()
	opened, err := p.open(ctx, l, config)
	if err != nil {
		return nil, fmt.Errorf("location %s: %w", l.Name, err)
	}
	repo := &OpenRepository{Repository: opened, config: config}
	repo.users.Store(2) // the slot and the caller
	p.mu.Lock()
	defer p.mu.Unlock()
	s.current = repo
	return repo, nil
}

func (p *repositories) share(s *slot, config repository.Config) (*OpenRepository, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case s.current == nil || !reflect.DeepEqual(s.current.config, config):
		return nil, nil
	case s.current.reserved:
		return nil, fmt.Errorf("%w, and the location is about to follow", repository.ErrMoved)
	}
	s.current.users.Add(1)
	return s.current, nil
}

// Reserve reports whether the caller is the only user of a location's repository. If so, others get ErrMoved until Forget is called.
func (p *repositories) Reserve(name string) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	s := p.slots[name]
	if s == nil || s.current == nil {
		return true
	}
	s.current.reserved = s.current.users.Load() <= 2 // the slot and the caller
	return s.current.reserved
}

// open makes the repository of a new location. One that has vanished is not made anew, which would hide the loss.
func (p *repositories) open(ctx context.Context, l *v1alpha1.BackupStorageLocation, config repository.Config) (*repository.Repository, error) {
	repo, err := repository.Open(ctx, config)
	if errors.Is(err, repository.ErrWrongKey) {
		return nil, fmt.Errorf("%w for the repository at %s: check key %q of Secret %s", repository.ErrWrongKey, config, l.Spec.EncryptionKey.Key, l.Spec.EncryptionKey.Name)
	}
	if !errors.Is(err, repository.ErrNotInitialized) || config.ReadOnly {
		return repo, err
	}
	if source, listErr := p.OriginalOf(ctx, l); source != "" || listErr != nil {
		return nil, errors.Join(err, listErr)
	}
	if l.Status.RepositoryID != "" && IsAbout(&l.Status, l) {
		return nil, fmt.Errorf("%w at %s, where there was one: bring it back, or delete and create the location to start anew", repository.ErrNotInitialized, config)
	}
	if err := repository.Init(ctx, config); err != nil && !errors.Is(err, repository.ErrAlreadyInitialized) {
		return nil, err
	}
	p.Announce(l, true, "Initialized", "made a repository at "+config.String())
	return repository.Open(ctx, config)
}

// Forget closes a location's repository, once nothing uses it.
func (p *repositories) Forget(name string) {
	p.mu.Lock()
	var old *OpenRepository
	if s := p.slots[name]; s != nil {
		old, s.current = s.current, nil
	}
	p.mu.Unlock()
	old.Release()
}

// DropCaches empties the memory caches of the repositories that nothing uses.
func (p *repositories) DropCaches() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		if s.current != nil && s.current.users.Load() == 1 {
			s.current.DropCaches()
		}
	}
}

func (p *repositories) CloseAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.slots {
		s.current.Release()
		s.current = nil
	}
}

// OriginalOf returns the name of the location of which l is kept as a copy, or "".
func (o *Operator) OriginalOf(ctx context.Context, l *v1alpha1.BackupStorageLocation) (string, error) {
	var all v1alpha1.BackupStorageLocationList
	err := o.Cached(ctx, &all)
	return location.OriginalOf(all.Items, l), err
}

// CheckWritable refuses a location whose backups only its users, or only copying, may change.
func (o *Operator) CheckWritable(ctx context.Context, l *v1alpha1.BackupStorageLocation) error {
	if l.Spec.AccessMode == v1alpha1.AccessReadOnly {
		return badinput.Errorf("location %s is ReadOnly", l.Name)
	}
	var all v1alpha1.BackupStorageLocationList
	if err := o.Cached(ctx, &all); err != nil {
		return err
	}
	return location.RefuseCopy(all.Items, l)
}

// LocationNamed returns a location from the cache, or the default one for "".
func (o *Operator) LocationNamed(ctx context.Context, name string) (*v1alpha1.BackupStorageLocation, error) {
	var all v1alpha1.BackupStorageLocationList
	if err := o.Cached(ctx, &all); err != nil {
		return nil, err
	}
	if l, err := location.Choose(all.Items, name); err == nil {
		return l.DeepCopy(), nil
	}
	// It may have been made a moment ago, along with the run.
	all = v1alpha1.BackupStorageLocationList{}
	if err := o.ListLive(ctx, &all); err != nil {
		return nil, err
	}
	return location.Choose(all.Items, name)
}
