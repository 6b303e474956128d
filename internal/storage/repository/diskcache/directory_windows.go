package diskcache

import (
	"os"
	"time"
)

// Windows cannot lock a directory, which is how processes share the cache. So it always does without one.

func join(string) (*os.File, error) { return nil, errBusy }

func leave(dir *os.File) error { return dir.Close() }

func lock(*os.File, bool, time.Duration) error { return errBusy }

func unlock(*os.File) error { return nil }
