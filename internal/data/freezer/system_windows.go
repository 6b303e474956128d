package freezer

import (
	"os"
	"time"
)

// A freezer runs only on a Linux node. Here no lock can be had, so none starts.

func uptime() time.Duration { return 0 }

func tryLock(*os.File) bool { return false }

func lockedByOther(*os.File) bool { return false }
