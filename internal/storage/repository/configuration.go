package repository

import (
	"context"
	"encoding/json"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// ConfigurationRecord is one version of an installation's configuration. It is never rewritten, and points to no data.
type ConfigurationRecord struct {
	UID     string
	Written time.Time
	// Document is JSON, which this package does not look into.
	Document json.RawMessage
	// Err is as in BackupRecord.
	Err error
}

// Configurations returns every version of every installation's configuration, oldest first.
func (c *catalog) Configurations(ctx context.Context) ([]ConfigurationRecord, error) {
	return listRecords(ctx, c, configurationRecords, func(rec record) ConfigurationRecord {
		return ConfigurationRecord{UID: rec.UID, Written: rec.Written, Document: rec.Object, Err: rec.readable(configurationRecords)}
	})
}

// PutConfiguration adds a version.
func (c *catalog) PutConfiguration(ctx context.Context, document json.RawMessage) error {
	uid := uuid.NewString()
	return c.putRecord(ctx, configurationRecords, newRecord(0, metav1.ObjectMeta{Name: uid, UID: types.UID(uid)}, document, ""), nil)
}

// DeleteConfiguration removes a version.
func (c *catalog) DeleteConfiguration(ctx context.Context, uid string) error {
	return c.deleteRecord(ctx, configurationRecords, uid)
}
