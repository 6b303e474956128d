package meter

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mattn/go-runewidth"
	"github.com/stretchr/testify/require"
	"github.com/vbauerster/mpb/v8"

	"cofferdam.dev/cofferdam/internal/progress"
)

func TestPlainLinesAreOccasional(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		m := New(&out, false)
		volume := m.Start("shop/\x1bdata", progress.Bytes)
		m.Start("doomed", progress.Objects).Finish(errors.New("no"))
		time.Sleep(time.Second / 2)
		for second := range int64(25) {
			volume.Update((second+1)<<20, 100<<20)
			time.Sleep(time.Second)
		}
		volume.Finish(nil)
		volume.Finish(nil)
		m.Stop()
		require.Equal(t, `shop/\x1bdata: 10 MiB of 100 MiB, 1.0 MiB/s, 1m30s left
shop/\x1bdata: 20 MiB of 100 MiB, 1.0 MiB/s, 1m20s left
shop/\x1bdata: 25 MiB in 26s
`, out.String())
	})
}

func TestRateIgnoresTheWaitToStart(t *testing.T) {
	start := time.Now()
	task := newTask("data", progress.Objects, start)
	require.Equal(t, "waiting, 1m0s", task.read(start.Add(time.Minute)).text)
	task.Update(200, 1000)
	require.Equal(t, "200 of 1,000, 100/s, 8s left", task.read(start.Add(62*time.Second)).text)
}

func TestLineFitsEveryWidth(t *testing.T) {
	r := reading{done: 1, total: 2, text: "1.0 GiB of 2.0 GiB, 100 MiB/s, 10s left"}
	for width := 1; width < 200; width++ {
		var line strings.Builder
		require.NoError(t, drawLine(&line, mpb.BarStyle().Build(), strings.Repeat("日本", 30)+"-0", r, width))
		require.Less(t, runewidth.StringWidth(line.String()), width)
		if width >= 80 {
			require.Regexp(t, `-0 +\[=*>-+\] .*left$`, line.String())
		}
	}
}

func TestStopEndsBarsThatNobodyFinished(t *testing.T) {
	var out strings.Builder
	m := New(&out, true)
	abandoned := m.Start("objects", progress.Objects)
	m.Stop()
	abandoned.Finish(nil)
	m.Noticef("after")
	require.True(t, strings.HasSuffix(out.String(), "after\n"), out.String())
	require.NotContains(t, out.String(), " in ")
}
