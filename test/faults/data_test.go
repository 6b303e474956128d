package faults

import (
	"encoding/hex"
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// contents is what a directory or a namespace holds: files, or the data of ConfigMaps, by name.
type contents map[string]string

// differences names what is not the same in both.
func (c contents) differences(other contents) []string {
	var names []string
	for name, data := range c {
		if theirs, ok := other[name]; !ok || theirs != data {
			names = append(names, name)
		}
	}
	for name := range other {
		if _, ok := c[name]; !ok {
			names = append(names, name)
		}
	}
	return slices.Sorted(slices.Values(names))
}

// newPool returns the few texts that all of a schedule's files are drawn from. Backups therefore
// keep finding data that an earlier one stored, which may be deleted or half pruned by then.
func newPool(random *rand.Rand) []string {
	pool := []string{""}
	for _, size := range []int{10, 100, 1000, 5000, 20_000, 50_000, 100_000, 200_000, 400_000} {
		data := make([]byte, size)
		for i := range data {
			data[i] = byte(random.Uint32())
		}
		pool = append(pool, string(data))
	}
	return pool
}

// directory is a source of backups that changes a little between them.
type directory struct {
	path  string
	files contents
}

func (w *world) changeFiles(d *directory) contents {
	for range 4 {
		name := fmt.Sprintf("dir%d/file%d", w.random.IntN(2), w.random.IntN(3))
		d.files[name] = w.pool[w.random.IntN(len(w.pool))]
		path := filepath.Join(d.path, name)
		require.NoError(w.t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(w.t, os.WriteFile(path, []byte(d.files[name]), 0o644))
	}
	return maps.Clone(d.files)
}

func readFiles(root string) (contents, error) {
	files := contents{}
	return files, filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[strings.TrimPrefix(path, root+"/")] = string(data)
		return err
	})
}

const dataKey = "data"

func (w *world) changeObjects() contents {
	ctx, core := w.t.Context(), servers.cluster.Client.CoreV1()
	if len(w.objects) == 0 {
		_, err := core.Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: w.name}}, metav1.CreateOptions{})
		require.NoError(w.t, err)
	}
	for range 3 {
		name, text := fmt.Sprintf("object%d", w.random.IntN(5)), w.pool[w.random.IntN(5)]
		object := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name}, Data: map[string]string{dataKey: hex.EncodeToString([]byte(text))}}
		var err error
		if _, exists := w.objects[name]; exists {
			_, err = core.ConfigMaps(w.name).Update(ctx, object, metav1.UpdateOptions{})
		} else {
			_, err = core.ConfigMaps(w.name).Create(ctx, object, metav1.CreateOptions{})
		}
		require.NoError(w.t, err)
		w.objects[name] = object.Data[dataKey]
	}
	return maps.Clone(w.objects)
}

func (w *world) readObjects(namespace string) (contents, error) {
	list, err := servers.cluster.Client.CoreV1().ConfigMaps(namespace).List(w.t.Context(), metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	objects := contents{}
	for _, object := range list.Items {
		objects[object.Name] = object.Data[dataKey]
	}
	return objects, nil
}
