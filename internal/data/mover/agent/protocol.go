// Package agent is what runs inside mover and holder pods, and the messages that pass
// between it and the process that made the pod.
package agent

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"cofferdam.dev/cofferdam/internal/data/filetree"
	"cofferdam.dev/cofferdam/internal/data/freezer"
	"cofferdam.dev/cofferdam/internal/data/snapshotmetadata"
	"cofferdam.dev/cofferdam/internal/progress"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The subcommands of `cofferdam mover`.
const (
	CommandRun   = "run"
	CommandRelay = "relay"
	CommandHold  = "hold"
	// CommandSample is the application of a round trip.
	CommandSample = "sample"
	// CommandControl joins an exec stream to the mover of a LastRound, as CommandRelay does for the repository.
	CommandControl = "control"
	// CommandGuard, CommandCheck and CommandThaw are the freezer's Guard, Check and End.
	CommandGuard = "guard"
	CommandCheck = "check"
	CommandThaw  = "thaw"
)

// Paths inside the pod.
const (
	TaskDir       = "/task"
	TaskFile      = "task.json"
	VolumePath    = "/volume"
	CacheDir      = "/cache"
	IndexDir      = "/index"
	ScratchDir    = "/scratch"
	CgroupDir     = "/cgroup"
	PauseDir      = "/pause"
	HeartbeatDir  = "/heartbeat"
	HeartbeatFile = "time"
)

// Operation is what a mover does.
type Operation string

// The operations.
const (
	Backup  Operation = "backup"
	Restore Operation = "restore"
	// Compare reads a volume, and says where it differs from a snapshot.
	Compare Operation = "compare"
	// Preview reads a volume, and says what a Restore with Overwrite would change.
	Preview Operation = "preview"
	// LastRound brings several volumes to one instant, and may pause their writers for that.
	LastRound Operation = "last-round"
	// Probe only opens the repository.
	Probe Operation = "probe"
	// Look only says whether the volume is empty and what its storage is, and gets no key.
	Look Operation = "look"
)

// Task is a mover's order. It holds the key, so it travels only in a Secret.
type Task struct {
	Operation  Operation          `json:"operation"`
	Repository *repository.Config `json:"repository,omitempty"`
	// Relayed movers reach the repository through CommandRelay.
	Relayed bool `json:"relayed,omitempty"`
	// Patient says that other movers have opened the repository, so an outage is worth waiting out.
	Patient bool `json:"patient,omitempty"`

	Block bool `json:"block,omitempty"`
	// OwnClaim says that the volume is a claim of the mover's own pod.
	OwnClaim bool `json:"ownClaim,omitempty"`
	// PodUID is the pod whose kubelet directory the volume was taken from, if any.
	PodUID string `json:"podUID,omitempty"`

	Run     repository.Run    `json:"run,omitzero"`
	Source  repository.Source `json:"source,omitzero"`
	Exclude []string          `json:"exclude,omitempty"`
	// Earlier is the snapshot that a backup measures its turnover against.
	Earlier repository.SnapshotID `json:"earlier,omitempty"`
	// CutAt is set if the volume is a snapshot.
	CutAt time.Time  `json:"cutAt,omitzero"`
	Round *RoundTask `json:"round,omitempty"`
	// Batch takes the place of the volume in a Backup of several. They are mounted at RoundPath.
	Batch []BatchVolume `json:"batch,omitempty"`
	// Tracking is for the backup of a block volume's snapshot.
	Tracking Tracking `json:"tracking,omitzero"`

	Snapshot repository.SnapshotID `json:"snapshot,omitempty"`
	// Paths are bytes because JSON strings cannot hold every file name.
	Paths     [][]byte `json:"paths,omitempty"`
	Overwrite bool     `json:"overwrite,omitempty"`
	// Tolerance is for a restore or a comparison.
	Tolerance *filetree.Tolerance  `json:"tolerance,omitempty"`
	Renumber  filetree.Renumbering `json:"renumber,omitzero"`
	// Omitted, if set, are paths that must be vacant. Then only Paths are restored, even if there are none.
	Omitted []string `json:"omitted,omitempty"`
	// RequireBlank refuses a block device that holds anything but zeros, and a directory that holds anything but lost+found.
	RequireBlank bool `json:"requireBlank,omitempty"`

	freezer *freezer.Freezer
}

// Tracking is a filetree.Tracking that can be sent to a mover.
type Tracking struct {
	Query  *snapshotmetadata.Query `json:"query,omitempty"`
	Base   repository.SnapshotID   `json:"base,omitempty"`
	NoBase string                  `json:"noBase,omitempty"`
}

func (t Tracking) open() filetree.Tracking {
	tracking := filetree.Tracking{Base: t.Base, NoBase: t.NoBase}
	if t.Query != nil {
		tracking.Map = t.Query
	}
	return tracking
}

// EventType says which fields of an Event are set.
type EventType string

// The types of events, in the order in which they come.
const (
	Started EventType = "started"
	// Listening may come at any stage, and asks for a stream.
	Listening EventType = "listening"
	Opened    EventType = "opened"
	Progress  EventType = "progress"
	// Working comes every minute, at any stage, unless the mover is blocked.
	Working  EventType = "working"
	Finished EventType = "finished"
)

// Event is one line of a mover's log. Reading one twice does no harm.
type Event struct {
	Type EventType `json:"event"`
	// Command, on Listening, is CommandRelay or CommandControl, and Executable the program that has it.
	Executable string `json:"executable,omitempty"`
	Command    string `json:"command,omitempty"`
	// Done and Total, on Progress, count bytes.
	Done  int64 `json:"done,omitempty"`
	Total int64 `json:"total,omitempty"`
	// Pulse, on Working, is higher each time.
	Pulse int64 `json:"pulse,omitempty"`
	// Cache is set on Progress and Finished, if the mover has one.
	Cache progress.CacheUse `json:"cache,omitzero"`
	// Result, Batch, Round, Empty, Storage and Failure are set on Finished.
	Result  filetree.Result   `json:"result,omitzero"`
	Batch   []filetree.Result `json:"batch,omitempty"`
	Round   RoundResult       `json:"round,omitzero"`
	Empty   bool              `json:"empty,omitempty"`
	Storage Storage           `json:"storage,omitzero"`
	Failure *Failure          `json:"failure,omitempty"`
}

// Errors that callers outside the pod can test for.
var (
	// ErrNotMounted means that the mover was given something other than the volume.
	ErrNotMounted = errors.New("the volume is not mounted")
	// ErrCannotOpen means that the mover could not open the repository.
	ErrCannotOpen = errors.New("cannot open the repository from the mover's pod")
	// ErrRelayEnded means that a relayed mover lost its way to the repository.
	ErrRelayEnded = errors.New("the relay between the mover and the repository broke")
)

// StoppedStatus is the exit status of a mover that a signal told to stop.
const StoppedStatus = 75

// sentinels are the errors whose identity survives the trip out of the pod.
var sentinels = map[string]error{
	"NotMounted": ErrNotMounted,
	"CannotOpen": ErrCannotOpen,
	"RelayEnded": ErrRelayEnded,
	"Restarted":  freezer.ErrRestarted,
	"NotEmpty":   filetree.ErrNotEmpty,
	"NoSuchPath": filetree.ErrNoSuchPath,
	"Imposed":    filetree.ErrImposed,
	"Differs":    filetree.ErrDiffers,
	"Refused":    repository.ErrRefused,
	"Corrupt":    repository.ErrCorrupt,
	"NotFound":   repository.ErrNotFound,
}

// Failure is an error in a form that can be logged and read back.
type Failure struct {
	Message string   `json:"message"`
	Kinds   []string `json:"kinds,omitempty"`
}

func newFailure(err error) *Failure {
	if err == nil {
		return nil
	}
	failure := &Failure{Message: strings.ReplaceAll(err.Error(), strconv.Quote(VolumePath), "the volume")}
	for kind, sentinel := range sentinels {
		if errors.Is(err, sentinel) {
			failure.Kinds = append(failure.Kinds, kind)
		}
	}
	return failure
}

func (f *Failure) Error() string { return f.Message }

// Unwrap returns the known errors that the original wrapped.
func (f *Failure) Unwrap() []error {
	var known []error
	for _, kind := range f.Kinds {
		if sentinel, ok := sentinels[kind]; ok {
			known = append(known, sentinel)
		}
	}
	return known
}
