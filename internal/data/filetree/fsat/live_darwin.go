package fsat

import "errors"

// FreshStat is Stat.
func (n Name) FreshStat() (Stat, error) { return n.Stat() }

// AwaitWrites does nothing on macOS.
func (File) AwaitWrites() {}

// InMemory is false on macOS.
func (Dir) InMemory() bool { return false }

// StampedByThisKernel is not known on macOS.
func (Dir) StampedByThisKernel() bool { return false }

// Space is not known on macOS.
func (Dir) Space() (free, total int64) { return 0, 0 }

// CreateUnnamed fails: only movers need it.
func (Dir) CreateUnnamed() (File, error) { return File{}, errors.ErrUnsupported }

// Clone fails: only movers need it.
func (Dir) Clone(File) (File, error) { return File{}, errors.ErrUnsupported }

// DeviceWrites fails: macOS does not say.
func (File) DeviceWrites() (string, error) { return "", errors.ErrUnsupported }

// Extents is not known on macOS.
func (File) Extents() int64 { return 0 }
