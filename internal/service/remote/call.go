package remote

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"

	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/service/wire"
)

// stream takes what comes before an answer's result. Each part may be nil if the Op sends none.
type stream[Item any] struct {
	item func(Item) error
	// data must read all of it.
	data     func(data io.Reader, size int) error
	reporter progress.Reporter
	observer service.Observer
	losses   func([]archive.Losses)
}

func writeTo(out io.Writer) func(io.Reader, int) error {
	return func(data io.Reader, size int) error {
		_, err := io.CopyN(out, data, int64(size))
		return err
	}
}

func call[Request, Item, Result any](ctx context.Context, c *Client, op wire.Op[Request, Item, Result], request Request, s stream[Item]) (none Result, _ error) {
	body, err := json.Marshal(request)
	if err != nil {
		return none, err
	}
	answer, err := c.sendSigned(ctx, op.Path(c.namespace), body)
	if err != nil {
		return none, err
	}
	defer closeAnswer(answer)
	result, err := readAnswer[Item, Result](answer, s)
	if err != nil && ctx.Err() != nil {
		return result, context.Cause(ctx)
	}
	return result, err
}

func readAnswer[Item, Result any](answer *http.Response, s stream[Item]) (result Result, err error) {
	if answer.Header.Get("Content-Type") != wire.EventsType { // A proxy has answered.
		text, _ := io.ReadAll(io.LimitReader(answer.Body, 4<<10)) // The status may be all there is.
		var status struct{ Message string }
		_ = json.Unmarshal(text, &status) // The API server's are JSON.
		return result, fmt.Errorf("reach the operator's server: %s: %s", answer.Status, cmp.Or(status.Message, strings.TrimSpace(string(text))))
	}
	lines, tasks := bufio.NewReaderSize(answer.Body, 64<<10), map[int]progress.Task{}
	defer func() {
		for _, task := range tasks {
			task.Finish(err)
		}
	}()
	for {
		var event wire.Event[Item, Result]
		line, err := lines.ReadBytes('\n')
		if err == nil {
			err = json.Unmarshal(line, &event)
		}
		if err != nil {
			return result, fmt.Errorf("the answer of the operator's server broke off: %w", err)
		}
		if len(event.Losses) > 0 && s.losses != nil {
			s.losses(event.Losses)
		}
		switch {
		case event.Result != nil:
			return *event.Result, event.Error.Err()
		case event.Error != nil:
			return result, event.Error.Err()
		case event.Item != nil && s.item != nil:
			err = s.item(*event.Item)
		case event.Bytes > 0 && s.data != nil:
			err = s.data(lines, event.Bytes)
		case event.Notice != "" && s.observer != nil:
			s.observer.Noticef("%s", event.Notice)
		case event.Task != nil && s.reporter != nil:
			showTask(s.reporter, tasks, event.Task)
		}
		if err != nil {
			return result, err
		}
	}
}

func showTask(reporter progress.Reporter, tasks map[int]progress.Task, t *wire.Task) {
	if tasks[t.ID] == nil {
		tasks[t.ID] = reporter.Start(t.Name, t.Unit)
	}
	if tasks[t.ID].Update(t.Done, t.Total); t.Finished {
		tasks[t.ID].Finish(t.Error.Err())
		delete(tasks, t.ID)
	}
}

// observed is the stream of an Op that only tells how it goes.
func observed(observer service.Observer) stream[wire.None] {
	return stream[wire.None]{reporter: observer, observer: observer}
}

// collect returns all the items of an Op.
func collect[Request, Item, Result any](ctx context.Context, c *Client, op wire.Op[Request, Item, Result], request Request) (items []*Item, err error) {
	_, err = call(ctx, c, op, request, stream[Item]{item: func(item Item) error {
		items = append(items, &item)
		return nil
	}})
	return items, err
}
