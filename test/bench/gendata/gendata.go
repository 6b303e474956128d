// Package gendata makes seeded data for benchmarks. The same arguments give the same bytes.
package gendata

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
)

const (
	kib = 1 << 10
	mib = 1 << 20
)

// source yields random bytes, and log-like rows that compress but hold no repeated chunks.
type source struct {
	*rand.Rand
	stream *rand.ChaCha8
	rows   []string
	buf    []byte
}

func newSource(seed byte) *source {
	stream := rand.NewChaCha8([32]byte{seed})
	s := &source{Rand: rand.New(stream), stream: stream}
	words := make([]string, 400)
	for i := range words {
		word := make([]byte, s.between(3, 9))
		for j := range word {
			word[j] = byte('a' + s.IntN(26))
		}
		words[i] = string(word)
	}
	levels := []string{"info", "info", "warn", "debug"}
	for range 16384 {
		message := make([]string, s.between(6, 16))
		for i := range message {
			message[i] = words[s.IntN(len(words))]
		}
		s.rows = append(s.rows, fmt.Sprintf("level=%s id=%08x msg=%q\n", levels[s.IntN(len(levels))], s.Uint32(), strings.Join(message, " ")))
	}
	return s
}

func (s *source) between(low, high int) int { return low + s.IntN(high-low+1) }

// next returns n bytes, which are valid until the next call.
func (s *source) next(n int, text bool) []byte {
	if !text {
		s.buf = append(s.buf[:0], make([]byte, n)...)
		_, _ = s.stream.Read(s.buf) // It never fails.
		return s.buf
	}
	for s.buf = s.buf[:0]; len(s.buf) < n; {
		s.buf = append(s.buf, s.rows[s.IntN(len(s.rows))]...)
	}
	return s.buf[:n]
}

// Big writes two files of size bytes each: one of random bytes and one of text.
func Big(dir string, size int64) error {
	s := newSource(1)
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	for _, name := range []string{"random.bin", "text.bin"} {
		f, err := os.Create(filepath.Join(dir, name))
		if err != nil {
			return err
		}
		for left := size; left > 0 && err == nil; left -= mib {
			_, err = f.Write(s.next(int(min(left, mib)), name == "text.bin"))
		}
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}

// Files is a tree with 100 files to a directory, half of them random bytes and half text.
type Files struct{ Count, MinSize, MaxSize int }

// Small returns count files of 1 to 16 KiB.
func Small(count int) Files { return Files{count, kib, 16 * kib} }

// Tiny returns count files of 64 to 512 bytes.
func Tiny(count int) Files { return Files{count, 64, 512} }

// Write makes the tree in dir.
func (f Files) Write(dir string) error {
	s := newSource(2)
	for i := range f.Count {
		if i%100 == 0 {
			if err := os.MkdirAll(filepath.Dir(pathOf(dir, i)), 0o755); err != nil {
				return err
			}
		}
		if err := f.writeOne(s, dir, i); err != nil {
			return err
		}
	}
	return nil
}

// Change rewrites a share of the files, all over the tree. Each round picks other files and bytes.
func (f Files) Change(dir string, round int, share float64) error {
	s := newSource(byte(3 + round))
	for i := range f.Count {
		if s.Float64() < share {
			if err := f.writeOne(s, dir, i); err != nil {
				return err
			}
		}
	}
	return nil
}

func (f Files) writeOne(s *source, dir string, i int) error {
	return os.WriteFile(pathOf(dir, i), s.next(s.between(f.MinSize, f.MaxSize), i%2 == 1), 0o644)
}

func pathOf(dir string, i int) string {
	return filepath.Join(dir, fmt.Sprintf("d%03d/d%02d/f%06d.%s", i/2500, i/100%25, i, [...]string{"bin", "txt"}[i%2]))
}
