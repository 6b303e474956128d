//go:build !linux

package disk

import (
	"errors"
	"os"
)

// The command-line tool builds everywhere. Elsewhere than on Linux, Open fails with this.
var errLinuxOnly = errors.New("node-local storage needs Linux")

// SameFilesystem reports whether two existing paths draw on the same free space.
func SameFilesystem(string, string) bool { return false }

func statFS(string) (fsStats, error)                        { return fsStats{}, errLinuxOnly }
func reflink(_, _ *os.File) error                           { return errLinuxOnly }
func allocate(*os.File, int64) error                        { return errLinuxOnly }
func allocatedBytes(*os.File) (int64, error)                { return 0, errLinuxOnly }
func dropCache(*os.File) error                              { return errLinuxOnly }
func nextData(*os.File, int64) (int64, int64, error)        { return 0, 0, errLinuxOnly }
func eachExtent(*os.File, bool, func(mapping)) error        { return errLinuxOnly }
func findLoops(string) ([]loop, error)                      { return nil, errLinuxOnly }
func attachLoop(string, bool, bool) (loop, *os.File, error) { return loop{}, nil, errLinuxOnly }
func mountXFS(loop, string, []string) error                 { return errLinuxOnly }
func bind(string, string, bool) error                       { return errLinuxOnly }
func unmount(string) error                                  { return errLinuxOnly }
func mountAt(string) (*mount, error)                        { return nil, errLinuxOnly }
func freezeFS(*os.File) (bool, error)                       { return false, errLinuxOnly }
func thawFS(*os.File) error                                 { return errLinuxOnly }
func syncFS(*os.File) error                                 { return errLinuxOnly }
func (loop) detach(string) error                            { return errLinuxOnly }
func (loop) resize() error                                  { return errLinuxOnly }
func (loop) writes() (writeCount, error)                    { return writeCount{}, errLinuxOnly }
func (loop) mountPoints() ([]string, error)                 { return nil, errLinuxOnly }
func (loop) openRoot() (*os.File, error)                    { return nil, errLinuxOnly }
func (loop) growXFS(int64) error                            { return errLinuxOnly }
