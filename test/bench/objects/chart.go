//go:build linux

package main

import (
	"fmt"
	"strings"
	"time"
)

const (
	chartWidth = 640
	margin     = 16
	labelWidth = 90
	barWidth   = 440
	lineHeight = 22
)

var colours = map[contender]string{floor: "#9aa0a6", cofferdam: "#0072b2", velero: "#e69f00"}

// chart draws a bar for each contender's time. Jobs differ a hundredfold, so each has its own scale.
func chart(rs results) string {
	var body []string
	y := margin
	text := func(x int, attributes, content string) {
		body = append(body, fmt.Sprintf(`<text x="%d" y="%d"%s>%s</text>`, x, y+13, attributes, content))
	}
	text(margin, ` fill="#555"`, "Wall time; shorter is better. Each group has its own scale.")
	y += lineHeight
	for _, group := range rs.byJob() {
		y += lineHeight / 2
		text(margin, ` font-weight="bold"`, group[0].job.String())
		y += lineHeight
		longest := time.Nanosecond
		for _, r := range group {
			longest = max(longest, r.wall)
		}
		for _, r := range group {
			width := max(1, int(barWidth*r.wall/longest))
			text(margin, "", string(r.who))
			body = append(body, fmt.Sprintf(`<rect x="%d" y="%d" width="%d" height="17" fill="%s"/>`, margin+labelWidth, y, width, colours[r.who]))
			text(margin+labelWidth+width+6, "", seconds(r.wall))
			y += lineHeight
		}
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" font-family="sans-serif" font-size="13">
<title>Time to back up and restore objects</title>
<rect width="100%%" height="100%%" fill="white"/>
%s
</svg>
`, chartWidth, y+margin, strings.Join(body, "\n"))
}
