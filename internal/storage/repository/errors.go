package repository

import (
	"errors"
	"fmt"

	"cofferdam.dev/cofferdam/internal/option"
	"cofferdam.dev/cofferdam/internal/storage/store"
)

// Errors that callers tell apart with errors.Is.
var (
	ErrWrongKey           = errors.New("wrong key")
	ErrNotInitialized     = errors.New("no repository")
	ErrAlreadyInitialized = errors.New("a repository already exists")
	ErrOtherRepository    = errors.New("another repository")
	ErrClockSkew          = errors.New("this machine's clock and the store's differ too much")
	ErrNoBucket           = store.ErrNoBucket
	ErrRefused            = store.ErrRefused
	ErrFull               = store.ErrFull
	ErrBusy               = errors.New("another client is at work")
	ErrNotFound           = errors.New("not found")
	ErrNameTaken          = errors.New("the name is taken")
	ErrNewerFormat        = errors.New("written in a newer format")
	ErrCorrupt            = errors.New("the repository is damaged")
	ErrMoved              = errors.New("the repository has moved")
	ErrReadOnly           = errors.New("the repository is open read-only")
	ErrSettingsLost       = errors.New("neither copy of the settings can be read, so the repository can only be read")
)

// settingsLost is ErrSettingsLost with the way out.
func settingsLost() error {
	return fmt.Errorf("%w: `cofferdam repo copy` makes one that can be written, with %s if this had object lock", ErrSettingsLost, option.LockMode)
}

func corruptf(format string, args ...any) error {
	return fmt.Errorf("%w: %w", ErrCorrupt, fmt.Errorf(format, args...))
}

// accessError is a failure to reach the store, as opposed to damage in what it returned.
type accessError struct{ error }

func (e accessError) Unwrap() error { return e.error }

func isAccessError(err error) bool { return errors.As(err, &accessError{}) }

// IsPassing reports whether err is a failure to reach the store that a later try may not meet.
func IsPassing(err error) bool { return isAccessError(err) && !store.IsPermanent(err) }
