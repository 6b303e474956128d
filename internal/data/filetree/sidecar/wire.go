package sidecar

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
)

// Field numbers of a record.
const (
	fieldPath protowire.Number = iota + 1
	fieldType
	fieldMode
	fieldUID
	fieldGID
	fieldModSec
	fieldModNsec
	fieldSize
	fieldObject
	fieldChangeSec
	fieldChangeNsec
	fieldInode
	fieldXattr
	fieldHole
	fieldMoreHoles
	fieldTarget
	fieldMajor
	fieldMinor
	fieldHardLink
	fieldIncomplete
)

// Field numbers of the two-field messages: an extended attribute and a hole.
const (
	fieldFirst  protowire.Number = 1
	fieldSecond protowire.Number = 2
)

// message builds a Protocol Buffers message, leaving out zero values.
type message []byte

func (m message) uint(n protowire.Number, v uint64) message {
	if v == 0 {
		return m
	}
	return protowire.AppendVarint(protowire.AppendTag(m, n, protowire.VarintType), v)
}

func (m message) signed(n protowire.Number, v int64) message {
	return m.uint(n, protowire.EncodeZigZag(v))
}

func (m message) flag(n protowire.Number, v bool) message { return m.uint(n, protowire.EncodeBool(v)) }

func (m message) text(n protowire.Number, v string) message {
	if v == "" {
		return m
	}
	return m.element(n, []byte(v))
}

// element adds to a repeated field, where an empty value counts.
func (m message) element(n protowire.Number, v []byte) message {
	return protowire.AppendBytes(protowire.AppendTag(m, n, protowire.BytesType), v)
}

// field is one decoded field: a number or bytes.
type field struct {
	number protowire.Number
	uint   uint64
	bytes  []byte
}

// nextField cuts the first field off b.
func nextField(b []byte) (f field, rest []byte, err error) {
	number, kind, n := protowire.ConsumeTag(b)
	if n >= 0 {
		f.number, b = number, b[n:]
		switch kind {
		case protowire.VarintType:
			f.uint, n = protowire.ConsumeVarint(b)
		case protowire.BytesType:
			f.bytes, n = protowire.ConsumeBytes(b)
		default:
			n = protowire.ConsumeFieldValue(number, kind, b)
		}
	}
	if n < 0 {
		return f, nil, fmt.Errorf("%w: %w", ErrMalformed, protowire.ParseError(n))
	}
	return f, b[n:], nil
}

func eachField(b []byte, visit func(field) error) error {
	for len(b) > 0 {
		f, rest, err := nextField(b)
		if err != nil {
			return err
		}
		if err := visit(f); err != nil {
			return err
		}
		b = rest
	}
	return nil
}

func decodePair(b []byte) (first, second field, err error) {
	err = eachField(b, func(f field) error {
		switch f.number {
		case fieldFirst:
			first = f
		case fieldSecond:
			second = f
		}
		return nil
	})
	return first, second, err
}

func (r *Record) encode(m message) message {
	m = m.text(fieldPath, r.Path).uint(fieldType, uint64(r.Type)).uint(fieldMode, uint64(r.Mode)).
		uint(fieldUID, uint64(r.UID)).uint(fieldGID, uint64(r.GID)).
		signed(fieldModSec, r.ModTime.Sec).uint(fieldModNsec, uint64(r.ModTime.Nsec)).
		uint(fieldSize, uint64(r.Size)).text(fieldObject, r.Object).
		signed(fieldChangeSec, r.ChangeTime.Sec).uint(fieldChangeNsec, uint64(r.ChangeTime.Nsec)).
		uint(fieldInode, r.Inode)
	for _, x := range r.Xattrs {
		m = m.element(fieldXattr, message{}.text(fieldFirst, x.Name).text(fieldSecond, x.Value))
	}
	for _, h := range r.Holes {
		m = m.element(fieldHole, message{}.uint(fieldFirst, uint64(h.Offset)).uint(fieldSecond, uint64(h.Length)))
	}
	return m.flag(fieldMoreHoles, r.MoreHoles).text(fieldTarget, r.Target).
		uint(fieldMajor, uint64(r.Major)).uint(fieldMinor, uint64(r.Minor)).
		text(fieldHardLink, r.HardLink).flag(fieldIncomplete, r.Incomplete)
}

// set stores a field in r. Unknown fields are passed over.
func (r *Record) set(f field) error {
	switch f.number {
	case fieldPath:
		r.Path = string(f.bytes)
	case fieldType:
		r.Type = Type(min(f.uint, 255))
	case fieldMode:
		r.Mode = uint32(f.uint)
	case fieldUID:
		r.UID = uint32(f.uint)
	case fieldGID:
		r.GID = uint32(f.uint)
	case fieldModSec:
		r.ModTime.Sec = protowire.DecodeZigZag(f.uint)
	case fieldModNsec:
		r.ModTime.Nsec = int64(f.uint)
	case fieldSize:
		r.Size = int64(f.uint)
	case fieldObject:
		r.Object = string(f.bytes)
	case fieldChangeSec:
		r.ChangeTime.Sec = protowire.DecodeZigZag(f.uint)
	case fieldChangeNsec:
		r.ChangeTime.Nsec = int64(f.uint)
	case fieldInode:
		r.Inode = f.uint
	case fieldXattr:
		if len(r.Xattrs) == maxXattrs {
			return fmt.Errorf("%w: record %q has too many extended attributes", ErrMalformed, r.Path)
		}
		name, value, err := decodePair(f.bytes)
		r.Xattrs = append(r.Xattrs, Xattr{string(name.bytes), string(value.bytes)})
		return err
	case fieldHole:
		if len(r.Holes) == MaxHoles {
			return fmt.Errorf("%w: record %q has too many holes", ErrMalformed, r.Path)
		}
		offset, length, err := decodePair(f.bytes)
		r.Holes = append(r.Holes, Extent{int64(offset.uint), int64(length.uint)})
		return err
	case fieldMoreHoles:
		r.MoreHoles = f.uint != 0
	case fieldTarget:
		r.Target = string(f.bytes)
	case fieldMajor:
		r.Major = uint32(f.uint)
	case fieldMinor:
		r.Minor = uint32(f.uint)
	case fieldHardLink:
		r.HardLink = string(f.bytes)
	case fieldIncomplete:
		r.Incomplete = f.uint != 0
	}
	return nil
}
