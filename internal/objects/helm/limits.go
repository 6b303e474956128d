package helm

import (
	"fmt"
	"strings"

	yamlnode "go.yaml.in/yaml/v3"
)

// The limits on the YAML in a record. A mark is one of the characters that a further value needs, so that
// counting them bounds the parser's memory and time before it starts. docs/reference/deployment-tools.md states them.
const (
	marks = ",:-?[{"

	maxDocumentSize, maxDocumentMarks = 8 << 20, 300_000
	// These are for the manifest and the hooks together.
	maxDocuments      = 50_000
	maxSize, maxMarks = 32 << 20, 3_000_000
	maxAliasedSize    = 16 << 20
	maxIndentation    = 64 << 20
)

// budget is what a record's YAML has used of the limits.
type budget struct{ documents, size, marks, aliased, indentation int }

// split returns the documents of a manifest.
func (b *budget) split(manifest string) ([]string, error) {
	if b.size += len(manifest); b.size > maxSize {
		return nil, fmt.Errorf("its Helm manifests pass the limit of %d MiB", maxSize>>20)
	}
	documents := documentStart.Split(manifest, maxDocuments+2)
	if b.documents += len(documents); len(documents) > 0 && documents[0] == "" {
		b.documents--
	}
	if b.documents > maxDocuments {
		return nil, fmt.Errorf("its Helm manifests pass the limit of %d documents", maxDocuments)
	}
	for i, document := range documents {
		n := 0
		for _, mark := range marks {
			n += strings.Count(document, string(mark))
		}
		switch b.marks += n; {
		case len(document) > maxDocumentSize || n > maxDocumentMarks:
			return nil, fmt.Errorf("document %d of its Helm manifest passes the limit of %d MiB or %d marks of punctuation", i, maxDocumentSize>>20, maxDocumentMarks)
		case b.marks > maxMarks:
			return nil, fmt.Errorf("its Helm manifests pass the limit of %d marks of punctuation", maxMarks)
		case !b.aliasesFit(document):
			return nil, fmt.Errorf("the aliases in its Helm manifests pass the limit of %d MiB", maxAliasedSize>>20)
		}
	}
	return documents, nil
}

// aliasesFit reports whether what a document's YAML aliases stand for is within what is left.
// The parser counts aliases, but not the length of what they repeat.
func (b *budget) aliasesFit(document string) bool {
	var root yamlnode.Node
	if !strings.Contains(document, "&") || !strings.Contains(document, "*") || yamlnode.Unmarshal([]byte(document), &root) != nil {
		return true
	}
	const nodeSize = 64
	var fits func(n *yamlnode.Node, aliased bool) bool
	fits = func(n *yamlnode.Node, aliased bool) bool {
		if n.Alias != nil {
			n, aliased = n.Alias, true
		}
		if aliased {
			b.aliased += nodeSize + len(n.Value)
		}
		for _, child := range n.Content {
			if b.aliased > maxAliasedSize || !fits(child, aliased) {
				return false
			}
		}
		return b.aliased <= maxAliasedSize
	}
	return fits(&root, false)
}

// mayIndent reports whether a value can be written as YAML, which indents each line by its depth.
func (b *budget) mayIndent(value any) bool {
	var walk func(value any, depth int)
	walk = func(value any, depth int) {
		b.indentation += 2 * depth
		switch value := value.(type) {
		case string: // A line may break at any space.
			b.indentation += 2 * depth * (strings.Count(value, " ") + strings.Count(value, "\n") + strings.Count(value, "\u2028") + strings.Count(value, "\u2029"))
		case []any:
			for _, item := range value {
				walk(item, depth+1)
			}
		case map[string]any:
			for key, item := range value {
				walk(key, depth+1)
				walk(item, depth+1)
			}
		}
	}
	walk(value, 0)
	return b.indentation <= maxIndentation
}
