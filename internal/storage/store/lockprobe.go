package store

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/minio/minio-go/v7"
)

// proofLasts is how long a store's locks are trusted after a probe. Another server may take its address.
const proofLasts = time.Hour

// probeLifetimes are how long a probe is locked. The next is used if a lock ended before the probe did.
var probeLifetimes = []time.Duration{2 * time.Second, 10 * time.Second, time.Minute}

// lockProof remembers the last probe, so that the many requests of one extension share it.
type lockProof struct {
	mu      sync.Mutex
	at      time.Time
	refusal error
}

func noLocks(why string) error { return Permanent(fmt.Errorf("%w; this store %s", ErrNoLocks, why)) }

// proveLocks tries object locks on a throwaway blob. A server that has none may take a request to extend one for an
// upload, and overwrite the blob with it. If it fails, or with wait, it outwaits the lock to remove every version.
func (s *s3Store) proveLocks(ctx context.Context, lock Retention, wait bool) (err error) {
	s.proof.mu.Lock()
	defer s.proof.mu.Unlock()
	if age := time.Since(s.proof.at); s.proof.refusal == nil && age < proofLasts || age < time.Second {
		return s.proof.refusal
	}
	for _, lifetime := range probeLifetimes {
		p := &lockProbe{s3Store: s, mode: minio.RetentionMode(lock.Mode)}
		p.id, p.data = newProbe()
		err = p.run(ctx, lifetime)
		tooSlow := !p.holds.IsZero() && time.Now().After(p.holds)
		p.remove(ctx, wait || err != nil)
		if !tooSlow || !IsPermanent(err) {
			break
		}
	}
	// A bucket's policy may demand a least retention. Then the probe gets that of a real blob, and stays as long.
	if errors.Is(err, ErrRefused) && !errors.Is(err, ErrNoLocks) && time.Until(lock.Until) > time.Hour {
		p := &lockProbe{s3Store: s, mode: minio.RetentionMode(lock.Mode)}
		p.id, p.data = newProbe()
		err = p.run(ctx, time.Until(lock.Until))
		p.remove(ctx, false)
	}
	if err == nil || IsPermanent(err) {
		s.proof.at, s.proof.refusal = time.Now(), err
	}
	return err
}

type lockProbe struct {
	*s3Store

	mode        minio.RetentionMode
	id, version string
	data        []byte
	// By this machine's clock, the lock is sure to last until holds, and to be over by ends.
	holds, ends time.Time
}

func (p *lockProbe) run(ctx context.Context, lifetime time.Duration) error {
	until, err := p.write(ctx, lifetime)
	if err != nil {
		return err
	}
	if err := p.extend(ctx, until.Add(time.Second)); err != nil {
		return err
	}
	if p.version == "" {
		return noLocks("keeps no versions")
	}
	return p.attack(ctx)
}

// write stores the blob under a lock. It goes by the store's clock, which it learns from a first, unlocked version.
func (p *lockProbe) write(ctx context.Context, lifetime time.Duration) (until time.Time, err error) {
	began := time.Now()
	if err := p.Put(ctx, p.id, Bytes("what time is it?")); err != nil {
		return until, fmt.Errorf("write a test blob: %w", err)
	}
	written := time.Now()
	listed, err := p.List(ctx, p.id)
	if err != nil {
		return until, fmt.Errorf("list a test blob: %w", err)
	}
	if len(listed) == 0 {
		return until, unfit("a listing lacks a blob that was just written")
	}
	stamp := listed[0].Modified // It may have been rounded down to a second.
	until = stamp.Add(time.Since(began) + time.Second + lifetime).UTC().Truncate(time.Second)
	p.holds = began.Add(until.Sub(stamp) - time.Second)
	p.version, err = p.upload(ctx, p.id, Locked{Data: Bytes(p.data), Retention: Retention{Mode: string(p.mode), Until: until}})
	if p.version != "" || err != nil && !IsPermanent(p.explain(err)) {
		p.ends = written.Add(until.Sub(stamp) + time.Second + 100*time.Millisecond)
	}
	return until, p.judge("lock a blob", err)
}

func (p *lockProbe) extend(ctx context.Context, until time.Time) error {
	if err := p.judge("extend a lock", p.putRetention(ctx, p.id, Retention{Mode: string(p.mode), Until: until})); err != nil {
		return err
	}
	switch got, err := Steady(p.s3Store).Get(ctx, p.id, 0, Whole, nil); {
	case err != nil && !errors.Is(err, ErrNotFound):
		return fmt.Errorf("read a locked test blob: %w", err)
	case !bytes.Equal(got, p.data):
		return noLocks("overwrites a blob when it is asked to extend its lock")
	}
	got, err := p.retention(ctx, p.id)
	if err := p.judge("report a lock", err); err != nil {
		return err
	}
	if got.Mode != string(p.mode) || got.Until.Before(until) {
		return noLocks("does not keep the lock that it is given")
	}
	return nil
}

// attack does all that someone with the credentials could, and expects the locked version to outlast it.
func (p *lockProbe) attack(ctx context.Context) error {
	for _, bypass := range []bool{false, true} {
		if bypass && p.mode != minio.Compliance {
			break
		}
		switch err := p.explain(p.s3Store.remove(ctx, p.id, minio.RemoveObjectOptions{VersionID: p.version, GovernanceBypass: bypass})); {
		case err == nil:
			return noLocks("lets a locked version be deleted")
		case !IsPermanent(err):
			return err
		}
	}
	// Both must work, and only hide the locked version.
	_, err := p.upload(ctx, p.id, Bytes("overwritten"))
	if err == nil {
		err = p.s3Store.remove(ctx, p.id, minio.RemoveObjectOptions{})
	}
	if err := p.judge("hide a locked version under a newer one", err); err != nil {
		return err
	}
	switch got, err := p.getVersion(ctx, p.id, p.version, 0, Whole, nil); {
	case errors.Is(err, ErrRefused): // Reading versions is a permission of its own, which only as-of needs.
	case err != nil && !errors.Is(err, ErrNotFound):
		return fmt.Errorf("read a locked version of a test blob: %w", err)
	case !bytes.Equal(got, p.data):
		return noLocks("loses a locked version when its blob is overwritten or deleted")
	}
	return nil
}

// judge tells a store that cannot do something from one that failed to, or whose credentials may not.
func (p *lockProbe) judge(action string, err error) error {
	response := minio.ToErrorResponse(err)
	switch err = p.explain(err); {
	case err == nil, errors.Is(err, ErrNoLocks):
		return err
	case response.StatusCode == http.StatusForbidden, errors.Is(err, ErrFull), !IsPermanent(err):
		return fmt.Errorf("%s, as a test: %w", action, err)
	default:
		return noLocks(fmt.Sprintf("cannot %s (%s)", action, brief(response.Code+": "+response.Message)))
	}
}

func (p *lockProbe) remove(ctx context.Context, wait bool) {
	if wait {
		select {
		case <-time.After(time.Until(p.ends)):
		case <-ctx.Done():
			time.Sleep(min(time.Until(p.ends), 2*probeLifetimes[0]))
		}
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cleanupTimeout)
	defer cancel()
	_ = p.Delete(ctx, p.id) // If it stays, it is in nobody's way.
	if wait {
		p.purge(ctx, p.id)
	}
}

// purge removes what a bucket with versions keeps of a deleted probe, and of stale ones. That takes permissions which
// nothing else needs, so it may fail. A delete marker goes only after the versions that it hides.
func (s *s3Store) purge(ctx context.Context, id string) {
	if !s.versioned.Load() {
		return
	}
	var versions, markers []minio.ObjectInfo
	var now time.Time
	if s.list(ctx, minio.ListObjectsOptions{Prefix: s.prefix + probePrefix, WithVersions: true}, func(v minio.ObjectInfo) bool {
		if v.IsDeleteMarker {
			markers = append(markers, v)
		} else {
			versions = append(versions, v)
		}
		if v.Key == s.prefix+id {
			now = v.LastModified
		}
		return true
	}) != nil {
		return
	}
	kept := map[string]bool{}
	for _, v := range append(versions, markers...) {
		name := v.Key[min(len(s.prefix), len(v.Key)):]
		if name != id && (!IsProbe(name) || now.Sub(v.LastModified) < staleProbe) || v.IsDeleteMarker && kept[name] {
			kept[name] = true
		} else if s.remove(ctx, name, minio.RemoveObjectOptions{VersionID: v.VersionID}) != nil {
			kept[name] = true
		}
	}
}
