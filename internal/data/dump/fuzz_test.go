package dump

import (
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"cofferdam.dev/cofferdam/api/v1alpha1"
)

func FuzzRecipe(f *testing.F) {
	f.Add("postgres", "", "", "", "")
	f.Add("", `["cat", "/data/file"]`, "[ -d /data ] && cat > /data/file", "", "")
	f.Add("", "", "", `sh -c "pg_dump app"`, ".sql")
	f.Fuzz(func(t *testing.T, database, own, load, k8up, extension string) {
		pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "app"}}}}
		pod.Annotations = map[string]string{
			v1alpha1.DumpAnnotation: database, v1alpha1.DumpCommandAnnotation: own, v1alpha1.LoadCommandAnnotation: load,
			k8upCommand: k8up, k8upExtension: extension,
		}
		if !Annotated(pod.Annotations) {
			return
		}
		if r, err := RecipeOf(pod); err == nil {
			require.NotEmpty(t, r.command.words)
			require.Equal(t, "app", r.Container)
			require.Regexp(t, `^\w[\w.-]*$`, r.File, "the dump's name is no path")
		}
	})
}
