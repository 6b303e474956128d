package helm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/kube"
)

// Edit changes one object of a release, or returns false to take it out of the release.
type Edit func(*unstructured.Unstructured) (keep bool)

var (
	documentStart   = regexp.MustCompile(`(?m)^---`)
	leadingComments = regexp.MustCompile(`\A([ \t]*(#.*)?\r?\n)*`)
)

// EditObjects edits what the revision installed, and its hooks.
func (r *Record) EditObjects(edit Edit) error {
	var used budget
	manifest, err := editManifest(&used, r.get("manifest"), edit)
	if err != nil {
		return err
	}
	r.set("manifest", manifest)
	hooks := gjson.Get(r.json, "hooks")
	if !hooks.IsArray() {
		return nil
	}
	// The list is replaced once, as each change copies the whole record.
	var kept []byte
	changed := false
	for _, hook := range hooks.ForEach {
		text := hook.Raw
		if before := hook.Get("manifest").Str; before != "" {
			after, err := editManifest(&used, before, edit)
			if err != nil {
				return err
			}
			changed = changed || after != before
			if after == "" {
				continue
			}
			if after != before {
				text, _ = sjson.Set(text, "manifest", after)
			}
		}
		kept = append(append(kept, text...), ',')
	}
	if changed {
		r.json, _ = sjson.SetRaw(r.json, "hooks", "["+strings.TrimSuffix(string(kept), ",")+"]")
	}
	return nil
}

// EditValues changes the strings among the values that the user supplied, which an upgrade reuses.
// It reads them in one pass, however many and deep they are.
func (r *Record) EditValues(edit func(key, value string) string) {
	config := gjson.Get(r.json, "config").Raw
	decoder := json.NewDecoder(strings.NewReader(config))
	decoder.UseNumber()
	var out []byte
	copied := 0
	var walk func(key string) bool
	walk = func(key string) bool {
		start := int(decoder.InputOffset())
		token, err := decoder.Token()
		switch token := token.(type) {
		case string:
			if edited := edit(key, token); edited != token {
				start += strings.IndexByte(config[start:], '"')
				quoted, _ := json.Marshal(edited) // A string always can be.
				out = append(append(out, config[copied:start]...), quoted...)
				copied = int(decoder.InputOffset())
			}
		case json.Delim:
			for decoder.More() {
				if token == '{' {
					name, _ := decoder.Token() // If this fails, so does the next.
					key, _ = name.(string)
				}
				if !walk(key) {
					return false
				}
			}
			_, err = decoder.Token()
		}
		return err == nil
	}
	if walk("") && copied > 0 {
		r.json, _ = sjson.SetRaw(r.json, "config", string(out)+config[copied:])
	}
}

// editManifest keeps the text of each YAML document that edit leaves alone.
func editManifest(used *budget, manifest string, edit Edit) (string, error) {
	documents, err := used.split(manifest)
	if err != nil {
		return "", err
	}
	var kept []string
	for _, document := range documents {
		data, err := yaml.YAMLToJSON([]byte(document))
		if err == nil && !gjson.ParseBytes(data).IsObject() {
			kept = append(kept, document) // only comments
			continue
		}
		var obj *unstructured.Unstructured
		if err == nil {
			obj, err = kube.ParseObject(string(data)).Unstructured()
		}
		if err != nil {
			// The parser's message may quote a Secret.
			return "", fmt.Errorf("document %d of its Helm manifest is not YAML", len(kept))
		}
		before := obj.DeepCopy()
		if !editObjectOrList(obj, edit) {
			continue
		}
		if !reflect.DeepEqual(before, obj) {
			if data, err = encode(used, obj); err != nil {
				return "", err
			}
			document = cmp.Or(leadingComments.FindString(document), "\n") + string(data)
		}
		kept = append(kept, document)
	}
	return strings.Join(kept, "---"), nil
}

// encode falls back on JSON, which is YAML too.
func encode(used *budget, obj *unstructured.Unstructured) ([]byte, error) {
	if used.mayIndent(obj.Object) {
		return yaml.Marshal(obj.Object)
	}
	data, err := json.Marshal(obj.Object)
	return append(data, '\n'), err
}

func editObjectOrList(obj *unstructured.Unstructured, edit Edit) (keep bool) {
	items, isList := obj.Object["items"].([]any)
	if !isList || !strings.HasSuffix(obj.GetKind(), "List") {
		return edit(obj)
	}
	kept := []any{}
	for _, item := range items {
		fields, _ := item.(map[string]any)
		if member := (&unstructured.Unstructured{Object: fields}); fields != nil && edit(member) {
			kept = append(kept, member.Object)
		}
	}
	obj.Object["items"] = kept
	return true
}
