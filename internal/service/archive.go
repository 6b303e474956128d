package service

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/restore/drill"
)

// Archive is the records of one repository, or those that a tenant sees of all. It is in this process, or behind the operator's server.
type Archive interface {
	// Backups and Restores are newest first. A record that cannot be read has PhaseUnreadable.
	Backups(ctx context.Context) ([]*v1alpha1.Backup, error)
	Restores(ctx context.Context) ([]*v1alpha1.Restore, error)
	// Leased returns a test for the UIDs of the backups that are being read.
	Leased(ctx context.Context) (func(uid string) bool, error)
	// OpenBackup and OpenRestore take a name or a UID.
	OpenBackup(ctx context.Context, key string) Backup
	OpenRestore(ctx context.Context, key string) Restore
	// Holdings tells which namespaces of a name the backups are of.
	Holdings(ctx context.Context, namespace string) ([]Holding, error)
	DeleteRestore(ctx context.Context, uid string) error
	// PreviewRestore fills in r's status.
	PreviewRestore(ctx context.Context, r *v1alpha1.Restore) (*v1alpha1.Report, error)
	Drill(ctx context.Context, uid string, options drill.Options) (drill.Result, error)
}

// Holding sums up the backups of one namespace.
type Holding struct {
	UID types.UID `json:"uid"`
	// Cluster and Newest are of its newest backup.
	Cluster string      `json:"cluster"`
	Newest  metav1.Time `json:"newest"`
	// Own counts those that it made, and Parts the administrator's that have it.
	Own   int `json:"own"`
	Parts int `json:"parts"`
}
