package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/require"

	"cofferdam.dev/cofferdam/internal/service"
)

func bareRoot() *cobra.Command {
	root := newApp(process{stdout: io.Discard, stderr: io.Discard, getenv: func(string) string { return "" }}).rootCommand()
	root.InitDefaultHelpCmd()
	return root
}

func eachCommand(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		eachCommand(child, visit)
	}
}

func TestEveryHelpHasExamplesThatParse(t *testing.T) {
	eachCommand(bareRoot(), func(cmd *cobra.Command) {
		help := newShell(t).ok(append(words(cmd.CommandPath())[1:], "--help")...)
		require.Regexp(t, `Examples:\n(  export .*\n)?  cofferdam `, help, cmd.CommandPath())
		for line := range strings.Lines(cmd.Example) {
			args := words(line)
			if args[0] == "export" {
				continue
			}
			found, rest, err := bareRoot().Find(args[1:])
			require.NoError(t, err, line)
			require.NoError(t, found.ParseFlags(rest), line)
			require.NoError(t, found.ValidateArgs(found.Flags().Args()), line)
			require.False(t, found.HasSubCommands(), line)
		}
	})
}

func TestBadUsageIsOneLineAndStatus2(t *testing.T) {
	for line, want := range map[string]string{
		"bakup":                      `did you mean "backup"`,
		"backup":                     "create, delete",
		"backup creat shop":          `did you mean "create"`,
		"backup creat shop --ttl 1h": `did you mean "create"`,
		"help backup nope":           `"nope"`,
		"--nope":                     "--nope",
		"completion csh":             "bash, zsh",
		"version extra":              `"extra"`,
		"version -o xml":             "json or yaml",
		"backup create":              "missing",
		"backup create ''":           "empty",
		"backup create Shop_1":       "Shop_1",
		"backup create x --include-namespace shop":                                   `did you mean "--include-namespaces"`,
		"backup create x --include-namespaces ''":                                    "empty",
		"backup create x --ttl soon":                                                 "30d",
		"backup create x --cache-limit 500m":                                         "512Mi",
		"backup create x -o json --compression zip":                                  "zip",
		"backup create x -l a=b --or-selector c=d":                                   "selector",
		"backup create x --resource-policies-file /none":                             "/none",
		"backup create x --resource-policies-file a --resource-policies-configmap b": "not both",
		"backup get":                                             "COFFERDAM_REPO",
		"backup get --repo ''":                                   "empty",
		"backup get --repo /none":                                passwordVariable,
		"backup get --repo ftp://x/y":                            "ftp",
		"backup get a -l b=c":                                    "not both",
		"backup describe a b -o json":                            "one backup",
		"backup extract a":                                       "--to",
		"backup delete":                                          "exactly one",
		"backup delete a --all --confirm":                        "exactly one",
		"backup delete -l '' --confirm":                          "empty",
		"backup delete a":                                        "--confirm",
		"restore create":                                         "--from-backup",
		"restore create --from-backup a --path p":                "--in-place",
		"restore create --from-backup a --restore-volumes false": "--restore-volumes=false",
		"restore create --from-backup a --existing-resource-policy replace":    "update",
		"restore create --from-backup a --namespace-mappings a":                "OLD:NEW",
		"restore create --from-backup a --from-schedule b":                     "not both",
		"restore create --from-backup a --allow-partially-failed":              "needs --from-schedule",
		"restore create --from-backup a --velero-repo /none -o yaml":           "--dry-run",
		"restore cancel a --repo /none":                                        "Ctrl-C",
		"restore get --velero-repo /none":                                      "only read",
		"backup delete a --confirm --velero-repo /none":                        "only read",
		"backup get --velero-password-file /none":                              "--velero-repo",
		"backup get --repo /none --storage-location a":                         "--storage-location cannot apply",
		"backup create x --labels 'a=b c'":                                     "--labels",
		"backup create x --show-labels":                                        "-o table",
		"backup create --from-schedule a -l b=c":                               "--selector",
		"repo verify --read-data 10":                                           "--read-data its value with an equals sign",
		"backup download a -o json":                                            "./json",
		"backup hold":                                                          "exactly one",
		"schedule get":                                                         "no cluster",
		"schedule get --repo /none":                                            "--repo cannot apply",
		"schedule pause":                                                       "exactly one",
		"schedule set a":                                                       "nothing to change",
		"schedule create a":                                                    "--schedule",
		"schedule create a --schedule '61 * * * *'":                            "five cron fields",
		"schedule create a --schedule @daily --time-zone Mars":                 "Europe/Berlin",
		"schedule create a --schedule @daily --image a:1":                      "--image cannot apply",
		"backup-location create a":                                             "--provider",
		"backup-location create a --repo /none":                                "needs a bucket",
		"backup-location create a --repo s3://bb --bucket bb":                  "not both",
		"backup-location create a --repo s3://bb -o yaml":                      "--encryption-key",
		"backup-location create a --repo s3://bb --config s3ur=x":              `did you mean "s3Url"`,
		"backup-location create a --repo s3://bb --config publicUrl=x":         "https://",
		"backup-location create a --repo s3://bb --prune-schedule soon":        "--prune-schedule",
		"backup-location create a --repo s3://bb --read-data-percent 101":      "0 to 100",
		"backup-location create a --repo s3://bb --credential a":               "one of its keys",
		"backup-location create a --repo s3://bb --credential a=b --no-secret": "only one",
		"files backup .":                                                       "--name",
		"image --push":                                                         "--tag",
		"image --tag a:1":                                                      "--output",
		"image --tag a:1 --push --output f":                                    "--output",
	} {
		t.Run(line, func(t *testing.T) { newShell(t).refuses(want, words(line)...) })
	}
}

func TestABadRuleFileIsRefusedBeforeAnythingIsSubmitted(t *testing.T) {
	s, mistyped := newShell(t), tempFile(t, "version: v1\nvolumePolicy: []\n")
	for _, line := range []string{
		"backup create a --resource-policies-file", "schedule create a --schedule @daily --resource-policies-file",
		"restore create --from-backup a --resource-policies-file", "restore create --from-backup a --resource-modifier-file",
	} {
		s.refuses(`line 2: unknown key "volumePolicy"`, append(words(line), mistyped, "-o", "yaml")...)
	}
	s.refuses("for backups", "restore", "create", "--from-backup", "a", "-o", "yaml", "--resource-policies-file",
		tempFile(t, "version: v1\nincludeExcludePolicy: {excludedNamespaceScopedResources: [leases]}"))
}

func TestEnvironmentYieldsToFlags(t *testing.T) {
	s := newShell(t)
	s.env["COFFERDAM_CACHE_LIMIT"] = "1Gi\r"
	require.Contains(t, s.ok("backup", "create", "x", "-o", "yaml"), "limit: 1Gi")
	require.Contains(t, s.ok("--cache-limit", "2Gi", "create", "backup", "x", "-o", "yaml"), "limit: 2Gi")
	s.env["COFFERDAM_CACHE_LIMIT"] = "lots"
	s.refuses("COFFERDAM_CACHE_LIMIT", "backup", "get")
}

func TestErrorsAreEscaped(t *testing.T) {
	newShell(t).refuses(`\x1b[2J`, "backup", "get", "--password-file", "/none/\x1b[2J")
}

func TestVersionAndCompletion(t *testing.T) {
	s := newShell(t)
	require.Equal(t, runtime.Version(), decode[versionInfo](t, s.ok("version", "-o", "json")).Go)
	for _, name := range []string{"bash", "zsh", "fish", "powershell"} {
		require.Contains(t, s.ok("completion", name), "__complete")
	}
	require.Contains(t, s.ok("__complete", "backup", "cr"), "create")
}

func TestLostOutputIsAFailure(t *testing.T) {
	reader, writer, err := os.Pipe()
	require.NoError(t, err)
	require.NoError(t, reader.Close())
	run := func() (int, string) {
		var stderr strings.Builder
		a := newApp(process{stdout: writer, stderr: &stderr, getenv: func(string) string { return "" }})
		return a.run(t.Context(), []string{"version"}), stderr.String()
	}
	status, message := run()
	require.Equal(t, exitFailed, status)
	require.Empty(t, message, "a reader that left needs no message")

	require.NoError(t, writer.Close())
	status, message = run()
	require.Equal(t, exitFailed, status)
	require.Contains(t, message, "write the output")
}

func TestAnInterruptionDoesNotHideAFailedCleanup(t *testing.T) {
	cancelled := fmt.Errorf("list pods: %w", context.Canceled)
	require.True(t, onlyCancelled(service.ResumableError{Err: errors.Join(cancelled, cancelled)}))
	require.False(t, onlyCancelled(service.ResumableError{Err: errors.Join(cancelled, errors.New("start deployment web again: refused"))}))
}

func TestMemoryLimitMakesWayForALargeLiveHeap(t *testing.T) {
	require.EqualValues(t, 112<<20, memoryLimit(128<<20, 10<<20, 5<<20))
	require.EqualValues(t, 56<<20, memoryLimit(64<<20, 10<<20, 5<<20), "it follows the budget")
	require.Less(t, memoryLimit(128<<20, 400<<20, 5<<20), memoryLimit(128<<20, 400<<20, 400<<20), "buffers need less room than objects")
	percent, limit := debug.SetGCPercent(100), debug.SetMemoryLimit(-1)
	t.Cleanup(func() {
		debug.SetGCPercent(percent)
		debug.SetMemoryLimit(limit)
	})
	tuneCollector(func(string) string { return "" })
	index := make([]byte, 512<<20)
	require.Eventually(t, func() bool {
		runtime.GC()
		return debug.SetMemoryLimit(-1) > int64(len(index))
	}, time.Minute, 10*time.Millisecond)
	runtime.KeepAlive(index)
}
