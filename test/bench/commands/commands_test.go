// Package commands times every command: in both modes, on a small and a large input, and with the store near and far.
// Run it with `make bench-commands`.
package commands

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"cofferdam.dev/cofferdam/test/bench/gendata"
	"cofferdam.dev/cofferdam/test/testenv"
)

var (
	binary  = flag.String("cofferdam", "", "the program to measure, if not this tree's")
	far     = flag.Duration("delay", 50*time.Millisecond, "what the proxy adds to each request to the distant store")
	show    = flag.String("show", "seconds", "a table for each of: seconds, processor, requests, round-trips")
	columns = flag.String("columns", "", "measure only the columns whose titles match this regular expression")
	trace   = flag.Bool("trace", false, "print every request, with its round trip")
)

// input is what the commands work on.
type input struct {
	name                    string
	objects, files, backups int
	// namespace has the objects, and dir the files.
	namespace, dir string
}

// sample is one run of one command. Its processor time is that of the command line, without the operator's.
type sample struct {
	wall, processor      time.Duration
	requests, roundTrips int
}

var figures = map[string]func(sample) string{
	"seconds":     func(s sample) string { return fmt.Sprintf("%.2f", s.wall.Seconds()) },
	"processor":   func(s sample) string { return fmt.Sprintf("%.2f", s.processor.Seconds()) },
	"requests":    func(s sample) string { return fmt.Sprint(s.requests) },
	"round-trips": func(s sample) string { return fmt.Sprint(s.roundTrips) },
}

// column has a sample for each step's title.
type column struct {
	title   string
	samples map[string]sample
}

func BenchmarkCommands(b *testing.B) {
	for figure := range strings.SplitSeq(*show, ",") {
		require.Contains(b, figures, figure, "-show")
	}
	cluster := testenv.NewControlPlaneWith(b, testenv.ControlPlaneOptions{WithoutControllers: true}).Cluster
	cluster.InstallCRDs(b)
	inputs := []*input{{name: "small", objects: 10, files: 10}, {name: "large", objects: 2000, files: 5000, backups: 10}}
	for _, in := range inputs {
		in.make(b, cluster)
	}

	var table []column
	// What was measured is printed even if a later command fails.
	defer func() { printTables(table) }()
	for _, m := range []mode{direct, operator} {
		for _, in := range inputs {
			for _, delay := range []time.Duration{0, *far} {
				c := column{fmt.Sprintf("%s, %s, %d ms", m, in.name, delay.Milliseconds()), map[string]sample{}}
				if testenv.Matches(*columns, c.title) == nil {
					table = append(table, c)
					newSite(b, cluster, m, in, delay).measure(c.samples)
				}
			}
		}
	}
}

func (in *input) make(b *testing.B, cluster *testenv.Cluster) {
	in.namespace, in.dir = cluster.Namespace(b), b.TempDir()
	require.NoError(b, gendata.Small(in.files).Write(in.dir))
	var group errgroup.Group
	group.SetLimit(16)
	for i := range in.objects {
		group.Go(func() error {
			_, err := cluster.Client.CoreV1().ConfigMaps(in.namespace).Create(b.Context(), &corev1.ConfigMap{
				ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("settings-", i)},
				Data:       map[string]string{"text": strings.Repeat(testenv.Name("setting")+"\n", 100)},
			}, metav1.CreateOptions{})
			return err
		})
	}
	require.NoError(b, group.Wait())
}

func printTables(table []column) {
	for figure := range strings.SplitSeq(*show, ",") {
		fmt.Printf("\n| Command, in %s |", figure)
		for _, c := range table {
			fmt.Printf(" %s |", c.title)
		}
		fmt.Printf("\n|---|%s\n", strings.Repeat("--:|", len(table)))
		for _, s := range slices.Concat(fill, steps) {
			fmt.Printf("| %s |", s.title())
			for _, c := range table {
				if measured, found := c.samples[s.title()]; found {
					fmt.Print(" ", figures[figure](measured))
				}
				fmt.Print(" |")
			}
			fmt.Println()
		}
	}
}
