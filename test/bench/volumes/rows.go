package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"

	"cofferdam.dev/cofferdam/test/bench/gendata"
)

const (
	opBackup    = "backup"
	opCold      = "backup, not cached"
	opUnchanged = "unchanged backup"
	opRestore   = "restore"
	opScattered = "restore after 30 backups"

	increments = 30
)

// workload is a tree on disk, and the restored copies of it.
type workload struct {
	*bench
	name, root, source, digest string
	files                      int
	targets                    int
}

// withWorkload makes a tree, measures it and removes it.
func (b *bench) withWorkload(name string, files int, write func(dir string) error, measure func(*workload) error) error {
	log.Printf("making %s", name)
	root := filepath.Join(b.dir, "workload")
	w := &workload{bench: b, name: name, files: files, root: root, source: filepath.Join(root, "source")}
	err := write(w.source)
	if err == nil {
		err = measure(w)
	}
	return errors.Join(err, os.RemoveAll(root))
}

func (w *workload) record(operation, tool string, c *client, s sample) {
	log.Printf("%s, %s, %s, %s: %.2f s, %.2f s of CPU", w.name, operation, c.route.name, tool, s.wall, s.cpu)
	w.results.add(cell{w.name, operation, c.route.name, tool}, w.files, s)
}

func (w *workload) backUp(ctx context.Context, c *client, operation string) error {
	c.backups++
	s, err := c.measure(ctx, c.backup(w.source))
	if err != nil {
		return err
	}
	stored, err := c.storedBytes(ctx)
	s.stored = float64(stored)
	w.record(operation, c.tool, c, s)
	return err
}

// restore measures tool, which is the client's own, cached or copyFloor, and checks what it wrote.
func (w *workload) restore(ctx context.Context, c *client, operation, tool string) error {
	w.targets++
	target := filepath.Join(w.root, fmt.Sprint("target-", w.targets))
	args := c.restore(w.source, target)
	switch tool {
	case cached:
		args = append(args, "--cache-limit", "4Gi", "--cache-dir", filepath.Join(c.home, "cache"))
	case copyFloor:
		args = []string{"cp", "-r", w.source, target}
	}
	if err := c.forget(); err != nil {
		return err
	}
	s, err := c.measure(ctx, args)
	if err != nil {
		return err
	}
	if got, err := digest(target); err != nil || got != w.digest {
		return errors.Join(fmt.Errorf("%s did not restore what was backed up", tool), err)
	}
	w.record(operation, tool, c, s)
	if w.files > 2 {
		// The copy stays for now: ext4 is slow to make files just after it has removed many.
		return nil
	}
	return os.RemoveAll(target)
}

// compare has the tools take turns, and lets another go first in each run.
func (w *workload) compare(ctx context.Context, tools []string) (err error) {
	if w.digest, err = digest(w.source); err != nil {
		return err
	}
	for run := range w.runs {
		for _, l := range w.routes {
			first := run % len(tools)
			for _, tool := range slices.Concat(tools[first:], tools[:first]) {
				if err := w.turn(ctx, tool, l, run); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

func (w *workload) turn(ctx context.Context, tool string, l *route, run int) error {
	c, err := w.newClient(ctx, tool, l)
	if err != nil {
		return err
	}
	for _, operation := range []string{opBackup, opUnchanged} {
		if err := w.backUp(ctx, c, operation); err != nil {
			return err
		}
	}
	restorers := []string{tool}
	switch {
	case tool == cofferdam:
		if restorers = append(restorers, cached, copyFloor); run%2 == 1 {
			slices.Reverse(restorers)
		}
	case tool == kopia && run >= w.kopiaRestores:
		restorers = nil
	}
	for _, restorer := range restorers {
		if err := w.restore(ctx, c, opRestore, restorer); err != nil {
			return err
		}
	}
	return c.remove(ctx)
}

func (b *bench) scaled(n int) int { return max(3, int(float64(n)*b.scale)) }

func (b *bench) tools(withKopia bool) []string {
	tools := []string{cofferdam}
	if b.restic != "" {
		tools = append(tools, restic)
	}
	if b.kopia != "" && withKopia {
		tools = append(tools, kopia)
	}
	return tools
}

func (b *bench) small(ctx context.Context) error {
	files := gendata.Small(b.scaled(50_000))
	return b.withWorkload("small", files.Count, files.Write, func(w *workload) error { return w.compare(ctx, b.tools(true)) })
}

func (b *bench) big(ctx context.Context) error {
	write := func(dir string) error { return gendata.Big(dir, int64(b.scaled(1<<30))) }
	return b.withWorkload("big", 2, write, func(w *workload) error { return w.compare(ctx, b.tools(false)) })
}

// growing measures cofferdam once at a quarter of a size and once at the whole, through the last route.
func (b *bench) growing(ctx context.Context, name string, whole gendata.Files, measure func(*workload, *client, gendata.Files) error) error {
	quarter := whole
	quarter.Count = max(3, whole.Count/4)
	for _, files := range []gendata.Files{quarter, whole} {
		err := b.withWorkload(fmt.Sprintf("%s, %d files", name, files.Count), files.Count, files.Write, func(w *workload) error {
			c, err := b.newClient(ctx, cofferdam, b.routes[len(b.routes)-1])
			if err != nil {
				return err
			}
			return errors.Join(measure(w, c, files), c.remove(ctx))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (w *workload) backUpAndRestore(ctx context.Context, c *client) (err error) {
	if w.digest, err = digest(w.source); err != nil {
		return err
	}
	if err := w.backUp(ctx, c, opBackup); err != nil {
		return err
	}
	return w.restore(ctx, c, opRestore, cofferdam)
}

// cold backs up tiny files whose data is not in the page cache.
func (b *bench) cold(ctx context.Context) error {
	return b.growing(ctx, "tiny", gendata.Tiny(b.scaled(1_000_000)), func(w *workload, c *client, _ gendata.Files) error {
		if err := evict(w.source); err != nil {
			return err
		}
		return w.backUp(ctx, c, opCold)
	})
}

func (b *bench) million(ctx context.Context) error {
	return b.growing(ctx, "tiny", gendata.Tiny(b.scaled(1_000_000)), func(w *workload, c *client, _ gendata.Files) error {
		if err := w.backUpAndRestore(ctx, c); err != nil {
			return err
		}
		return w.backUp(ctx, c, opUnchanged)
	})
}

// fragmented rewrites 3% of the files before each of its backups.
func (b *bench) fragmented(ctx context.Context) error {
	return b.growing(ctx, "fragmented", gendata.Small(b.scaled(50_000)), func(w *workload, c *client, files gendata.Files) (err error) {
		if err := w.backUpAndRestore(ctx, c); err != nil {
			return err
		}
		for round := range increments {
			if err := files.Change(w.source, round, 0.03); err != nil {
				return err
			}
			c.backups++
			if _, err := c.execute(ctx, c.backup(w.source)); err != nil {
				return err
			}
		}
		if w.digest, err = digest(w.source); err != nil {
			return err
		}
		return w.restore(ctx, c, opScattered, cofferdam)
	})
}
