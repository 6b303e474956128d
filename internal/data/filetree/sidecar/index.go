package sidecar

import (
	"bytes"
	"fmt"
	"strconv"

	"google.golang.org/protobuf/encoding/protowire"
)

// Version is the newest format that this package reads, and the one it writes.
const Version = 1

// IndexName is the index's name in the sidecar directory.
const IndexName = "index"

const magic = "cofferdam-sidecar "

// Field numbers of the index.
const (
	fieldBlock protowire.Number = iota + 1
	fieldFiles
	fieldBytes
	fieldSegment
	fieldExclusion
	fieldTrustedHidden
)

// SegmentName is the name of the i-th segment in the sidecar directory.
func SegmentName(i int) string { return fmt.Sprintf("%08d", i) }

// NewerVersionError refuses a format from the future.
type NewerVersionError struct{ Version int }

func (e NewerVersionError) Error() string {
	return fmt.Sprintf("the sidecar has format version %d, and this cofferdam reads up to version %d; use a newer cofferdam", e.Version, Version)
}

// Index says what a sidecar holds, and where.
type Index struct {
	// Block marks the snapshot of a block device.
	Block bool
	// Files counts what is not a directory, and Bytes the content, once for each inode.
	Files, Bytes int64
	// Segments holds the first path of each segment.
	Segments []string
	// Exclusions are the globs of the paths that were left out.
	Exclusions []string
	// TrustedHidden says that the backup could not see extended attributes named trusted.*.
	TrustedHidden bool
}

// Encode returns the stored form of x.
func (x Index) Encode() []byte {
	m := message(fmt.Sprintf("%s%d\n", magic, Version))
	m = m.flag(fieldBlock, x.Block).uint(fieldFiles, uint64(x.Files)).uint(fieldBytes, uint64(x.Bytes))
	for _, first := range x.Segments {
		m = m.element(fieldSegment, []byte(first))
	}
	for _, glob := range x.Exclusions {
		m = m.element(fieldExclusion, []byte(glob))
	}
	return m.flag(fieldTrustedHidden, x.TrustedHidden)
}

// DecodeIndex undoes Encode.
func DecodeIndex(data []byte) (Index, error) {
	line, body, _ := bytes.Cut(data, []byte("\n"))
	number, found := bytes.CutPrefix(line, []byte(magic))
	version, err := strconv.Atoi(string(number))
	if !found || err != nil || version < 1 {
		return Index{}, fmt.Errorf("%w: the index has no version line", ErrMalformed)
	}
	if version > Version {
		return Index{}, NewerVersionError{version}
	}
	var x Index
	err = eachField(body, func(f field) error {
		switch f.number {
		case fieldBlock:
			x.Block = f.uint != 0
		case fieldFiles:
			x.Files = int64(f.uint)
		case fieldBytes:
			x.Bytes = int64(f.uint)
		case fieldSegment:
			x.Segments = append(x.Segments, string(f.bytes))
		case fieldExclusion:
			x.Exclusions = append(x.Exclusions, string(f.bytes))
		case fieldTrustedHidden:
			x.TrustedHidden = f.uint != 0
		}
		return nil
	})
	if err != nil {
		return Index{}, err
	}
	if len(x.Segments) == 0 || x.Segments[0] != "" {
		return Index{}, fmt.Errorf("%w: the index does not start at the root", ErrMalformed)
	}
	return x, nil
}
