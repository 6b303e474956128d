package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/uuid"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/engine/backup"
	"cofferdam.dev/cofferdam/internal/engine/restore"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/storage/repository"
	"cofferdam.dev/cofferdam/test/testenv"
)

// promise is what the user was last told of a backup.
type promise int

const (
	// open is the state of a backup, or a deletion, that did not report success. It may be listed or not.
	open promise = iota
	completed
	deleted
)

// attempt is one try at a backup.
type attempt struct {
	name, uid string
	// directory is empty for a backup of objects.
	directory string
	contents  contents
	promise   promise
	// copied is set once a copy that was made after it has reported success.
	copied bool
	// hold is completed while the backup is known to be on hold, and deleted while it is known not to be.
	hold promise
	// mayBeSalvaged is set if it was deleted from a store that may have had no room to note that.
	mayBeSalvaged bool
}

// world is one repository, its copy, the data that goes into them, and all that the user was told.
type world struct {
	// faultsFired counts the faults that the judged clients have met.
	faultsFired atomic.Int64

	t      *testing.T
	bucket *testenv.Bucket
	// name is that of the namespace, and starts the prefixes.
	name        string
	random      *rand.Rand
	clock       *storeClock
	pool        []string
	directories [2]*directory
	objects     contents
	attempts    []*attempt
	hasCopy     bool
	// configurations has the promise of each version, by its text.
	configurations map[string]promise
	// moves counts the moves that have ended, and rotations those of them that rotated the key.
	moves, rotations int
	// lostRecords is set until a salvage has ended.
	lostRecords bool
	// opened has a *repository.Repository for each prefix, which spares deriving the key again.
	opened sync.Map
}

func newWorld(t *testing.T, seed uint64) *world {
	return newWorldIn(t, startStore(t, "minio")(t), seed)
}

// newSweptWorld is for a test that makes a world for each write or blob. Only a sweep that leaves none out pays for MinIO.
func newSweptWorld(t *testing.T) *world {
	if *stride == 1 {
		return newWorld(t, *firstSeed)
	}
	return newWorldIn(t, startStore(t, "memory")(t), *firstSeed)
}

func newWorldIn(t *testing.T, s store, seed uint64) *world {
	w := &world{
		t: t, bucket: s.Bucket, name: testenv.Name("world"), random: rand.New(rand.NewPCG(seed, 0)), clock: newStoreClock(s.transport),
		objects: contents{}, configurations: map[string]promise{},
	}
	w.pool = newPool(w.random)
	for i := range w.directories {
		w.directories[i] = &directory{path: t.TempDir(), files: contents{}}
	}
	config, err := w.config(w.bucket.Endpoint, w.prefix())
	require.NoError(t, err)
	require.NoError(t, repository.Init(t.Context(), config))
	return w
}

func (w *world) prefix() string     { return fmt.Sprintf("%s/main%d", w.name, w.moves) }
func (w *world) nextPrefix() string { return fmt.Sprintf("%s/main%d", w.name, w.moves+1) }
func (w *world) copyPrefix() string { return fmt.Sprintf("%s/copy%d", w.name, w.rotations) }

// config gives each prefix a key of its own.
func (w *world) config(endpoint, prefix string) (repository.Config, error) {
	location, err := repository.ParseLocation(bucketURL(w.bucket, prefix, endpoint))
	return repository.Config{
		Location: location, Password: password + prefix,
		Credentials: repository.Credentials{S3: repository.S3Credentials{AccessKeyID: w.bucket.AccessKey, SecretAccessKey: w.bucket.SecretKey}},
	}, err
}

func (w *world) open(ctx context.Context, prefix string, config repository.Config) (*repository.Repository, error) {
	open := repository.Open
	if earlier, ok := w.opened.Load(prefix); ok {
		open = earlier.(*repository.Repository).Reopen
	}
	repo, err := open(ctx, config)
	if err == nil {
		w.opened.LoadOrStore(prefix, repo)
	}
	return repo, err
}

// plan changes a directory, or the objects if it is nil, and returns the backup to make of them.
func (w *world) plan(d *directory) *attempt {
	a := &attempt{name: fmt.Sprintf("backup%d", len(w.attempts)), uid: string(uuid.NewUUID())}
	if d == nil {
		a.contents = w.changeObjects()
	} else {
		a.directory, a.contents = d.path, w.changeFiles(d)
	}
	w.attempts = append(w.attempts, a)
	return a
}

// again returns what a user starts by running the command of a failed attempt once more.
func (w *world) again(failed *attempt) *attempt {
	a := &attempt{name: failed.name, uid: string(uuid.NewUUID()), directory: failed.directory, contents: failed.contents}
	w.attempts = append(w.attempts, a)
	return a
}

func (w *world) completed() []*attempt {
	return slices.DeleteFunc(slices.Clone(w.attempts), func(a *attempt) bool { return a.promise != completed })
}

func (c *client) backUp(a *attempt) error {
	b := &v1alpha1.Backup{ObjectMeta: metav1.ObjectMeta{Name: a.name, UID: types.UID(a.uid)}}
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) (err error) {
		if a.directory == "" {
			b.Spec.IncludedNamespaces, b.Spec.IncludedResources = []string{c.world.name}, []string{"configmaps"}
			_, err = backup.Run(ctx, env, b)
		} else {
			_, err = backup.Files(ctx, env, b, a.directory)
		}
		if err == nil && b.Status.Phase != v1alpha1.PhaseCompleted {
			err = fmt.Errorf("the backup ended %s", b.Status.Phase)
		}
		if err == nil {
			a.promise = completed
		}
		return err
	})
}

func (c *client) delete(a *attempt) error {
	a.promise, a.copied, a.mayBeSalvaged = open, false, c.conditions.store.event == storeFull
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error {
		err := env.Repo.DeleteBackup(ctx, a.uid)
		if err == nil {
			a.promise = deleted
		}
		return err
	})
}

func (c *client) prune() error    { return c.pruneWith(repository.PruneOptions{}) }
func (c *client) pruneNow() error { return c.pruneWith(repository.PruneOptions{Now: true}) }

func (c *client) pruneWith(options repository.PruneOptions) error {
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error {
		_, err := env.Repo.Maintenance().Prune(ctx, options)
		return err
	})
}

func (c *client) verify() (result repository.VerifyResult, err error) {
	err = c.run(c.world.prefix(), func(ctx context.Context, env run.Env) (err error) {
		result, err = env.Repo.Maintenance().Verify(ctx, repository.VerifyOptions{ReadDataPercent: 100})
		return err
	})
	return result, err
}

// findNoDamage may fail, but fails the test if it takes a fault for damage.
func (c *client) findNoDamage() error {
	result, err := c.verify()
	assert.Empty(c.world.t, result.Problems, "under %s", c.conditions)
	return err
}

func (c *client) copy() error { return c.copyWith(repository.CopyOptions{}) }

func (c *client) copyWith(options repository.CopyOptions) error {
	w, before := c.world, c.world.completed()
	return c.run(w.prefix(), func(ctx context.Context, env run.Env) error {
		target, err := c.config(w.copyPrefix())
		if err == nil {
			_, err = env.Repo.Maintenance().CopyTo(ctx, target, options)
		}
		if err == nil {
			w.hasCopy = true
			for _, a := range before {
				a.copied = a.promise == completed
			}
		}
		return err
	})
}

func (c *client) restore(a *attempt) error {
	return c.run(c.world.prefix(), func(ctx context.Context, env run.Env) error { return c.world.restore(ctx, env, a) })
}

// restore may fail, but fails the test if it reports success for anything but the very data that was backed up.
func (w *world) restore(ctx context.Context, env run.Env, a *attempt) error {
	restore := w.restoreFiles
	if a.directory == "" {
		restore = w.restoreObjects
	}
	restored, err := restore(ctx, env, a)
	if err == nil {
		assert.Empty(w.t, a.contents.differences(restored), "%s was restored as a success, but differs", a.name)
		tally.add("restores compared with their source", 1)
	}
	return err
}

func (w *world) restoreFiles(ctx context.Context, env run.Env, a *attempt) (_ contents, err error) {
	stored, err := archive.OpenBackup(ctx, env.Repo, a.uid)
	if err != nil {
		return nil, err
	}
	volume, err := stored.Volume(ctx, "")
	if err != nil {
		return nil, err
	}
	target := w.t.TempDir()
	defer func() { err = errors.Join(err, os.RemoveAll(target)) }()
	result, err := filetree.Restore(ctx, env.Repo, repository.SnapshotID(volume.Snapshot), target, filetree.RestoreOptions{})
	if err != nil || result.Lost > 0 {
		return nil, fmt.Errorf("%d files lost: %w", result.Lost, err)
	}
	return readFiles(target)
}

func (w *world) restoreObjects(ctx context.Context, env run.Env, a *attempt) (contents, error) {
	target := testenv.Name("restored")
	r := &v1alpha1.Restore{
		ObjectMeta: metav1.ObjectMeta{Name: target},
		Spec:       v1alpha1.RestoreSpec{BackupName: a.uid, NamespaceMapping: map[string]string{w.name: target}},
	}
	plan, err := restore.NewPlan(ctx, env, r)
	if err != nil {
		return nil, err
	}
	report, err := plan.Apply(ctx)
	if err != nil {
		return nil, err
	}
	if r.Status.Phase != v1alpha1.PhaseCompleted {
		return nil, fmt.Errorf("the restore ended %s: %+v", r.Status.Phase, report)
	}
	return w.readObjects(target)
}
