package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// Turnover says what became of the files that a volume had in the backup before. It counts regular files that are not empty.
type Turnover struct {
	Before Tally `json:"before"`
	// Rewritten have other content, Renamed have theirs under another name, and Gone have neither name nor content left.
	Rewritten Tally `json:"rewritten,omitzero"`
	Renamed   Tally `json:"renamed,omitzero"`
	Gone      Tally `json:"gone,omitzero"`
	// Settled are those of Rewritten and Gone that had not been modified for 30 days.
	Settled Tally `json:"settled,omitzero"`
	// Opaque are those of Rewritten that have kept their size, but for a trailer, and whose new data does not compress.
	Opaque Tally `json:"opaque,omitzero"`
	// Lost is the data that Rewritten and Gone no longer have, chunk by chunk. New is the data that files have gained.
	Lost Weight `json:"lost,omitzero"`
	New  Weight `json:"new,omitzero"`
}

// Tally counts files, and their bytes without holes.
type Tally struct {
	Files int64 `json:"files"`
	Bytes int64 `json:"bytes"`
}

// Weight is the size of some data, before and after compression.
type Weight struct {
	Bytes      int64 `json:"bytes"`
	Compressed int64 `json:"compressed"`
}

// SharpChange is a break with a source's own history, such as ransomware or a wipe makes.
type SharpChange struct {
	// Source is "volume NAMESPACE/CLAIM", "dump NAMESPACE/WORKLOAD", "namespace NAME" or "directory".
	Source  string `json:"source"`
	Message string `json:"message"`
	// LastBefore is the last backup that has the source as it was.
	LastBefore BackupRef `json:"lastBefore"`
}

// String is one line.
func (c SharpChange) String() string {
	return c.Source + ": " + c.Message + "; the last backup before that is " + c.LastBefore.Name
}

// BackupRef names a backup in a repository.
type BackupRef struct {
	Name    string      `json:"name"`
	UID     string      `json:"uid"`
	Started metav1.Time `json:"started"`
}
