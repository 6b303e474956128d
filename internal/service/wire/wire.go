// Package wire is the protocol between the operator's server and its clients.
//
// A request is a POST of JSON. Its answer is a stream of Events, one to a line, of which the last has a result or an error.
package wire

import (
	"errors"
	"path"
	"reflect"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

const (
	// SessionHeader carries the token from SignIn. The API server's proxy would remove an Authorization.
	SessionHeader = "Cofferdam-Session"
	// EventsType is that of an answer.
	EventsType = "application/vnd.cofferdam.events"
	// BytesType is for a client that accepts nothing else. It gets the data alone, and a broken connection for an error.
	BytesType = "application/octet-stream"
	// MaxRequest is in bytes.
	MaxRequest = 4 << 20
	// MaxComparison is MaxRequest for MatchChunk: room for the largest chunk that a backup makes, in base64.
	MaxComparison = 12 << 20
	// MaxBatch is the most files or chunks in one request.
	MaxBatch = 4096
	// MaxBatchBytes is the most data of more than one chunk.
	MaxBatchBytes = 4 << 20
)

// Op is an operation whose answer streams Items, and ends with a Result.
type Op[Request, Item, Result any] struct{ Name, Summary string }

// Path takes the tenant's namespace, or for an administrator Cofferdam's own.
func (o Op[Request, Item, Result]) Path(namespace string) string {
	return path.Join("/v1/namespaces", namespace, o.Name)
}

// Shape is an Op for the OpenAPI description.
type Shape struct {
	Path, Name, Summary string
	Request, Event      reflect.Type
}

// Shapes has every Op.
var Shapes []Shape

func op[Request, Item, Result any](name, summary string) Op[Request, Item, Result] {
	o := Op[Request, Item, Result]{name, summary}
	Shapes = append(Shapes, Shape{o.Path("{namespace}"), name, summary, reflect.TypeFor[Request](), reflect.TypeFor[Event[Item, Result]]()})
	return o
}

// None stands for the part that an Op lacks.
type None struct{}

// Event is one line of an answer. An empty one only shows that the server is still there.
type Event[Item, Result any] struct {
	Item *Item `json:"item,omitempty"`
	// Bytes says that so many bytes of data follow this line.
	Bytes  int    `json:"bytes,omitempty"`
	Notice string `json:"notice,omitempty"`
	Task   *Task  `json:"task,omitempty"`
	// Losses are those of each backup in the request, in order.
	Losses []archive.Losses `json:"losses,omitempty"`
	// A Result may come with an Error, which it then explains.
	Result *Result `json:"result,omitempty"`
	Error  *Error  `json:"error,omitempty"`
}

// Task is the progress of one stretch of work.
type Task struct {
	ID       int           `json:"id"`
	Name     string        `json:"name"`
	Unit     progress.Unit `json:"unit"`
	Done     int64         `json:"done"`
	Total    int64         `json:"total"`
	Finished bool          `json:"finished,omitempty"`
	Error    *Error        `json:"error,omitempty"`
}

// Error keeps of an error what callers tell apart.
type Error struct {
	Message string `json:"message"`
	// BadInput says that nothing was changed, and that trying again will not help.
	BadInput bool `json:"badInput,omitempty"`
	// Kind is NotFound, NoRecord, Corrupt, NoSuchPath or empty.
	Kind string `json:"kind,omitempty"`
}

var kinds = []struct {
	name string
	err  error
}{{"Corrupt", repository.ErrCorrupt}, {"NoRecord", service.ErrNoRecord}, {"NoSuchPath", filetree.ErrNoSuchPath}, {"NotFound", repository.ErrNotFound}}

// ErrorOf returns nil for nil.
func ErrorOf(err error) *Error {
	if err == nil {
		return nil
	}
	e := &Error{Message: err.Error(), BadInput: badinput.Is(err)}
	for _, kind := range kinds {
		if e.Kind == "" && errors.Is(err, kind.err) {
			e.Kind = kind.name
		}
	}
	return e
}

// Err undoes ErrorOf.
func (e *Error) Err() error {
	if e == nil {
		return nil
	}
	var err error = remoteError{message: e.Message}
	for _, kind := range kinds {
		if kind.name == e.Kind {
			err = remoteError{e.Message, kind.err}
		}
	}
	if e.BadInput {
		return badinput.Mark(err)
	}
	return err
}

type remoteError struct {
	message string
	kind    error
}

func (e remoteError) Error() string { return e.message }

func (e remoteError) Unwrap() error { return e.kind }
