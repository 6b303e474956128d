package store

import (
	"bytes"
	"io"
)

// Data is a blob's contents, which need not be contiguous and can be read many times.
type Data interface {
	io.WriterTo
	Length() int
	Reader() io.ReadSeekCloser
}

// Bytes is Data in one slice.
type Bytes []byte

// WriteTo implements Data.
func (b Bytes) WriteTo(w io.Writer) (int64, error) { return bytes.NewReader(b).WriteTo(w) }

// Length implements Data.
func (b Bytes) Length() int { return len(b) }

// Reader implements Data.
func (b Bytes) Reader() io.ReadSeekCloser { return nopCloser{bytes.NewReader(b)} }

type nopCloser struct{ io.ReadSeeker }

func (nopCloser) Close() error { return nil }
