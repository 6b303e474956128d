package archive

import "strings"

// Part says which of a backup's objects a path in its snapshot holds. An empty field means all of them.
type Part struct {
	// Resource is plural[.group].
	Resource  string `json:"resource,omitempty"`
	Namespace string `json:"namespace,omitempty"`
}

func (p Part) String() string {
	switch {
	case p.Resource == "":
		return "all its objects"
	case p.Namespace == "":
		return p.Resource
	}
	return p.Resource + " in namespace " + p.Namespace
}

// PartAt returns the Part stored at a path in a backup's snapshot, or false if the
// path has no bearing on the objects, as with the log.
func PartAt(path string) (Part, bool) {
	dir, below, _ := strings.Cut(path, "/")
	if path != "" && path != resourcesFile && dir != objectsDir {
		return Part{}, false
	}
	resource, stream, _ := strings.Cut(below, "/")
	_, namespace, _ := parseStreamName(stream) // A directory has none.
	return Part{resource, namespace}, true
}
