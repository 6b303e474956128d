package userfile

import (
	"encoding/base64"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"

	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"

	"cofferdam.dev/cofferdam/internal/badinput"
)

// Literal is a value kept as it was written, spaces included. A list or mapping
// in its place becomes JSON text.
type Literal string

// Decode reads one YAML or JSON document, bare or as the only key of a ConfigMap manifest, into a struct with json
// tags. Keys match in any letter case, and strings lose surrounding spaces. Errors are marked as bad input.
func Decode[T any](text string) (*T, error) {
	root, err := parse(text)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	where := ""
	if kind := lookup(root, "kind"); kind != nil || lookup(root, "apiVersion") != nil {
		if kind == nil || !strings.EqualFold(strings.TrimSpace(kind.Value), "ConfigMap") {
			return nil, badinput.Errorf(`this looks like a Kubernetes manifest, but only one with "kind: ConfigMap" can hold rules`)
		}
		where = "in the ConfigMap's data: "
		root, err = unwrapConfigMap(root)
	}
	out := new(T)
	if err == nil {
		err = decode(root, reflect.ValueOf(out).Elem(), "the document")
	}
	if err != nil {
		return nil, badinput.Errorf("%s%w", where, err)
	}
	return out, nil
}

// ToJSON converts a fragment of a Kubernetes object, typing its values as kubectl does.
func ToJSON(text string) ([]byte, error) {
	root, err := parse(text)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	data, err := nodeToJSON(root)
	return data, badinput.Mark(err)
}

// Manifests is ToJSON for a file of any number of documents. The limits are for all of them together.
func Manifests(text string) (manifests [][]byte, err error) {
	docs, err := documents(text)
	if err != nil {
		return nil, badinput.Mark(err)
	}
	var limits expander
	for _, doc := range docs {
		root, err := limits.expand(doc.Content[0], 0)
		if err != nil {
			return nil, badinput.Mark(err)
		}
		data, err := nodeToJSON(root)
		if err != nil {
			return nil, badinput.Errorf("the document at line %d: %w", doc.Line, err)
		}
		manifests = append(manifests, data)
	}
	return manifests, nil
}

func nodeToJSON(n *yaml.Node) ([]byte, error) {
	spellOutNulls(n)
	text, err := yaml.Marshal(n)
	if err != nil {
		return nil, err
	}
	data, err := kubeyaml.YAMLToJSONStrict(text)
	// Keys of different types can become one string, and chance would decide between their values.
	if err == nil && keysInJSON(gjson.ParseBytes(data)) < keysInYAML(n) {
		return nil, fmt.Errorf("line %d or below: two keys of one mapping mean the same, as 1 and 1.0 do (put quotes around them)", n.Line)
	}
	return data, err
}

func keysInYAML(n *yaml.Node) (keys int) {
	if n.Kind == yaml.MappingNode {
		keys = len(n.Content) / 2
	}
	for _, child := range n.Content {
		keys += keysInYAML(child)
	}
	return keys
}

func keysInJSON(value gjson.Result) (keys int) {
	if value.Type == gjson.JSON {
		value.ForEach(func(key, child gjson.Result) bool {
			if keys += keysInJSON(child); key.Type == gjson.String {
				keys++
			}
			return true
		})
	}
	return keys
}

// spellOutNulls is needed because the encoder writes `{a: }` as `{a: ""}`.
func spellOutNulls(n *yaml.Node) {
	if isNull(n) {
		n.Value = "null"
	}
	for _, child := range n.Content {
		spellOutNulls(child)
	}
}

func unwrapConfigMap(manifest *yaml.Node) (*yaml.Node, error) {
	data, binaryData := map[string]string{}, map[string][]byte{}
	if section := lookup(manifest, "data"); section != nil {
		for key, value := range entries(section) {
			if value.Kind != yaml.ScalarNode {
				return nil, fmt.Errorf(`line %d: key %q must hold text; put "|" after its colon`, key.Line, key.Value)
			}
			data[key.Value] = value.Value
		}
	}
	if section := lookup(manifest, "binaryData"); section != nil {
		for key, value := range entries(section) {
			decoded, err := base64.StdEncoding.DecodeString(value.Value)
			if err != nil {
				return nil, fmt.Errorf("line %d: key %q: %w", key.Line, key.Value, err)
			}
			binaryData[key.Value] = decoded
		}
	}
	text, err := onlyValue(data, binaryData)
	if err != nil {
		return nil, err
	}
	return parse(text)
}

func lookup(mapping *yaml.Node, name string) *yaml.Node {
	if mapping.Kind != yaml.MappingNode {
		return nil
	}
	for key, value := range entries(mapping) {
		if strings.EqualFold(strings.TrimSpace(key.Value), name) {
			return value
		}
	}
	return nil
}

// decode fills v from n. what names n in errors.
func decode(n *yaml.Node, v reflect.Value, what string) error {
	if v.Type() == reflect.TypeFor[Literal]() {
		return decodeLiteral(n, v, what)
	}
	if isNull(n) {
		return nil
	}
	switch v.Kind() {
	case reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return decode(n, v.Elem(), what)
	case reflect.Struct:
		return decodeStruct(n, v, what)
	case reflect.Map:
		return decodeMap(n, v, what)
	case reflect.Slice:
		return decodeList(n, v, what)
	case reflect.String:
		return decodeString(n, v, what)
	default:
		return fmt.Errorf("line %d: %s cannot be read into a %s", n.Line, what, v.Type())
	}
}

var shapes = map[yaml.Kind]string{
	yaml.ScalarNode:   "a single value",
	yaml.SequenceNode: "a list",
	yaml.MappingNode:  "a mapping of keys to values",
}

func expect(n *yaml.Node, kind yaml.Kind, what string) error {
	if n.Kind == kind {
		return nil
	}
	return fmt.Errorf("line %d: %s must be %s, not %s", n.Line, what, shapes[kind], shapes[n.Kind])
}

// decodeString refuses invisible characters, with which a name looks right and matches nothing.
func decodeString(n *yaml.Node, v reflect.Value, what string) error {
	text := strings.TrimSpace(n.Value)
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Cf) }) {
		return fmt.Errorf("line %d: %s holds an invisible character: %.80q", n.Line, what, text)
	}
	v.SetString(text)
	return expect(n, yaml.ScalarNode, what)
}

func decodeLiteral(n *yaml.Node, v reflect.Value, what string) error {
	switch {
	case isNull(n) && n.Value != "":
		v.SetString("null")
	case n.Kind == yaml.ScalarNode:
		v.SetString(n.Value)
	default:
		data, err := nodeToJSON(n)
		if err != nil {
			return fmt.Errorf("line %d: %s: %w", n.Line, what, err)
		}
		v.SetString(string(data))
	}
	return nil
}

func decodeStruct(n *yaml.Node, v reflect.Value, what string) error {
	if err := expect(n, yaml.MappingNode, what); err != nil {
		return err
	}
	names := make([]string, v.NumField())
	for i := range names {
		names[i], _, _ = strings.Cut(v.Type().Field(i).Tag.Get("json"), ",")
	}
	lines := map[int]int{}
	for key, value := range entries(n) {
		word := strings.TrimSpace(key.Value)
		i := slices.IndexFunc(names, func(name string) bool { return name != "" && strings.EqualFold(name, word) })
		if i < 0 {
			return fmt.Errorf("line %d: unknown key %.80q%s; %s takes %s",
				key.Line, key.Value, badinput.Nearest(word, names), what, strings.Join(names, ", "))
		}
		if first, ok := lines[i]; ok {
			return duplicateKey(key, first)
		}
		lines[i] = key.Line
		if err := decode(value, v.Field(i), names[i]); err != nil {
			return err
		}
	}
	return nil
}

func decodeMap(n *yaml.Node, v reflect.Value, what string) error {
	if err := expect(n, yaml.MappingNode, what); err != nil {
		return err
	}
	v.Set(reflect.MakeMap(v.Type()))
	lines := map[string]int{}
	for key, value := range entries(n) {
		name := strings.TrimSpace(key.Value)
		if first, ok := lines[name]; ok {
			return duplicateKey(key, first)
		}
		lines[name] = key.Line
		element := reflect.New(v.Type().Elem()).Elem()
		if err := decode(value, element, fmt.Sprintf("%q", name)); err != nil {
			return err
		}
		v.SetMapIndex(reflect.ValueOf(name).Convert(v.Type().Key()), element)
	}
	return nil
}

func decodeList(n *yaml.Node, v reflect.Value, what string) error {
	if err := expect(n, yaml.SequenceNode, what); err != nil {
		return err
	}
	v.Set(reflect.MakeSlice(v.Type(), len(n.Content), len(n.Content)))
	for i, item := range n.Content {
		if isNull(item) {
			return fmt.Errorf("line %d: an item of %s is empty", item.Line, what)
		}
		if err := decode(item, v.Index(i), "an item of "+what); err != nil {
			return err
		}
	}
	return nil
}
