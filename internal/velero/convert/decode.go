package convert

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// advice explains settings that have no equivalent. It is keyed by their path, in lower case and without list indexes.
var advice = map[string]string{
	"spec.template.volumesnapshotlocations": "cloud-native snapshots are not supported; those volumes get CSI snapshots or are copied live",
	"spec.template.datamover":               "there is one mover, and no plugins",
	"spec.template.backuptype":              "every backup is complete, and uploads only what is new",

	"spec.config.checksumalgorithm":           "not needed, as a store that refuses CRC32C gets MD5",
	"spec.config.insecureskiptlsverify":       "certificates are always checked; give the store's as objectStorage.caCert",
	"spec.config.kmskeyname":                  encryptedAlready,
	"spec.config.customerkeyencryptionfile":   encryptedAlready,
	"spec.config.customerkeyencryptionsecret": encryptedAlready,
	"spec.config.storageaccountkeyenvvar":     "the key must be AZURE_STORAGE_ACCOUNT_ACCESS_KEY in the credentials file",

	"loadconcurrency.pernodeconfig":  "mover.perNode is the same for all nodes",
	"loadaffinity":                   "the scheduler places movers; a location's mover.tolerations admit them to tainted nodes",
	"cachepvc.residentthresholdinmb": "every mover gets a cache volume if there is a cache",
	"privilegedfsbackup":             "not needed, as a mover gets the rights that its volume takes",
	"podlabels":                      "give them to `cofferdam install`, as its pod labels",
	"podannotations":                 "give them to `cofferdam install`, as its pod annotations",
}

const encryptedAlready = "everything is encrypted before it is uploaded; set the bucket's default encryption if that is required too"

var index = regexp.MustCompile(`\[\d+\]`)

// decode parses text into a T, whose fields are the settings that have an
// equivalent. It adds a note for each other setting.
func decode[T any](c *converter, m Manifest, path string, text []byte) (*T, error) {
	value := new(T)
	if len(text) == 0 {
		return nil, fmt.Errorf("%s has no %s", m, path)
	}
	if err := json.Unmarshal(text, value); err != nil {
		return nil, fmt.Errorf("%s: %s", m, explainJSON(err))
	}
	trimStrings(reflect.ValueOf(value))
	eachUnknown(gjson.ParseBytes(text), reflect.TypeFor[T](), path, func(path, hint string) {
		if known := advice[strings.ToLower(index.ReplaceAllString(path, ""))]; known != "" {
			hint = known
		}
		c.notef(NoEquivalent, m.String()+" "+path, "%s", hint)
	})
	return value, nil
}

// explainJSON words a decoding error without the names of Go types.
func explainJSON(err error) string {
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	switch {
	case !ok:
		return err.Error()
	case mismatch.Field == "":
		return "it must be a mapping of keys to values, not a " + mismatch.Value
	case mismatch.Type.Kind() == reflect.String:
		return fmt.Sprintf("%s must be text, not a %s; put quotes around it", mismatch.Field, mismatch.Value)
	default:
		return fmt.Sprintf("%s cannot be a %s", mismatch.Field, mismatch.Value)
	}
}

// eachUnknown visits the keys whose value is not empty and that t has no field for.
func eachUnknown(value gjson.Result, t reflect.Type, path string, visit func(path, hint string)) {
	switch {
	case t.Kind() == reflect.Pointer:
		eachUnknown(value, t.Elem(), path, visit)
	case t.Kind() == reflect.Slice && value.IsArray():
		for i, item := range value.Array() {
			eachUnknown(item, t.Elem(), fmt.Sprintf("%s[%d]", path, i), visit)
		}
	case t.Kind() == reflect.Struct && value.IsObject():
		for key, member := range value.ForEach {
			at := strings.TrimPrefix(path+"."+key.Str, ".")
			if field, names := fieldOf(t, key.Str); field != nil {
				eachUnknown(member, field, at, visit)
			} else if !isBlank(member) {
				visit(at, strings.Trim(badinput.Nearest(key.Str, names), " ()"))
			}
		}
	}
}

// fieldOf returns the type of the field for a JSON key. If there is none, it returns the valid keys.
func fieldOf(t reflect.Type, key string) (_ reflect.Type, names []string) {
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous:
			inner, more := fieldOf(field.Type, key)
			if names = append(names, more...); inner != nil {
				return inner, nil
			}
		case strings.EqualFold(name, key):
			return field.Type, nil
		default:
			names = append(names, name)
		}
	}
	return nil, names
}

func isBlank(value gjson.Result) bool {
	switch {
	case value.IsArray():
		return len(value.Array()) == 0
	case value.IsObject():
		return len(value.Map()) == 0
	default:
		return value.String() == ""
	}
}

// trimStrings trims the spaces around a struct's string fields. Lists, such as commands, stay as they are.
func trimStrings(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		trimStrings(v.Elem())
	case reflect.Struct:
		for i := range v.NumField() {
			trimStrings(v.Field(i))
		}
	case reflect.String:
		if v.CanSet() {
			v.SetString(strings.TrimSpace(v.String()))
		}
	}
}
