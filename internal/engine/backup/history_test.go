package backup

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/api/v1alpha1"
	"cofferdam.dev/cofferdam/internal/engine/run"
	"cofferdam.dev/cofferdam/internal/storage/repository/repositorytest"
)

// realFiles is a directory, and the backups of it.
type realFiles struct {
	*testing.T

	env    run.Env
	dir    string
	random *rand.ChaCha8
	runs   int
}

func (f *realFiles) noise(size int) []byte {
	data := make([]byte, size)
	_, _ = f.random.Read(data)
	return data
}

func (f *realFiles) text(size int) (data []byte) {
	for len(data) < size {
		data = fmt.Appendf(data, "order %d of customer %d was shipped\n", f.random.Uint64()%1e5, f.random.Uint64()%100)
	}
	return data[:size]
}

func (f *realFiles) write(name string, data []byte) {
	require.NoError(f, os.WriteFile(filepath.Join(f.dir, name), data, 0o600))
}

func (f *realFiles) edit(name string, edit func([]byte) []byte) {
	data, err := os.ReadFile(filepath.Join(f.dir, name))
	require.NoError(f, err)
	f.write(name, edit(data))
}

func (f *realFiles) each(do func(name string)) {
	entries, err := os.ReadDir(f.dir)
	require.NoError(f, err)
	for _, e := range entries {
		do(e.Name())
	}
}

func (f *realFiles) remove(name string) { require.NoError(f, os.Remove(filepath.Join(f.dir, name))) }

func (f *realFiles) backUp(schedule string) []v1alpha1.SharpChange {
	f.runs++
	b := &v1alpha1.Backup{}
	b.Name, b.Labels = fmt.Sprint("run-", f.runs), map[string]string{v1alpha1.ScheduleLabel: schedule}
	report, err := Files(f.Context(), f.env, b, f.dir)
	require.NoError(f, err)
	require.Equal(f, report.SharpChanges, b.Status.SharpChanges)
	return report.SharpChanges
}

func TestAttacksOnRealFilesAreNoticed(t *testing.T) {
	// A workload is called before each backup.
	workloads := map[string]func(*realFiles){
		"database": func(f *realFiles) {
			if f.runs == 0 {
				f.write("db", f.text(2<<20))
			}
			f.edit("db", func(data []byte) []byte {
				for range 10 {
					copy(data[f.random.Uint64()%256*8192:], f.text(8192))
				}
				return data
			})
		},
		"media": func(f *realFiles) {
			for i := range max(1, 20-20*f.runs) {
				f.write(fmt.Sprintf("%d-%d.jpg", f.runs, i), f.noise(20<<10))
			}
		},
		"logs": func(f *realFiles) {
			for i := range 8 {
				if name := filepath.Join(f.dir, fmt.Sprint("log.", 7-i)); f.runs == 0 {
					f.write(filepath.Base(name), f.text(50<<10))
				} else if i > 0 {
					require.NoError(f, os.Rename(name, filepath.Join(f.dir, fmt.Sprint("log.", 8-i))))
				}
			}
			f.write("log.0", f.text(50<<10))
		},
		"cache": func(f *realFiles) {
			f.each(f.remove)
			for i := range 20 {
				f.write(fmt.Sprintf("%d-%d", f.runs, i), f.text(10<<10))
			}
		},
	}
	attacks := map[string]func(f *realFiles, name string){
		"encrypt": func(f *realFiles, name string) {
			f.edit(name, func(data []byte) []byte { return f.noise(len(data) + 256) })
		},
		"encrypt and rename": func(f *realFiles, name string) {
			f.edit(name, func(data []byte) []byte { return f.noise(len(data)) })
			require.NoError(f, os.Rename(filepath.Join(f.dir, name), filepath.Join(f.dir, name+".locked")))
		},
		"encrypt in stripes": func(f *realFiles, name string) {
			f.edit(name, func(data []byte) []byte {
				for at := 0; at < len(data); at += 4096 {
					copy(data[at:], f.noise(1024))
				}
				return data
			})
		},
		"wipe": (*realFiles).remove,
	}
	for workload, work := range workloads {
		for attack, strike := range attacks {
			t.Run(workload+", "+attack, func(t *testing.T) {
				t.Parallel()
				f := &realFiles{T: t, env: run.Env{Repo: repositorytest.New(t), ClusterName: "here"}, dir: t.TempDir(), random: rand.NewChaCha8([32]byte{})}
				for range 4 {
					work(f)
					require.Empty(t, f.backUp("nightly"))
				}
				work(f)
				f.each(func(name string) { strike(f, name) })
				require.Empty(t, f.backUp("other"), "it has nothing to compare with, and hides nothing")
				changes := f.backUp("nightly")
				require.Len(t, changes, 1)
				require.Equal(t, "run-4", changes[0].LastBefore.Name)
				require.Empty(t, f.backUp("nightly"))
			})
		}
	}
}
