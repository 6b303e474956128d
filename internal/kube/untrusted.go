package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"regexp"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// hugeExponent makes a quantity whose parsing does not end. It also fits harmless text, such as a commit's hash.
var hugeExponent = regexp.MustCompile(`([\d.][eE][+-]?)\d(\d{3})`)

// HasHugeExponent reports whether JSON may have such a quantity, written out or escaped.
func HasHugeExponent(text []byte) bool {
	return hugeExponent.Match(text) || bytes.Contains(text, []byte(`\u00`))
}

// Vet prepares JSON that no API server has seen for decoding into probe's type, and spoils probe.
// What it returns has each key once, so that every reader takes it alike, and no quantity that would hang its reader.
func Vet(text []byte, probe any) ([]byte, error) {
	var tree any
	if err := utiljson.Unmarshal(text, &tree); err != nil {
		return nil, err
	}
	text, err := json.Marshal(tree)
	if err != nil {
		return nil, err
	}
	// A letter in the exponent harms no string, but a quantity refuses it at once.
	if err := json.Unmarshal(hugeExponent.ReplaceAll(text, []byte("${1}a${2}")), probe); err != nil {
		return nil, fmt.Errorf("a field has a value that it cannot have: %w", err)
	}
	return text, nil
}

// DecodeUntrusted decodes JSON that no API server has seen.
func DecodeUntrusted[T any](text []byte) (*T, error) {
	text, err := Vet(text, new(T))
	if err != nil {
		return nil, err
	}
	typed := new(T)
	return typed, json.Unmarshal(text, typed)
}
