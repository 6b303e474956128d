package schedule

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func FuzzTimetable(f *testing.F) {
	for _, seed := range []string{"30 2 * * *", "CRON_TZ=Europe/Berlin */15 1-3 * mar,oct 5-7", "0 0 29 2 *", "@weekly", "@every 6h"} {
		f.Add(seed, uint32(2*1711846800))
	}
	f.Fuzz(func(t *testing.T, expression string, seconds uint32) {
		timetable, err := Parse(expression, "")
		if err != nil {
			return
		}
		// This ends before 2100, whose missing leap day is further off than the cron library looks.
		now := time.Unix(int64(seconds>>1), 0)
		next := timetable.Next(now)
		require.True(t, next.After(now), "%s follows %s", next, now)
		latest, found := timetable.Latest(now, next)
		require.True(t, found)
		require.True(t, latest.Equal(next), "%s is not %s", latest, next)
	})
}
