// Package render turns results into what a person or a script reads.
package render

import (
	"fmt"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
)

// Line escapes whatever a terminal would act on or hide, line breaks included.
func Line(text string) string { return escape(text, "") }

// Block is Line for text that keeps its line breaks and tabs.
func Block(text string) string { return escape(text, "\n\t") }

// FileName returns a plain name as it is and any other in quotes, so that no two look alike.
func FileName(name string) string {
	if Line(name) == name && !strings.HasPrefix(name, `"`) {
		return name
	}
	return strconv.QuoteToGraphic(name)
}

func escape(text, keep string) string {
	if !strings.ContainsFunc(text, func(r rune) bool { return r < ' ' || r > '~' }) {
		return text
	}
	var escaped strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		invalid := r == utf8.RuneError && size == 1
		if !invalid && (unicode.IsGraphic(r) || strings.ContainsRune(keep, r)) {
			escaped.WriteRune(r)
		} else {
			quoted := strconv.Quote(text[:size])
			escaped.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return escaped.String()
}

// Bytes returns a size such as "1.2 GiB".
func Bytes(n int64) string { return humanize.IBytes(uint64(max(n, 0))) }

// Number returns n with its thousands set apart.
func Number[N int | int64](n N) string { return humanize.Comma(int64(n)) }

// Count returns "1 file" or "2 files".
func Count[N int | int64](n N, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return Number(n) + " " + noun
}

// Duration returns d to the precision that a person cares about.
func Duration(d time.Duration) string {
	if d < 10*time.Second {
		return fmt.Sprintf("%.1fs", d.Seconds())
	}
	return d.Round(time.Second).String()
}

// Time returns t in the local zone.
func Time(t time.Time) string { return t.Local().Format("2006-01-02 15:04:05 MST") }
