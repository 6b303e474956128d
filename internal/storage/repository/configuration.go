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

// PutConfiguration adds a version. It is dated after all others, even if the clock has been set back.
func (c *catalog) PutConfiguration(ctx context.Context, document json.RawMessage) error {
	earlier, err := c.Configurations(ctx)
	if err != nil {
		return err
	}
	uid := uuid.NewString()
	rec := newRecord(0, metav1.ObjectMeta{Name: uid, UID: types.UID(uid)}, document, "")
	w, _, err := c.prepareRecord(ctx, configurationRecords, rec)
	if err != nil {
		return err
	}
	var previous time.Time
	if len(earlier) > 0 {
		previous = earlier[len(earlier)-1].Written
	}
	return c.storeRecord(ctx, w, c.madeHere(rec, previous))
}

// DeleteConfiguration removes a version.
func (c *catalog) DeleteConfiguration(ctx context.Context, uid string) error {
	return c.deleteRecord(ctx, configurationRecords, uid)
}
