package backup

import (
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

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

// changesIn judges the backups of a series, a day apart, and returns their sharp changes.
func changesIn(backups ...*execution) (found []string) {
	var s series
	for i, r := range backups {
		r.series, r.backup = s, &v1alpha1.Backup{}
		r.backup.Name, r.backup.Status.StartTimestamp = fmt.Sprint(i), new(metav1.Date(2025, 1, 1+i, 0, 0, 0, 0, time.UTC))
		history, changes := s.history.Next(r.observed())
		s.history = history
		for _, c := range changes {
			found = append(found, c.Source+" after "+c.LastBefore.Name)
		}
	}
	return found
}

func TestAFailureThatLastsHidesNoWipe(t *testing.T) {
	objects := func(count int64, unlisted ...string) *execution {
		r := &execution{lasting: map[string]int64{"shop": count}}
		for _, resource := range unlisted {
			r.report.Objects = append(r.report.Objects, v1alpha1.ObjectResult{ObjectRef: v1alpha1.ObjectRef{Resource: resource}, Outcome: v1alpha1.OutcomeFailed})
		}
		return r
	}
	require.Empty(t, changesIn(objects(40), objects(2, "secrets"), objects(2, "secrets"), objects(40)))
	require.Equal(t, []string{"namespace shop after 1"}, changesIn(objects(40), objects(40, "*.example.com"), objects(2, "*.example.com")))

	incomplete := func(bytes int64) *execution {
		return &execution{report: v1alpha1.Report{Volumes: []v1alpha1.VolumeResult{{
			Namespace: "shop", Claim: "data", Snapshot: "s", Bytes: bytes, Outcome: v1alpha1.OutcomeFailed, Reason: v1alpha1.ReasonIncomplete,
		}}}}
	}
	require.Equal(t, []string{"volume shop/data after 0"}, changesIn(incomplete(1<<30), incomplete(0)))
}

func TestADumpThatShrinksIsNoticed(t *testing.T) {
	dumps := func(sizes ...int64) *execution {
		r := &execution{}
		for i, size := range sizes {
			r.report.Dumps = append(r.report.Dumps, v1alpha1.DumpResult{
				Namespace: "shop", Pod: fmt.Sprint("db-", i), Workload: v1alpha1.ObjectRef{Resource: "statefulsets.apps", Name: "db"}, Snapshot: "s", Bytes: size,
			})
		}
		return r
	}
	const full = 1 << 30
	require.Empty(t, changesIn(dumps(full, full, full, full), dumps(full), dumps(), dumps(full)))
	require.Equal(t, []string{"dump shop/db after 0"}, changesIn(dumps(full), dumps(), dumps(900)))

	failed := dumps(900, 0)
	failed.report.Dumps[1].Snapshot, failed.report.Dumps[1].Outcome = "", v1alpha1.OutcomeFailed
	require.Empty(t, changesIn(dumps(900, full), failed, dumps(900, full)))
}
