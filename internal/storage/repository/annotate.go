package repository

import (
	"context"
	"encoding/json"
)

// AnnotateBackup sets an annotation of the Backup in a record, or removes it if value is empty.
func (c *catalog) AnnotateBackup(ctx context.Context, uid, key, value string) error {
	started := c.now()
	previous, err := c.record(ctx, backupRecords, uid)
	if err != nil {
		return err
	}
	b := previous.backup()
	if old, set := b.Backup.Annotations[key]; b.Err != nil || old == value && set == (value != "") {
		return b.Err
	}
	rec := previous
	if rec.Object, err = setMember(rec.Object, value, "metadata", "annotations", key); err != nil {
		return corruptf("the record of %q: %w", rec.Name, err)
	}
	rec.Written = c.now.after(previous.Written)
	return c.storeRecord(ctx, recordWrite{kind: backupRecords, previous: previous, started: started}, rec)
}

// setMember edits JSON as it is, so that fields which a newer version wrote are kept.
func setMember(object json.RawMessage, value string, path ...string) (_ json.RawMessage, err error) {
	members := map[string]json.RawMessage{}
	if len(object) > 0 && string(object) != "null" {
		if err := json.Unmarshal(object, &members); err != nil {
			return nil, err
		}
	}
	switch key := path[0]; {
	case len(path) > 1:
		members[key], err = setMember(members[key], value, path[1:]...)
	case value == "":
		delete(members, key)
	default:
		members[key], err = json.Marshal(value)
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(members)
}
