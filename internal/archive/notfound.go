package archive

import (
	"context"

	"cofferdam.dev/cofferdam/internal/repository"
	"cofferdam.dev/cofferdam/internal/usage"
)

// notFound suggests the nearest name that the repository has.
func notFound[R any](ctx context.Context, noun, name string, list func(context.Context) ([]R, error), nameOf func(R) string) error {
	records, _ := list(ctx) // Only for the hint.
	names := make([]string, len(records))
	for i, record := range records {
		names[i] = nameOf(record)
	}
	return usage.Errorf("%s %q: %w%s", noun, name, repository.ErrNotFound, usage.Nearest(name, names))
}
