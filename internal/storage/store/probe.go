package store

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

const (
	// probePrefix starts the names of throwaway blobs. They are short enough to need no subdirectory.
	probePrefix = "cofferdam_t_"
	// staleProbe is the age at which a probe is taken for that of a killed process.
	staleProbe = time.Hour
	// cleanupTimeout bounds the removal of a probe, which goes on when its context has ended.
	cleanupTimeout = 15 * time.Second
)

// ErrUnfit comes from a store that lacks a behaviour on which repositories rely.
var ErrUnfit = errors.New("this store cannot hold a repository")

func unfit(why string) error { return Permanent(fmt.Errorf("%w: %s", ErrUnfit, why)) }

// IsProbe reports whether a blob is a throwaway one of Prove's, which does not count as occupying a place.
func IsProbe(id string) bool { return strings.HasPrefix(id, probePrefix) && !strings.Contains(id, "/") }

func newProbe() (id string, data []byte) {
	return probePrefix + strings.ToLower(rand.Text()[:8]), []byte(rand.Text() + rand.Text())
}

// Prove tries, on a throwaway blob, all that Store promises. With a lock mode it also tries object locks.
// Many servers speak only a part of S3, and some answer "OK" to what they do not understand.
func Prove(ctx context.Context, s Root, lock Retention) error {
	bare := s
	r, retries := s.(*retrying)
	if retries {
		bare = r.Root
	}
	bucket, isS3 := bare.(*s3Store)
	id, data := newProbe()
	err := proveBlobs(ctx, s, id, data)

	cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	if err != nil {
		_ = s.Delete(cleanup, id) // If it stays, it is in nobody's way.
	}
	if isS3 {
		bucket.purge(cleanup, id)
	}
	switch {
	case err != nil, lock.Mode == "":
		return err
	case !isS3 || !retries:
		return Permanent(ErrNoLocks)
	}
	_, err = retry(ctx, r, func(ctx context.Context) (struct{}, error) { return struct{}{}, bucket.proveLocks(ctx, lock, true) })
	return err
}

func proveBlobs(ctx context.Context, s Store, id string, data []byte) error {
	if err := s.Put(ctx, id, Bytes(data)); err != nil {
		return fmt.Errorf("write a test blob: %w", err)
	}
	size := int64(len(data))
	for _, read := range []struct {
		offset, length int64
		want           []byte
		fault          string
	}{
		{0, Whole, data, "what is written is not read back"},
		{7, 20, data[7:27], "it returns the wrong bytes for a range"},
		{size - 5, 20, data[size-5:], "it returns the wrong bytes for a range that passes the end of a blob"},
	} {
		if err := expect(ctx, s, id, read.offset, read.length, read.want, read.fault); err != nil {
			return err
		}
	}
	probes, err := s.List(ctx, probePrefix)
	if err != nil {
		return fmt.Errorf("list a test blob: %w", err)
	}
	own := slices.IndexFunc(probes, func(b Blob) bool { return b.ID == id })
	switch {
	case own < 0:
		return unfit("a listing lacks a blob that was just written")
	case probes[own].Size != size || probes[own].Modified.Unix() <= 0:
		return unfit("a listing has the wrong size or no time for a blob")
	case slices.ContainsFunc(probes, func(b Blob) bool { return !IsProbe(b.ID) }):
		return unfit("a listing ignores its prefix")
	}
	if err := s.Put(ctx, id, Bytes(data[1:])); err != nil {
		return fmt.Errorf("overwrite a test blob: %w", err)
	}
	if err := expect(ctx, s, id, 0, Whole, data[1:], "a blob that was overwritten is read with its old bytes"); err != nil {
		return err
	}
	if err := proveDeletion(ctx, s, id); err != nil {
		return err
	}
	for _, b := range probes {
		if probes[own].Modified.Sub(b.Modified) > staleProbe {
			_ = s.Delete(ctx, b.ID) // The next probe tries again.
		}
	}
	return nil
}

// expect reads again before it blames the store for what may have gone wrong on the way.
func expect(ctx context.Context, s Store, id string, offset, length int64, want []byte, fault string) error {
	got, err := s.Get(ctx, id, offset, length, nil)
	if err == nil && !bytes.Equal(got, want) {
		got, err = Steady(s).Get(ctx, id, offset, length, nil)
	}
	switch {
	case errors.Is(err, errIgnoresRanges):
		return unfit("it ignores requests for ranges")
	case errors.Is(err, ErrNotFound):
		return unfit("a blob that was just written cannot be read")
	case errors.Is(err, errUnsteady), err == nil && !bytes.Equal(got, want):
		return unfit(fault)
	case err != nil:
		return fmt.Errorf("read a test blob (offset %d): %w", offset, err)
	}
	return nil
}

func proveDeletion(ctx context.Context, s Store, id string) error {
	if err := s.Delete(ctx, id); err != nil {
		return fmt.Errorf("delete the test blob %s: %w", id, err)
	}
	switch _, err := s.Get(ctx, id, 0, Whole, nil); {
	case err == nil:
		return unfit("a blob that was deleted can still be read")
	case !errors.Is(err, ErrNotFound):
		return fmt.Errorf("read a deleted test blob: %w", err)
	}
	switch listed, err := s.List(ctx, id); {
	case err != nil:
		return fmt.Errorf("list a deleted test blob: %w", err)
	case len(listed) > 0:
		return unfit("a blob that was deleted is still listed")
	}
	return nil
}
