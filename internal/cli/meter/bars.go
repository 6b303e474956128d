package meter

import (
	"io"
	"strings"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/vbauerster/mpb/v8"
	"github.com/vbauerster/mpb/v8/decor"
)

// The widths of a line's parts. The bar takes what is left, within its bounds.
const (
	minNameWidth = 20
	maxNameWidth = 44
	textWidth    = 44
	minBarWidth  = 8
	maxBarWidth  = 40
)

// bars draws a line for each task. Finished lines scroll away above the running ones.
type bars struct {
	container *mpb.Progress
	byTask    map[*task]*mpb.Bar
}

func newBars(out io.Writer) *bars {
	return &bars{
		container: mpb.New(mpb.WithOutput(out), mpb.PopCompletedMode()),
		byTask:    map[*task]*mpb.Bar{},
	}
}

func (b *bars) add(t *task) {
	style := mpb.BarStyle().Build()
	line := mpb.BarFillerFunc(func(w io.Writer, stats decor.Statistics) error {
		return drawLine(w, style, t.name, t.read(time.Now()), stats.AvailableWidth)
	})
	// Add fails only once the terminal has, and then there is nowhere to say so.
	if bar, err := b.container.Add(0, line, mpb.BarFillerTrim()); err == nil {
		b.byTask[t] = bar
	}
}

func (b *bars) finish(t *task) {
	if bar, ok := b.byTask[t]; ok {
		bar.SetTotal(-1, true)
		delete(b.byTask, t)
	}
}

func (b *bars) close() {
	for t := range b.byTask {
		b.finish(t)
	}
	b.container.Wait()
}

func drawLine(w io.Writer, style mpb.BarFiller, name string, r reading, width int) error {
	width-- // writing in the last column wraps on some terminals
	nameWidth := min(max(width*3/10, minNameWidth), maxNameWidth)
	var line strings.Builder
	line.WriteString(fit(name, nameWidth) + " ")
	barWidth := min(width-nameWidth-textWidth-2, maxBarWidth)
	if !r.ended && r.total > 0 && barWidth >= minBarWidth {
		stats := decor.Statistics{AvailableWidth: barWidth, Total: r.total, Current: min(r.done, r.total)}
		if err := style.Fill(&line, stats); err != nil {
			return err
		}
		line.WriteString(" ")
	}
	line.WriteString(r.text)
	_, err := io.WriteString(w, runewidth.Truncate(line.String(), max(width, 0), ""))
	return err
}

// fit pads or cuts a name. It keeps the end, which is where replicas' claims differ.
func fit(name string, width int) string {
	if excess := runewidth.StringWidth(name) - width; excess > 0 {
		return runewidth.TruncateLeft(name, excess+3, "...")
	}
	return runewidth.FillRight(name, width)
}
