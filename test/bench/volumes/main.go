// Command volumes measures backups and restores of volume data through the cofferdam binary, beside
// restic, kopia and cp, against a MinIO of its own. It prints Markdown.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"cofferdam.dev/cofferdam/test/testenv"
)

type options struct {
	cofferdam, restic, kopia string
	dir                      string
	rows                     []string
	delays                   []time.Duration
	scale                    float64
	runs, kopiaRestores      int
	trace                    bool
}

// bench is one session of measurements.
type bench struct {
	options
	s3      testenv.S3Server
	routes  []*route
	results results
}

var (
	rowNames = []string{"small", "big", "million", "cold", "fragmented"}
	rows     = map[string]func(*bench, context.Context) error{
		"small": (*bench).small, "big": (*bench).big, "million": (*bench).million, "cold": (*bench).cold, "fragmented": (*bench).fragmented,
	}
)

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds)
	o, err := parseFlags()
	if err != nil {
		log.Print(err)
		os.Exit(2)
	}
	if err := run(o); err != nil {
		log.Fatal(err)
	}
}

func parseFlags() (o options, err error) {
	flag.StringVar(&o.cofferdam, "cofferdam", "bin/cofferdam", "the binary to measure")
	flag.StringVar(&o.restic, "restic", findPeer("restic"), "restic's binary; empty leaves it out")
	flag.StringVar(&o.kopia, "kopia", findPeer("kopia"), "kopia's binary; empty leaves it out")
	flag.StringVar(&o.dir, "dir", os.TempDir(), "where data is made and restored; needs 12 GiB at scale 1")
	flag.Float64Var(&o.scale, "scale", 1, "multiplies the size of every workload")
	flag.IntVar(&o.runs, "runs", 3, "runs of small and big, whose median is shown")
	flag.IntVar(&o.kopiaRestores, "kopia-restores", 1, "how many of those runs include kopia's restore of small, which takes minutes")
	flag.BoolVar(&o.trace, "trace", false, "print each request that passes the proxy")
	rowList := flag.String("rows", strings.Join(rowNames, ","), "the workloads")
	delayList := flag.String("delays", "0,20ms", "time added to each request by a proxy that counts them; 0 is MinIO directly")
	flag.Parse()

	if flag.NArg() > 0 || !(o.scale >= 0.001 && o.scale <= 1000) || o.runs < 1 {
		return o, errors.New("give only flags, with -scale from 0.001 to 1000 and -runs at least 1")
	}
	o.rows = strings.Split(*rowList, ",")
	for _, row := range o.rows {
		if !slices.Contains(rowNames, row) {
			return o, fmt.Errorf("unknown row %q: choose from %s", row, strings.Join(rowNames, ", "))
		}
	}
	for word := range strings.SplitSeq(*delayList, ",") {
		delay, err := time.ParseDuration(word)
		if err != nil || delay < 0 {
			return o, fmt.Errorf("-delays: %q is not a duration such as 20ms", word)
		}
		o.delays = append(o.delays, delay)
	}
	for _, binary := range []*string{&o.cofferdam, &o.restic, &o.kopia} {
		if *binary == "" && binary != &o.cofferdam {
			continue
		}
		if *binary, err = exec.LookPath(*binary); err != nil {
			return o, fmt.Errorf("%w (make build makes bin/cofferdam)", err)
		}
		if *binary, err = filepath.Abs(*binary); err != nil {
			return o, err
		}
	}
	return o, nil
}

// labTools is where hack/lab installs MinIO and restic.
func labTools() string {
	cache, _ := os.UserCacheDir() // Without one, no tool is found there.
	return cmp.Or(os.Getenv("LAB_BIN"), filepath.Join(cache, "cofferdam/tools/bin"))
}

// findPeer looks on PATH, and then among the lab's tools.
func findPeer(name string) string {
	for _, candidate := range []string{name, filepath.Join(labTools(), name)} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	return ""
}

func run(o options) (err error) {
	ctx, cancel := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer cancel()
	b := &bench{options: o}
	if o.dir, err = filepath.Abs(o.dir); err != nil {
		return err
	}
	if b.dir, err = os.MkdirTemp(o.dir, "cofferdam-bench-"); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(b.dir)) }()
	// MinIO keeps its data in the temporary directory.
	if err := errors.Join(os.Setenv("TMPDIR", b.dir), os.Setenv("LAB_BIN", labTools())); err != nil {
		return err
	}
	var stopS3 func() error
	if b.s3, stopS3, err = testenv.StartS3(); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stopS3()) }()
	for _, delay := range o.delays {
		l, err := newRoute(b.s3.Endpoint, delay, o.trace)
		if err != nil {
			return err
		}
		defer l.close()
		b.routes = append(b.routes, l)
	}
	// What was measured is printed even if a later row fails.
	defer func() { fmt.Print(b.report()) }()
	for _, row := range o.rows {
		if err := rows[row](b, ctx); err != nil {
			return fmt.Errorf("%s: %w", row, err)
		}
	}
	return nil
}
