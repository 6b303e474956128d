package archive

import (
	"context"
	"fmt"
	"strings"

	"cofferdam.dev/cofferdam/internal/kube"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// Streams stores the objects of one resource at one version, in a JSON Lines file for each namespace.
type Streams struct {
	ctx      context.Context
	writer   *Writer
	resource kube.Resource
	version  string
	// typeMeta replaces the opening brace of an object that was listed without its apiVersion and kind.
	typeMeta string
	// held are the lines that were added before the writer had its repository.
	held []line

	file      *repository.File
	namespace string
	parts     map[string]int
	entries   []repository.Entry
}

// line is one object: its head and its body, and then a line break.
type line struct{ namespace, head, body string }

// Streams starts a list. The first version to be finished is the resource's preferred one.
func (w *Writer) Streams(ctx context.Context, resource kube.Resource, version string) *Streams {
	return &Streams{
		ctx: ctx, writer: w, resource: resource, version: version, parts: map[string]int{},
		typeMeta: fmt.Sprintf(`{"kind":%q,"apiVersion":%q,`, resource.Kind, resource.APIVersion(version)),
	}
}

// Add stores one object. Add a namespace's objects consecutively: each change of namespace starts a new file.
func (s *Streams) Add(obj kube.Object) error {
	// Valid JSON has line breaks only between tokens, so removing them is safe.
	l := line{namespace: obj.Namespace, body: strings.ReplaceAll(strings.TrimSpace(obj.JSON), "\n", "")}
	if !obj.Get("kind").Exists() {
		l.head, l.body = s.typeMeta, strings.TrimPrefix(l.body, "{")
	}
	if s.writer.mayHold(len(l.body)) {
		l.body = strings.Clone(l.body) // It would keep its whole page in memory.
		s.held = append(s.held, l)
		return nil
	}
	if err := s.writeHeld(); err != nil {
		return err
	}
	return s.write(l)
}

// writeHeld waits for the repository first.
func (s *Streams) writeHeld() error {
	if !s.writer.isAttached() {
		select {
		case <-s.writer.attached:
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
	for i, l := range s.held {
		if err := s.write(l); err != nil {
			return err
		}
		s.held[i] = line{}
	}
	s.held = nil
	return nil
}

func (s *Streams) write(l line) error {
	if s.file == nil || l.namespace != s.namespace {
		if err := s.endFile(); err != nil {
			return err
		}
		s.file, s.namespace = s.writer.store.NewStream(s.ctx), l.namespace
	}
	for _, text := range []string{l.head, l.body, "\n"} {
		if _, err := s.file.WriteString(text); err != nil {
			return err
		}
	}
	return nil
}

func (s *Streams) endFile() error {
	if s.file == nil {
		return nil
	}
	s.parts[s.namespace]++
	entry, err := finishFile(streamName(s.version, s.namespace, s.parts[s.namespace]), s.file)
	s.file, s.entries = nil, append(s.entries, entry)
	return err
}

// Finish makes the list part of the snapshot. It does not wait for the repository.
func (s *Streams) Finish() error {
	if s.file == nil && len(s.held) == 0 {
		return nil
	}
	if s.writer.postpone(s) {
		return nil
	}
	if err := s.flush(); err != nil {
		return err
	}
	s.writer.mu.Lock()
	defer s.writer.mu.Unlock()
	s.writer.add(s)
	return nil
}

func (s *Streams) flush() error {
	if err := s.writeHeld(); err != nil {
		return err
	}
	return s.endFile()
}

// Abort leaves a list that is not finished out of the snapshot.
func (s *Streams) Abort() {
	if s.file != nil {
		s.file.Abort()
	}
	s.file, s.held = nil, nil
}
