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
	yamlnode "go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/kube"
)

// maxAliasedSize limits what YAML aliases add to one document of a manifest.
const maxAliasedSize = 16 << 20

// Edit changes one object of a release, or returns false to take it out of the release.
type Edit func(*unstructured.Unstructured) (keep bool)

var (
	documentStart   = regexp.MustCompile(`(?m)^---`)
	leadingComments = regexp.MustCompile(`\A([ \t]*(#.*)?\r?\n)*`)
)

// EditObjects edits what the revision installed, and its hooks.
func (r *Record) EditObjects(edit Edit) error {
	manifest, err := editManifest(r.get("manifest"), edit)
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
			after, err := editManifest(before, edit)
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

// aliasesFit reports whether what a document's YAML aliases stand for is within maxAliasedSize.
// The parser counts aliases, but not the length of what they repeat.
func aliasesFit(document string) bool {
	var root yamlnode.Node
	if !strings.Contains(document, "&") || !strings.Contains(document, "*") || yamlnode.Unmarshal([]byte(document), &root) != nil {
		return true
	}
	const nodeSize = 64
	left := maxAliasedSize
	var fits func(n *yamlnode.Node, aliased bool) bool
	fits = func(n *yamlnode.Node, aliased bool) bool {
		if n.Alias != nil {
			n, aliased = n.Alias, true
		}
		if aliased {
			left -= nodeSize + len(n.Value)
		}
		for _, child := range n.Content {
			if left < 0 || !fits(child, aliased) {
				return false
			}
		}
		return left >= 0
	}
	return fits(&root, false)
}

// editManifest keeps the text of each YAML document that edit leaves alone.
func editManifest(manifest string, edit Edit) (string, error) {
	var kept []string
	for _, document := range documentStart.Split(manifest, -1) {
		if !aliasesFit(document) {
			return "", fmt.Errorf("the aliases in document %d of its Helm manifest pass the limit of %d MiB", len(kept), maxAliasedSize>>20)
		}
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
			if data, err = yaml.Marshal(obj.Object); err != nil {
				return "", err
			}
			document = cmp.Or(leadingComments.FindString(document), "\n") + string(data)
		}
		kept = append(kept, document)
	}
	return strings.Join(kept, "---"), nil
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
