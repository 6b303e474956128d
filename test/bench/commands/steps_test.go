package commands

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"cofferdam.dev/cofferdam/internal/cli"
)

type mode string

const (
	direct   mode = "direct"
	operator mode = "operator"
)

// step is one row of the table.
type step struct {
	// line has the arguments. $NAME is one of the site's variables.
	line string
	// note tells apart the rows of one command.
	note string
	// only is the one mode in which the command works, if it does not in both.
	only mode
	// before is a line that runs first, and is not timed.
	before string
	// run replaces the plain way to run the line.
	run func(s *site, args []string) sample
}

// fill makes the repository. It runs in direct mode, whatever the site's.
var fill = []step{
	{line: "repo init"},
	{line: "files backup $FILES --name files"},
	{line: "files backup $FILES --name files-again", note: "unchanged"},
}

// steps run in this order, after fill. Later ones use what earlier ones made.
var steps = []step{
	{line: "files restore files $DIR/restored", only: direct},
	{line: "operator --image $IMAGE --leader-elect=false --metrics-address=0 --health-address=0", note: "until it lists the backups", only: operator, run: (*site).startOperator},

	{line: "backup create --dry-run --include-namespaces $OBJECTS", note: "dry run"},
	{line: "backup create first --wait --include-namespaces $OBJECTS"},
	{line: "backup create second --wait --include-namespaces $OBJECTS", note: "unchanged"},
	{line: "backup get"},
	{line: "backup describe first"},
	{line: "backup logs first"},
	{line: "backup ls first", note: "objects"},
	{line: "backup ls files", note: "files"},
	{line: "backup diff first second"},
	{line: "backup download first --output $DIR/first.tar"},
	{line: "backup extract files --to $DIR/extracted"},
	{line: "backup verify first --read-data"},
	{line: "backup hold first"},
	{line: "backup release first"},
	{line: "backup cancel unwanted", before: "backup create unwanted --include-namespaces $OBJECTS", only: operator},

	{line: "restore create --dry-run --from-backup first --namespace-mappings $OBJECTS:$CLONE", note: "dry run"},
	{line: "restore create clone --wait --from-backup first --namespace-mappings $OBJECTS:$CLONE"},
	{line: "restore create again --wait --from-backup first --namespace-mappings $OBJECTS:$CLONE", note: "all exists"},
	{line: "restore get"},
	{line: "restore describe clone"},
	{line: "restore logs clone"},
	{line: "restore cancel unwanted", before: "restore create unwanted --from-backup first --namespace-mappings $OBJECTS:$CLONE", only: operator},
	{line: "restore delete clone --confirm"},

	{line: "schedule create yearly --schedule @yearly --keep-daily 7 --include-namespaces $OBJECTS", only: operator},
	{line: "schedule get", only: operator},
	{line: "schedule describe yearly", only: operator},
	{line: "schedule set yearly --keep-daily 14", only: operator},
	{line: "schedule pause yearly", only: operator},
	{line: "schedule unpause yearly", only: operator},
	{line: "schedule retention yearly", only: operator},
	{line: "schedule delete yearly --confirm", only: operator},

	{line: "backup-location create other --wait --encryption-key store=other --credential store=cloud --repo $OTHER", only: operator},
	{line: "backup-location get", only: operator},
	{line: "backup-location set other --wait --access-mode ReadOnly", only: operator},
	{line: "backup-location delete other --confirm", only: operator},

	{line: "tenant set --default --max-backups 30", only: operator},
	{line: "tenant get", only: operator},
	{line: "tenant delete --all --confirm", only: operator},

	{line: "backup delete second --confirm"},
	{line: "repo info"},
	{line: "repo verify"},
	{line: "repo verify --read-data", note: "reading the data"},
	{line: "repo prune"},
	{line: "repo copy --to $COPY --to-credentials-file $CREDENTIALS"},
	{line: "repo copy --to $COPY --to-credentials-file $CREDENTIALS", note: "nothing new"},
	{line: "repo salvage"},
	{line: "migrate backups --velero-repo $VELERO/testdata/basic"},
	{line: "repo change-password --new-password-file $NEW_KEY"},
	{line: "repo rotate-key --to $ROTATED --new-password-file $ROTATED_KEY"},

	{line: "migrate config -f $VELERO/convert/testdata/velero.yaml", only: direct},
	{line: "doctor", only: direct, run: (*site).runWithNodes},
	{line: "install --image $IMAGE --namespace $INSTALLED", note: "without waiting for the pod", only: direct},
	{line: "uninstall --force --namespace $INSTALLED", only: direct},
	{line: "image --tag $IMAGE --output $DIR/image.tar", only: direct},
	{line: "completion bash", only: direct},
	{line: "version", only: direct},
}

// untimed gives the reason for each command, or group of commands, that has no row.
var untimed = map[string]string{
	"create":           "another spelling of NOUN create",
	"get":              "another spelling of NOUN get",
	"describe":         "another spelling of NOUN describe",
	"delete":           "another spelling of NOUN delete",
	"repo move":        "the same work as repo rotate-key",
	"tenant hand-over": "the same reading as backup get, and one write",
	"relay":            "only the command line runs it, in the operator's pod",
	"local-storage":    "these run in pods until they are stopped; make bench-localstorage measures them",
}

func startsWith(line, words string) bool { return strings.HasPrefix(line+" ", words+" ") }

func TestEveryCommandIsTimedOrHasAReason(t *testing.T) {
	var covered []string
	for _, s := range slices.Concat(fill, steps) {
		covered = append(covered, s.command())
		assert.NotEmpty(t, s.command(), "%q is no command", s.line)
	}
	for words := range untimed {
		group := slices.DeleteFunc(slices.Clone(commands), func(command string) bool { return !startsWith(command, words) })
		assert.NotEmpty(t, group, "%q is no command", words)
		covered = append(covered, group...)
	}
	for _, command := range commands {
		assert.Contains(t, covered, command, "add it to steps, or to untimed with a reason")
	}
}

var commands = cli.Commands()

// command returns the one that the line runs, or "".
func (s step) command() string {
	for _, command := range commands {
		if startsWith(s.line, command) {
			return command
		}
	}
	return ""
}

func (s step) title() string {
	return strings.TrimSuffix("`"+s.command()+"`, "+s.note, ", ")
}
