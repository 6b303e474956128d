package cli

import (
	"cmp"
	"context"
	"log/slog"
	"net"
	"runtime/debug"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/klog/v2"
	runtimelog "sigs.k8s.io/controller-runtime/pkg/log"

	"cofferdam.dev/cofferdam/internal/badinput"
	"cofferdam.dev/cofferdam/internal/cli/flagvalue"
	"cofferdam.dev/cofferdam/internal/controller"
	"cofferdam.dev/cofferdam/internal/server"
	"cofferdam.dev/cofferdam/internal/setup/install"
)

const (
	// workingGCPercent is Go's default: a process that mostly idles should not trade memory for speed.
	workingGCPercent = 100
	// restingGCPercent keeps the garbage of each sync from doubling the heap.
	restingGCPercent = 10
)

type operatorFlags struct {
	options        controller.Options
	metricsAddress string
	serverAddress  string
	logLevel       string
	adoptNamespace bool
}

// daemonCommands run inside pods.
type daemonCommands struct{ *app }

func (g daemonCommands) operatorCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "operator",
		Short: "Run backups, restores and schedules from custom resources",
		Long: `Run backups, restores and schedules from the custom resources in Cofferdam's namespace, until a signal comes.
This is the program in the pod that "cofferdam install" makes. It logs JSON on standard output.`,
		Example: `  cofferdam operator --image registry.example/cofferdam:1`,
		Args:    takes(0, 0),
	}
	f := &operatorFlags{}
	flags := cmd.Flags()
	flags.StringVar(&f.metricsAddress, "metrics-address", ":8085", `where to serve /metrics, or "0" for nowhere`)
	flags.StringVar(&f.options.HealthAddress, "health-address", ":8081", `where to serve /healthz and /readyz, or "0" for nowhere`)
	flags.StringVar(&f.serverAddress, "server-address", "", "where to serve admission and clients over TLS; nowhere if unset")
	flags.Var(flagvalue.Word("URL", &f.options.ServerURL), "server-url", serverURLHelp)
	flags.BoolVar(&f.options.SelfService, "self-service", false, "serve the objects in teams' namespaces too")
	flags.BoolVar(&f.options.LeaderElect, "leader-elect", true, "work only while holding the Lease, so that two operators never work at once")
	flags.IntVar(&f.options.ConcurrentBackups, "concurrent-backups", controller.DefaultConcurrentBackups, "the most backups at once")
	flags.IntVar(&f.options.ConcurrentRestores, "concurrent-restores", controller.DefaultConcurrentRestores, "the most restores at once")
	flags.BoolVar(&f.options.VeleroMetrics, "velero-metrics", false, "also serve metrics under Velero's names")
	flags.BoolVar(&f.adoptNamespace, "adopt-namespace", false, "make the namespace Cofferdam's own, as is needed when Helm has made it")
	flags.Var(flagvalue.Enum("LEVEL", &f.logLevel, "debug", "info", "warn", "error"), "log-level", "debug, info (the default), warn or error")
	flags.Var(flagvalue.Word("DIR", &g.settings.kubeletDir), "kubelet-dir", "the kubelet's directory on the nodes, if not /var/lib/kubelet")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error { return g.runOperator(cmd.Context(), f) }
	return cmd
}

func (g daemonCommands) runOperator(ctx context.Context, f *operatorFlags) (err error) {
	options := f.options
	if options.ConcurrentBackups < 1 || options.ConcurrentRestores < 1 {
		return badinput.Errorf("--concurrent-backups and --concurrent-restores must be at least 1")
	}
	if options.SelfService && f.serverAddress == "" {
		return badinput.Errorf("--self-service needs --server-address")
	}
	if err := install.CheckServerURL(options.ServerURL); err != nil {
		return err
	}
	if options.Log, err = g.startLogging(cmp.Or(f.logLevel, "info")); err != nil {
		return err
	}
	options.Env, options.Version = g.settings.env(), currentVersion().Version
	if options.Env.Cluster, err = g.settings.connect(); err != nil {
		return err
	}
	if f.adoptNamespace {
		if err := install.AdoptNamespace(ctx, options.Env.Cluster.Typed, options.Env.Namespace); err != nil {
			return err
		}
	}
	if err := install.TellVersion(ctx, options.Env.Cluster.Typed, options.Env.Namespace, g.getenv(install.PodVariable), options.Version); err != nil {
		options.Log.Warn("the pod does not show its version", "error", err)
	}
	if f.metricsAddress != "" && f.metricsAddress != "0" {
		if options.Metrics, err = new(net.ListenConfig).Listen(ctx, "tcp", f.metricsAddress); err != nil {
			return badinput.Errorf("--metrics-address: %w", err)
		}
	}
	if options.API = server.New; f.serverAddress != "" {
		if options.Server, err = new(net.ListenConfig).Listen(ctx, "tcp", f.serverAddress); err != nil {
			return badinput.Errorf("--server-address: %w", err)
		}
	}
	if g.getenv("GOGC") == "" {
		options.Resting = paceCollector
		paceCollector(false)
	}
	return controller.Run(ctx, options)
}

func paceCollector(resting bool) {
	if resting {
		debug.SetGCPercent(restingGCPercent)
	} else {
		debug.SetGCPercent(workingGCPercent)
	}
}

// startLogging also sends the libraries' logs to standard output.
func (g daemonCommands) startLogging(levelName string) (*slog.Logger, error) {
	var level slog.Level
	if err := level.UnmarshalText([]byte(levelName)); err != nil {
		return nil, badinput.Errorf("--log-level: %w", err)
	}
	log := slog.New(slog.NewJSONHandler(g.stdout, &slog.HandlerOptions{Level: level}))
	klog.SetSlogLogger(log)
	runtimelog.SetLogger(logr.FromSlogHandler(log.Handler()))
	return log, nil
}
