package render

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"
)

// Printer buffers output and keeps the first error, so that callers check once, at Flush.
// All but Write escape what they are given.
type Printer struct{ out *bufio.Writer }

// NewPrinter returns a Printer that writes to w.
func NewPrinter(w io.Writer) *Printer { return &Printer{bufio.NewWriterSize(w, 64<<10)} }

// Write passes bytes through as they are.
func (p *Printer) Write(data []byte) (int, error) { return p.out.Write(data) }

// Flush writes what is buffered and returns the first error of any write.
func (p *Printer) Flush() error { return p.out.Flush() }

// Err returns the first error of any write so far.
func (p *Printer) Err() error {
	_, err := p.out.Write(nil)
	return err
}

// Linef prints exactly one line.
func (p *Printer) Linef(format string, args ...any) {
	p.raw(Line(fmt.Sprintf(format, args...)))
	p.raw("\n")
}

// Blank prints an empty line.
func (p *Printer) Blank() { p.raw("\n") }

// Indented prints each line of text after indent.
func (p *Printer) Indented(indent, text string) {
	for line := range strings.Lines(Block(text)) {
		p.raw(indent + strings.TrimSuffix(line, "\n") + "\n")
	}
}

// Table prints rows in aligned columns, each row after indent.
func (p *Printer) Table(indent string, rows [][]string) {
	var aligned strings.Builder
	table := tabwriter.NewWriter(&aligned, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = Line(cell)
		}
		_, _ = io.WriteString(table, strings.Join(cells, "\t")+"\n") // a Builder cannot fail
	}
	_ = table.Flush()
	for line := range strings.Lines(aligned.String()) {
		p.raw(indent + strings.TrimRight(line, " \n") + "\n")
	}
}

func (p *Printer) raw(text string) {
	_, _ = p.out.WriteString(text) // bufio keeps the error for Flush
}

// Escaping returns a writer that escapes as Block does. Close it to print a last, unended line.
func (p *Printer) Escaping() io.WriteCloser { return &escapingWriter{printer: p} }

// escapingWriter works on whole lines, since a write may end in the middle of a character.
type escapingWriter struct {
	printer *Printer
	partial string
}

func (w *escapingWriter) Write(data []byte) (int, error) {
	text := w.partial + string(data)
	end := strings.LastIndexByte(text, '\n') + 1
	w.printer.raw(Block(text[:end]))
	w.partial = text[end:]
	return len(data), w.printer.Err()
}

func (w *escapingWriter) Close() error {
	w.printer.raw(Block(w.partial))
	w.partial = ""
	return w.printer.Err()
}
