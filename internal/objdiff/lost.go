package objdiff

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Lost returns the paths of the values of sent that answer lacks or has changed. What answer
// adds, such as defaults and injected containers, does not count. No value is given away.
func Lost(sent, answer *unstructured.Unstructured) []string {
	return lost("", sent.Object, answer.Object)
}

func lost(path string, sent, answer any) (paths []string) {
	switch sent := sent.(type) {
	case nil:
	case map[string]any:
		fields, _ := answer.(map[string]any)
		for _, key := range slices.Sorted(maps.Keys(sent)) {
			paths = append(paths, lost(strings.TrimPrefix(path+"."+key, "."), sent[key], fields[key])...)
		}
	case []any:
		items, _ := answer.([]any)
		paths = lostItems(path, sent, items)
	default:
		if sent != answer {
			paths = []string{path}
		}
	}
	return paths
}

// lostItems looks for the items in order, with any others between them.
func lostItems(path string, sent, answer []any) (paths []string) {
	for i, item := range sent {
		at := fmt.Sprintf("%s[%d]", path, i)
		switch match := slices.IndexFunc(answer, func(other any) bool { return len(lost(at, item, other)) == 0 }); {
		case match >= 0:
			answer = answer[match+1:]
		case len(answer) == len(sent)-i:
			paths, answer = append(paths, lost(at, item, answer[0])...), answer[1:]
		default:
			paths = append(paths, at)
		}
	}
	return paths
}
