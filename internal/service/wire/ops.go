package wire

import (
	"encoding/json"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
	"cofferdam.dev/cofferdam/internal/objects/archive"
	"cofferdam.dev/cofferdam/internal/service"
	"cofferdam.dev/cofferdam/internal/storage/repository"
)

// The operations for tenants and administrators alike.
var (
	SignIn = op[Credentials, None, Session]("sessions", "Exchange a Login that was made in the namespace for a session there. This needs no other credentials.")

	ListBackups = op[Listing, v1alpha1.Backup, Page]("backups/list", "List backups, newest first. A tenant gets its own, and its part of the administrator's, with no spec.")
	GetBackup   = op[Ref, None, v1alpha1.Backup]("backups/get", "Read a backup's record.")
	BackupLog   = op[Ref, None, None]("backups/log", "Stream a backup's log as data.")
	GetReport   = op[ReportRequest, None, v1alpha1.Report]("backups/report", "Read a backup's report.")
	ListObjects = op[ObjectListing, v1alpha1.ObjectRef, Page]("backups/objects", "List a backup's objects.")
	Download    = op[Ref, None, None]("backups/download", "Stream a backup's objects as data: a tar of YAML files.")
	Diff        = op[DiffRequest, archive.Change, None]("backups/diff", "List what differs between two backups.")
	GetVolume   = op[Part, None, v1alpha1.VolumeResult]("backups/volume", "Look up a volume that has data.")
	ExtractDump = op[Part, None, v1alpha1.DumpResult]("backups/dump", "Stream a dump as data.")

	OpenVolume = op[VolumeRequest, Volume, None]("volumes/open", "Open a volume for the four operations below. Its handle is good for as long as this request lasts.")
	ReadDir    = op[DirRequest, None, Dir]("volumes/directory", "List a directory of the volume's snapshot.")
	ListChunks = op[Files, None, [][]Chunk]("volumes/chunks", "List the chunks of some files.")
	ReadChunks = op[Chunks, LostChunk, None]("volumes/data", "Stream some chunks, in order: data for each, or an item for one that is lost.")
	MatchChunk = op[Comparison, None, bool]("volumes/match", "Tell whether some data is what a chunk holds, even if that is lost.")

	GetRestore     = op[Ref, None, v1alpha1.Restore]("restores/get", "Read a restore's record.")
	RestoreLog     = op[Ref, None, None]("restores/log", "Stream a restore's log as data.")
	RestoreReport  = op[Ref, None, v1alpha1.Report]("restores/report", "Read a restore's report.")
	PreviewRestore = op[Preview, None, Previewed[v1alpha1.RestoreStatus]]("restores/preview", "Report what a Restore would do.")
)

// The operations for tenants only. Administrators do these themselves.
var (
	PreviewBackup = op[Preview, None, Previewed[v1alpha1.BackupStatus]]("backups/preview", "For tenants: report what a Backup would do.")
	LiveLog       = op[RunName, None, None]("runs/log", "For tenants: stream as data the log of a run that has no record.")
)

// The operations for administrators only.
var (
	ListRestores  = op[Listing, v1alpha1.Restore, Page]("restores/list", "For administrators: list the records of restores, newest first.")
	DeleteRestore = op[Ref, None, None]("restores/delete", "For administrators: delete a restore's record.")
	ListLeased    = op[Place, string, None]("backups/leased", "For administrators: list the UIDs of the backups that are being read.")
	ListHoldings  = op[Ref, service.Holding, None]("backups/holdings", "For administrators: list the namespaces that backups are of, and whose name is the key.")
	VerifyBackup  = op[Verification, None, *repository.VerifyResult]("backups/verify", "For administrators: check that a backup can be restored.")
	Drill         = op[DrillRequest, None, DrillResult]("backups/drill", "For administrators: restore a backup into scratch namespaces, and compare.")

	Probe     = op[Place, None, None]("repository/probe", "For administrators: find out whether the operator can open a repository.")
	Describe  = op[Place, None, repository.Info]("repository/info", "For administrators: describe a repository.")
	Verify    = op[Verification, None, *repository.VerifyResult]("repository/verify", "For administrators: check a repository, and mend it.")
	Prune     = op[PruneRequest, None, repository.PruneResult]("repository/prune", "For administrators: give back the space of deleted backups.")
	Salvage   = op[Place, None, repository.SalvageResult]("repository/salvage", "For administrators: rebuild lost indexes and records.")
	ChangeKey = op[KeyChange, None, None]("repository/key", "For administrators: give a repository a new key.")
)

// Credentials name a Login, which they use up.
type Credentials struct {
	Login string `json:"login"`
	// Secret is the text whose SHA-256 the Login has.
	Secret string `json:"secret"`
}

// Session stands for a user in one namespace, for 15 minutes. Rights are still checked at each request.
type Session struct {
	Token string `json:"token"`
	// MayRead says whether the user may read the contents of backups now.
	MayRead bool `json:"mayRead"`
}

// Place is where an administrator's request looks. A tenant leaves it empty.
type Place struct {
	// Location names a BackupStorageLocation. Empty means the default one.
	Location string `json:"location,omitempty"`
}

// Ref names a backup or restore.
type Ref struct {
	Place

	// Key is a name or a UID.
	Key string `json:"key"`
}

// Paging asks for a part of a list. The zero value streams all of it.
type Paging struct {
	Limit int `json:"limit,omitempty"`
	// Continue is from the Page before.
	Continue string `json:"continue,omitempty"`
}

// Page ends a list.
type Page struct {
	// Continue is empty after the last.
	Continue string `json:"continue,omitempty"`
}

// Listing asks for records.
type Listing struct {
	Place
	Paging
}

// ObjectListing asks for a backup's objects.
type ObjectListing struct {
	Ref
	Paging
}

// ReportRequest asks for a backup's report.
type ReportRequest struct {
	Ref

	// WithCaptured also lists the objects that were captured without incident.
	WithCaptured bool `json:"withCaptured,omitempty"`
}

// DiffRequest names two backups.
type DiffRequest struct {
	From Ref `json:"from"`
	To   Ref `json:"to"`
}

// Part names one of a backup's volumes, as NAMESPACE/CLAIM, or dumps, as NAMESPACE/POD.
type Part struct {
	Ref

	Name string `json:"name,omitempty"`
}

// VolumeRequest opens a volume.
type VolumeRequest struct {
	Part

	// Extract asks for the contents of Paths, or of all files. Without it, the volume is only listed.
	Extract bool `json:"extract,omitempty"`
	// Paths are escaped as in a volume's sidecar, since they need not be UTF-8.
	Paths []string `json:"paths,omitempty"`
}

// Volume is one that is open. Its snapshot is laid out as the format says.
type Volume struct {
	Handle   string              `json:"handle"`
	Snapshot repository.Snapshot `json:"snapshot"`
}

// DirRequest names a directory of an open volume.
type DirRequest struct {
	Handle string           `json:"handle"`
	Dir    repository.Entry `json:"dir"`
	// Plain is for a snapshot that another program made.
	Plain bool `json:"plain,omitempty"`
}

// Dir is a directory's entries.
type Dir struct {
	Entries []repository.Entry `json:"entries"`
	// Refused are those of a plain directory that must not be restored.
	Refused []repository.Entry `json:"refused,omitempty"`
}

// Files are some of an open volume's.
type Files struct {
	Handle string             `json:"handle"`
	Files  []repository.Entry `json:"files"`
}

// Chunk is a stretch of a file.
type Chunk struct {
	ID     string `json:"id"`
	Offset int64  `json:"offset,omitempty"`
	Length int64  `json:"length"`
}

// FromChunks is for sending them.
func FromChunks(chunks []repository.Chunk) []Chunk {
	sent := make([]Chunk, len(chunks))
	for i, c := range chunks {
		sent[i] = Chunk{c.ID(), c.Offset, c.Length}
	}
	return sent
}

// ToChunks undoes FromChunks.
func ToChunks(sent []Chunk) (chunks []repository.Chunk, err error) {
	chunks = make([]repository.Chunk, len(sent))
	for i := 0; err == nil && i < len(sent); i++ {
		chunks[i], err = repository.NewChunk(sent[i].ID, sent[i].Offset, sent[i].Length)
	}
	return chunks, err
}

// Chunks are some of an open volume's.
type Chunks struct {
	Handle string  `json:"handle"`
	Chunks []Chunk `json:"chunks"`
}

// Comparison has what a client's file holds in a chunk's place.
type Comparison struct {
	Handle string `json:"handle"`
	Chunk  Chunk  `json:"chunk"`
	Data   []byte `json:"data"`
}

// LostChunk stands in the place of a chunk's data.
type LostChunk struct {
	Error *Error `json:"error"`
}

// Preview asks for a dry run.
type Preview struct {
	Place

	// Object is the Backup or the Restore.
	Object json.RawMessage `json:"object"`
}

// Previewed is the outcome of a dry run.
type Previewed[Status any] struct {
	Name   string           `json:"name"`
	Status Status           `json:"status"`
	Report *v1alpha1.Report `json:"report"`
}

// RunName names a Backup or Restore object.
type RunName struct {
	Kind string `json:"kind"`
	Name string `json:"name"`
}

// Verification says how much to check. Key is only for a backup.
type Verification struct {
	Ref

	ReadDataPercent int  `json:"readDataPercent,omitempty"`
	OnlyRead        bool `json:"onlyRead,omitempty"`
}

// DrillRequest asks for a drill.
type DrillRequest struct {
	Ref

	Options drill.Options `json:"options,omitzero"`
}

// DrillResult is a drill.Result, whole.
type DrillResult struct {
	Summary drill.Result     `json:"summary"`
	Report  *v1alpha1.Report `json:"report,omitempty"`
	Litter  []string         `json:"litter,omitempty"`
}

// PruneRequest asks for a prune.
type PruneRequest struct {
	Place
	repository.PruneOptions
}

// KeyChange has a repository's new key.
type KeyChange struct {
	Place

	Key string `json:"key"`
}
