// Package shim watches a cluster, streams what it sees to handlers, and carries out their decisions.
// It is what `outrigger run` runs.
package shim

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"net/http/pprof"
	"os"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/apimachinery/pkg/util/rand"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/connrotation"

	"github.com/outrigger-dev/outrigger/internal/telemetry"
	"github.com/outrigger-dev/outrigger/internal/version"
	"github.com/outrigger-dev/outrigger/shim/internal/inspect"
	"github.com/outrigger-dev/outrigger/shim/internal/kube"
	"github.com/outrigger-dev/outrigger/shim/internal/lease"
	"github.com/outrigger-dev/outrigger/shim/internal/pass"
)

// Run reconciles until ctx ends, and then lets running passes finish for up to 15 s. It returns an
// error for bad options and for a lost Lease. A missing handler, kind or permission is no error: it
// is logged, shown in /readyz, and tried again.
func Run(ctx context.Context, options Options) error {
	if err := options.complete(); err != nil {
		return err
	}
	config := rest.CopyConfig(options.Config)
	config.UserAgent = "outrigger/" + version.String()
	defer ownConnections(config).CloseAll()
	client, err := kube.NewClient(config)
	if err != nil {
		return fmt.Errorf("the kubeconfig cannot be used: %w", err)
	}
	host, _ := os.Hostname()
	instance := host + "_" + rand.String(8)
	var election *lease.Election
	mayWrite := func() bool { return !options.DryRun }
	if options.LeaderElect {
		if election, err = lease.New(config, options.LeaderElectNamespace, instance, options.Logger); err != nil {
			return err
		}
		mayWrite = election.Held
	}
	registry, history := prometheus.NewRegistry(), inspect.NewHistory(options.HistoryBytes)
	engine, err := pass.New(pass.Config{
		Client: client, Handlers: options.Handlers, HandlerSecurity: options.HandlerTLS.security("handler-"),
		Namespaces: options.Namespaces, Workers: options.Workers, WatchTimeout: options.WatchTimeout, DryRun: options.DryRun,
		MayWrite: mayWrite, Elected: options.LeaderElect, Instance: instance, History: history, Registry: registry, Log: options.Logger,
	})
	if err != nil {
		return err
	}
	defer engine.Close()

	if options.InspectAddress != "" {
		stop, err := inspect.Serve(options.InspectAddress, options.InspectTLS.security("inspect-"), engine, history, options.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}
	if options.MetricsAddress != "" {
		problems := func() []string { return append(engine.Problems(), election.Problems()...) }
		stop, err := telemetry.ServeMetrics(options.MetricsAddress, registry, probes(problems, options.Pprof), options.Logger)
		if err != nil {
			return err
		}
		defer stop()
	}

	engine.Start()
	if election != nil {
		return runElected(ctx, engine, election, options)
	}
	engine.Lead()
	<-ctx.Done()
	engine.Drain()
	return nil
}

// ownConnections lets Run close what it dialled, which client-go would keep for the life of the process.
func ownConnections(config *rest.Config) *connrotation.Dialer {
	if config.Dial == nil {
		config.Dial = (&net.Dialer{Timeout: 30 * time.Second, KeepAlive: 30 * time.Second}).DialContext
	}
	dialer := connrotation.NewDialer(config.Dial)
	config.Dial = dialer.DialContext
	return dialer
}

func runElected(ctx context.Context, engine *pass.Engine, election *lease.Election, options Options) error {
	// A shim that has nothing to run must not keep one that has from leading.
	select {
	case <-engine.Described():
	case <-ctx.Done():
		return nil
	}
	name := options.LeaderElectName
	if name == "" {
		name = lease.DefaultName(engine.Names(), options.Namespaces)
	}
	return election.Run(ctx, name, lease.Work{
		Lead: engine.Lead, Drain: engine.Drain, Abort: engine.Abort, Ready: func() bool { return len(engine.Problems()) == 0 },
	})
}

func probes(problems func() []string, profiling bool) *http.ServeMux {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, _ *http.Request) {
		if missing := problems(); len(missing) > 0 {
			http.Error(w, strings.Join(missing, "\n"), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	})
	if profiling {
		mux.HandleFunc("/debug/pprof/", pprof.Index)
		mux.HandleFunc("/debug/pprof/profile", pprof.Profile)
		mux.HandleFunc("/debug/pprof/trace", pprof.Trace)
	}
	return mux
}
