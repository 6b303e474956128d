//go:build !linux

package fsat

import (
	"errors"
	"fmt"
	"os"
)

// FreshStat is Stat.
func (n Name) FreshStat() (Stat, error) { return n.Stat() }

// AwaitWrites does nothing here.
func (File) AwaitWrites() {}

// InMemory is false here.
func (Dir) InMemory() bool { return false }

// StampedByThisKernel is not known here.
func (Dir) StampedByThisKernel() bool { return false }

// Space is not known here.
func (Dir) Space() (free, total int64) { return 0, 0 }

// CreateUnnamed fails: only movers need it.
func (Dir) CreateUnnamed() (File, error) { return File{}, errors.ErrUnsupported }

// Clone fails: only movers need it.
func (Dir) Clone(File) (File, error) { return File{}, errors.ErrUnsupported }

// DeviceWrites fails: only movers need it.
func (File) DeviceWrites() (string, error) { return "", errors.ErrUnsupported }

// Extents is not known here.
func (File) Extents() int64 { return 0 }

// XattrNames implements Node. Only Linux can reach attributes relative to a directory.
func (Name) XattrNames() ([]string, error) { return nil, nil }

// Xattr implements Node.
func (Name) Xattr(string) (string, error) { return "", ErrNoXattr }

// SetXattr implements Node.
func (Name) SetXattr(string, string) error { return fmt.Errorf("setxattr: %w", errors.ErrUnsupported) }

// RemoveXattr implements Node.
func (Name) RemoveXattr(string) error { return ErrNoXattr }

func (File) deallocate(int64, int64) bool { return false }

// StartWriteback does nothing here.
func (File) StartWriteback(int64, int64) {}

// ReadAhead does nothing here.
func (File) ReadAhead(int64) (cached bool) { return true }

// DropCache does nothing here.
func (File) DropCache() {}

// NeedsFileSync reports whether SyncAll may miss files here, so that each needs its own Sync.
func (Dir) NeedsFileSync() bool { return true }

func (Name) isMountRoot() bool { return false }

// OnZFS reports whether d is on ZFS.
func (Dir) OnZFS() bool { return false }

// Allows is not known here.
func (File) Allows(User, uint32) (allowed, known bool) { return false, false }

// MayChown reports whether this process can give files away on an ordinary file system.
func MayChown() bool { return os.Geteuid() == 0 }

// HidesTrustedXattrs is false: only Linux has those.
func HidesTrustedXattrs() bool { return false }
