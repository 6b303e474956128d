package service

import (
	"context"
	"errors"
	"time"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Access is what a request may do to a repository.
type Access int

const (
	// ReadOnly writes nothing but leases.
	ReadOnly Access = iota
	// ReadWrite is for maintenance and deletion, which a copy needs too.
	ReadWrite
	// WriteIfAble is ReadWrite, or ReadOnly in a repository that has lost its settings.
	WriteIfAble
	// AddBackups is ReadWrite, and makes the default repository if need be. A location that is a copy refuses it.
	AddBackups
)

// closeTimeout bounds closing a repository, which happens even after a cancellation.
const closeTimeout = 30 * time.Second

// Pool keeps the repositories that a Service has opened.
type Pool struct {
	Observer Observer

	opened map[poolKey]*repository.Repository
}

type poolKey struct {
	name   string
	access Access
}

// Open calls open the first time that a name is asked for with some access.
func (p *Pool) Open(name string, access Access, open func(Access) (*repository.Repository, error)) (*repository.Repository, error) {
	key := poolKey{name, access}
	if repo := p.opened[key]; repo != nil {
		return repo, nil
	}
	repo, err := open(access)
	if access == WriteIfAble && errors.Is(err, repository.ErrSettingsLost) {
		Warn(p.Observer, err.Error())
		repo, err = open(ReadOnly)
	}
	if err != nil {
		return nil, MarkOpenError(err)
	}
	if p.opened == nil {
		p.opened = map[poolKey]*repository.Repository{}
	}
	p.opened[key] = repo
	return repo, nil
}

// Close closes them all. A failure is only a warning, since whatever was reported as done had been flushed.
func (p *Pool) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	for _, repo := range p.opened {
		if err := repo.Close(ctx); err != nil {
			Warn(p.Observer, "close the repository: "+err.Error())
		}
	}
	p.opened = nil
}

// MarkOpenError marks as bad input what only other settings can mend, unlike a store that is away.
func MarkOpenError(err error) error {
	if errors.Is(err, repository.ErrWrongKey) || errors.Is(err, repository.ErrNotInitialized) || errors.Is(err, repository.ErrNoBucket) {
		return badinput.Mark(err)
	}
	return err
}
