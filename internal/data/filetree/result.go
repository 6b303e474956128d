// Package filetree moves a directory or a block device into and out of a repository, losing nothing
// silently. It knows nothing of Kubernetes. docs/internals/format-volumes.md describes what it stores.
package filetree

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/data/filetree/sidecar"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

var (
	// ErrNotEmpty means that a restore would have destroyed something, and touched nothing.
	ErrNotEmpty = errors.New("the target is not empty")
	// ErrNoSuchPath means that a path that was asked for is not in the snapshot.
	ErrNoSuchPath = errors.New("no such path in the backup")
)

// Problem is something that went wrong with one file.
type Problem struct {
	// Path is relative to the volume's root, and escaped like File.Path.
	Path    string `json:"path"`
	Message string `json:"message"`
	// Lost means that the result is incomplete. Otherwise the problem is a warning.
	Lost bool `json:"lost,omitempty"`
}

func (p Problem) String() string { return fmt.Sprintf("%q: %s", p.Path, p.Message) }

// Result is the outcome of a backup or restore that ran to its end.
type Result struct {
	Snapshot repository.SnapshotID `json:"snapshot,omitempty"`
	Block    bool                  `json:"block,omitempty"`
	// Files counts all but directories. Bytes includes holes, and counts hard links once.
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
	// MovedBytes is what a backup uploaded, or a restore wrote.
	MovedBytes int64 `json:"movedBytes"`
	// Excluded is what a backup left out. Changes is set by a restore with Overwrite into a directory.
	Excluded v1alpha1.PathList `json:"excluded,omitzero"`
	Changes  *v1alpha1.Changes `json:"changes,omitempty"`
	// Turnover is set by a backup that could read its Earlier snapshot.
	Turnover *v1alpha1.Turnover `json:"turnover,omitempty"`
	// Blocks is set by the backup of a device.
	Blocks *v1alpha1.BlockRead `json:"blocks,omitempty"`
	// Stability is set by a backup.
	Stability Stability `json:"stability,omitzero"`
	// Problems holds the first losses, then the first warnings. Lost and Warnings count them all.
	Problems []Problem `json:"problems,omitempty"`
	Lost     int       `json:"lost,omitempty"`
	Warnings int       `json:"warnings,omitempty"`
}

// Fill copies r into a volume's line of a report, and fails the volume if anything was lost.
func (r Result) Fill(v *v1alpha1.VolumeResult) {
	v.Snapshot, v.Block, v.Blocks = string(r.Snapshot), r.Block, r.Blocks
	v.Files, v.Bytes, v.MovedBytes = r.Files, r.Bytes, r.MovedBytes
	v.Excluded, v.Changes = r.Excluded, r.Changes
	v.Turnover = cmp.Or(r.Turnover, v.Turnover) // The first copy's will do if a last round has none.
	for _, p := range r.Problems {
		v.Warnings = append(v.Warnings, p.String())
	}
	if more := r.Lost + r.Warnings - len(r.Problems); more > 0 {
		v.Warnings = append(v.Warnings, fmt.Sprintf("and %d more", more))
	}
	if r.Lost == 0 {
		return
	}
	v.Outcome, v.Reason = v1alpha1.OutcomeFailed, v1alpha1.ReasonIncomplete
	v.Message = "1 file is incomplete"
	if r.Lost > 1 {
		v.Message = fmt.Sprintf("%d files are incomplete", r.Lost)
	}
	if len(r.Problems) > 0 {
		v.Message += ": " + r.Problems[0].String()
	}
}

// A result ends up in Kubernetes objects, which are small.
const (
	maxListed     = 50
	maxShownBytes = 512
)

// problems collects what goes wrong, from any goroutine.
type problems struct {
	mu               sync.Mutex
	losses, warnings []Problem
	lost, warned     int
	tallies          [aspects]tally
}

// tally is one warning for what may be true of every file. It shows the path that sorts first.
type tally struct {
	count int
	path  string
	err   error
}

func (p *problems) tally(part aspect, path string, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	t := &p.tallies[part]
	if t.count++; t.count == 1 || sidecar.Compare(path, t.path) < 0 {
		t.path, t.err = path, err
	}
}

func (p *problems) example(part aspect) (path string, found bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tallies[part].path, p.tallies[part].count > 0
}

func (p *problems) lose(path string, err error) {
	p.add(&p.losses, &p.lost, Problem{path, err.Error(), true})
}

func (p *problems) warn(path string, err error) {
	p.add(&p.warnings, &p.warned, Problem{path, err.Error(), false})
}

func (p *problems) add(list *[]Problem, count *int, problem Problem) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if *count++; len(*list) < maxListed {
		problem.Path, problem.Message = shown(problem.Path), shown(problem.Message)
		*list = append(*list, problem)
	}
}

func (p *problems) fill(r *Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	r.Problems, r.Lost, r.Warnings = append(r.Problems, p.losses...), p.lost, p.warned
	for part, t := range p.tallies {
		if t.count == 0 {
			continue
		}
		message := fmt.Sprintf("%s: %v", aspectWarnings[part], t.err)
		if t.count > 1 {
			message += fmt.Sprintf(" (likewise %d more)", t.count-1)
		}
		r.Problems, r.Warnings = append(r.Problems, Problem{Path: shown(t.path), Message: shown(message)}), r.Warnings+1
	}
	r.Problems = append(r.Problems, p.warnings...)
}

// shown returns a path or message as UTF-8 of bounded length.
func shown(s string) string {
	if s == "" {
		return "."
	}
	if len(s) > maxShownBytes {
		s = s[:maxShownBytes/2] + "..." + s[len(s)-maxShownBytes/2:]
	}
	return sidecar.Escape(s)
}
