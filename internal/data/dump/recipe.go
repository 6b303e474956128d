// Package dump streams what a command in a pod prints into the repository, and back into a command that loads it.
package dump

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/badinput"
)

// K8up's annotations.
const (
	k8upCommand   = "k8up.io/backupcommand"
	k8upContainer = "k8up.io/backupcommand-container"
	k8upExtension = "k8up.io/file-extension"
)

// Recipe says how a pod's dump is taken and loaded. It is stored with the dump, and never shown, since commands may hold passwords.
type Recipe struct {
	// Database is empty for a command of the user's.
	Database  v1alpha1.Database `json:"database,omitempty"`
	Container string            `json:"container"`
	// File is the dump's name in its snapshot.
	File string `json:"file"`
	// LoadCommand is the value of v1alpha1.LoadCommandAnnotation.
	LoadCommand string `json:"loadCommand,omitempty"`
	// Oplog says that a dump of MongoDB has the changes that were made meanwhile.
	Oplog bool `json:"oplog,omitempty"`

	// OncePerOwner is K8up's rule: one pod's dump serves for all the pods of its owner.
	OncePerOwner bool `json:"-"`
	command      command
}

// Annotated reports whether a pod with these annotations asks for a dump.
func Annotated(annotations map[string]string) bool {
	return strings.TrimSpace(annotations[v1alpha1.DumpAnnotation]+annotations[v1alpha1.DumpCommandAnnotation]+annotations[k8upCommand]) != ""
}

var fileExtension = regexp.MustCompile(`^[\w.-]{1,40}$`)

// RecipeOf reads the annotations of a pod that asks for a dump.
func RecipeOf(pod *corev1.Pod) (r Recipe, err error) {
	value := func(key string) string { return strings.TrimSpace(pod.Annotations[key]) }
	r = Recipe{Container: value(v1alpha1.DumpContainerAnnotation), File: "dump", LoadCommand: value(v1alpha1.LoadCommandAnnotation)}
	switch database, own := value(v1alpha1.DumpAnnotation), value(v1alpha1.DumpCommandAnnotation); {
	case database != "" && own != "":
		return r, fmt.Errorf("the pod has both %s and %s: remove one", v1alpha1.DumpAnnotation, v1alpha1.DumpCommandAnnotation)
	case database != "":
		b, known := builtIns[v1alpha1.Database(database)]
		if !known {
			var names []string
			for _, name := range slices.Sorted(maps.Keys(builtIns)) {
				names = append(names, string(name))
			}
			return r, fmt.Errorf("annotation %s: %.40q is none of %s%s; %s dumps any other", v1alpha1.DumpAnnotation,
				database, strings.Join(names, ", "), badinput.Nearest(database, names), v1alpha1.DumpCommandAnnotation)
		}
		r.Database, r.File, r.command = v1alpha1.Database(database), b.file, b.run("connect; dump")
		r.Container = cmp.Or(r.Container, b.containerIn(pod))
	case own != "":
		if r.command, err = parseCommand(v1alpha1.DumpCommandAnnotation, own); err != nil {
			return r, err
		}
	default:
		r.command, r.OncePerOwner = command{words: splitAsK8up(pod.Annotations[k8upCommand])}, true
		r.Container = cmp.Or(r.Container, value(k8upContainer))
		if extension := value(k8upExtension); fileExtension.MatchString(extension) {
			r.File += extension
		}
	}
	if r.LoadCommand != "" {
		if _, err := parseCommand(v1alpha1.LoadCommandAnnotation, r.LoadCommand); err != nil {
			return r, err
		}
	}
	r.Container = cmp.Or(r.Container, pod.Spec.Containers[0].Name)
	if !slices.ContainsFunc(slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers), func(c corev1.Container) bool { return c.Name == r.Container }) {
		return r, fmt.Errorf("the pod has no container %.80q", r.Container)
	}
	return r, nil
}

// Loadable reports whether there is a way to load the dump.
func (r Recipe) Loadable() bool { return r.Database != "" || r.LoadCommand != "" }

// parseCommand takes a JSON array, or else code for the shell.
func parseCommand(key, text string) (command, error) {
	if strings.ContainsRune(text, 0) {
		return command{}, fmt.Errorf("annotation %s holds a NUL character", key)
	}
	if !startsArray.MatchString(text) {
		// Otherwise `dump | gzip` would succeed whatever became of the dump.
		return inShell("if (set -o pipefail) 2>/dev/null; then set -o pipefail; fi\n" + text), nil
	}
	var words []string
	if json.Unmarshal([]byte(text), &words) != nil || len(words) == 0 || words[0] == "" {
		return command{}, errors.New("annotation " + key + ` must be code for sh, or a JSON array such as ["cat", "/data/file"]`)
	}
	return command{words: words}, nil
}

// startsArray tells JSON from the shell's `[ -f file ]`.
var startsArray = regexp.MustCompile(`^\[(\S|\s*"[^"]*"\s*(,|\]$))`)

// splitAsK8up splits at spaces and tabs. A quote counts only at the start of a word, and nothing is escaped.
func splitAsK8up(text string) (words []string) {
	for {
		if text = strings.TrimLeft(text, " \t"); text == "" {
			return words
		}
		var word string
		if quote := text[:1]; quote == `"` || quote == "'" {
			word, text, _ = strings.Cut(text[1:], quote)
		} else if end := strings.IndexAny(text, " \t"); end >= 0 {
			word, text = text[:end], text[end:]
		} else {
			word, text = text, ""
		}
		words = append(words, word)
	}
}
