package repository

import (
	"context"
	"encoding/json"
	"errors"
	"hash/crc32"
	"maps"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

// AnnotateBackup sets an annotation of the Backup in a record, or removes it if value is empty.
func (c *catalog) AnnotateBackup(ctx context.Context, uid, key, value string) error {
	_, err := c.EditAnnotations(ctx, uid, func(b *v1alpha1.Backup) {
		if b.Annotations[key] = value; value == "" {
			delete(b.Annotations, key)
		}
	})
	return err
}

// EditAnnotations stores in one step what edit does to the annotations of the Backup in a record, and returns them.
func (c *catalog) EditAnnotations(ctx context.Context, uid string, edit func(*v1alpha1.Backup)) (map[string]string, error) {
	lock := &c.annotating[int(crc32.ChecksumIEEE([]byte(uid))>>1)%len(c.annotating)]
	lock.Lock()
	defer lock.Unlock()
	started := c.now()
	previous, err := c.record(ctx, backupRecords, uid)
	if err != nil {
		return nil, err
	}
	b := previous.backup()
	if b.Err != nil {
		return nil, b.Err
	}
	old := b.Backup.Annotations
	b.Backup.Annotations = map[string]string{}
	maps.Copy(b.Backup.Annotations, old)
	if edit(&b.Backup); maps.Equal(old, b.Backup.Annotations) {
		return old, nil
	}
	rec := previous
	if rec.Object, err = setAnnotations(rec.Object, b.Backup.Annotations); err != nil {
		return nil, corruptf("the record of %q: %w", rec.Name, err)
	}
	rec.Written = c.now.after(previous.Written)
	return b.Backup.Annotations, c.storeRecord(ctx, recordWrite{kind: backupRecords, previous: previous, started: started}, rec)
}

// setAnnotations edits JSON as it is, so that fields which a newer version wrote are kept.
func setAnnotations(object json.RawMessage, annotations map[string]string) (_ json.RawMessage, err error) {
	var members, metadata map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(members["metadata"], &metadata); err != nil || metadata == nil {
		return nil, errors.New("it has no metadata")
	}
	if metadata["annotations"], err = json.Marshal(annotations); err != nil {
		return nil, err
	}
	if members["metadata"], err = json.Marshal(metadata); err != nil {
		return nil, err
	}
	return json.Marshal(members)
}
