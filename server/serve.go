package server

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/outrigger-dev/outrigger/internal/endpoint"
	"github.com/outrigger-dev/outrigger/internal/telemetry"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

const (
	defaultAddress = "unix:///run/outrigger/handler.sock"
	// drainTimeout fits inside a Pod's default termination grace period.
	drainTimeout = 20 * time.Second
)

// Options says where and how a handler is served.
type Options struct {
	// Listen is unix:///path or host:port; empty means unix:///run/outrigger/handler.sock.
	Listen string
	// TLSCert, TLSKey and TLSCA are the files for mutual TLS. Off a unix socket and loopback,
	// either they or Plaintext must be set.
	TLSCert, TLSKey, TLSCA string
	Plaintext              bool
	// MetricsAddress serves /metrics when it is set.
	MetricsAddress string
	// Logger defaults to what the flags of AddFlags say, or else to slog's default.
	Logger *slog.Logger

	logFlags *telemetry.LogFlags
}

// AddFlags binds the options to the flags that every handler has.
func (o *Options) AddFlags(flags *flag.FlagSet) {
	flags.StringVar(&o.Listen, "listen", cmp.Or(o.Listen, defaultAddress), "`address` to serve on: unix:///path or host:port")
	flags.StringVar(&o.TLSCert, "tls-cert", o.TLSCert, "certificate `file` for mutual TLS, read anew for each connection")
	flags.StringVar(&o.TLSKey, "tls-key", o.TLSKey, "private key `file` of that certificate")
	flags.StringVar(&o.TLSCA, "tls-ca", o.TLSCA, "CA `file` that the shim's certificate must chain to")
	flags.BoolVar(&o.Plaintext, "plaintext", o.Plaintext, "allow unencrypted, unauthenticated gRPC off loopback")
	flags.StringVar(&o.MetricsAddress, "metrics-address", o.MetricsAddress, "serve /metrics on this `address`")
	o.logFlags = &telemetry.LogFlags{}
	o.logFlags.AddFlags(flags)
}

// Main is a handler's whole program: it parses the command line, serves until SIGINT or SIGTERM,
// and exits on an error.
func Main(controllers ...Controller) {
	var options Options
	options.AddFlags(flag.CommandLine)
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := fmt.Errorf("unexpected argument %q", flag.Arg(0))
	if flag.NArg() == 0 {
		err = Serve(ctx, options, controllers...)
	}
	stop()
	if err != nil {
		fmt.Fprintf(os.Stderr, "%s: %v\n", programName(), err)
		os.Exit(1)
	}
}

// Serve hosts the controllers, with reflection and health, until ctx ends. It then lets running
// requests finish, for up to 20 s. It exports traces when the OTEL_* variables ask for that.
func Serve(ctx context.Context, options Options, controllers ...Controller) error {
	log, err := options.logger()
	if err != nil {
		return err
	}
	h, err := newHandler(log, controllers)
	if err != nil {
		return err
	}
	flush, err := telemetry.StartTracing(ctx, programName(), log)
	if err != nil {
		return err
	}
	defer flush()
	if options.MetricsAddress != "" {
		registry := prometheus.NewRegistry()
		registry.MustRegister(h.metrics)
		stop, err := telemetry.ServeMetrics(options.MetricsAddress, registry, http.NewServeMux(), log)
		if err != nil {
			return err
		}
		defer stop()
	}
	listener, secured, err := endpoint.Listen(cmp.Or(options.Listen, defaultAddress), endpoint.Security{
		CertFile: options.TLSCert, KeyFile: options.TLSKey, CAFile: options.TLSCA, Plaintext: options.Plaintext,
	})
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	server := grpc.NewServer(secured, grpc.MaxRecvMsgSize(endpoint.MaxMessageBytes),
		// Fixed windows spare the pings with which gRPC would size them.
		grpc.StaticStreamWindowSize(4<<20), grpc.StaticConnWindowSize(4<<20))
	healthy := health.NewServer()
	healthy.SetServingStatus(pb.HandlerService_ServiceDesc.ServiceName, healthpb.HealthCheckResponse_SERVING)
	pb.RegisterHandlerServiceServer(server, h)
	healthpb.RegisterHealthServer(server, healthy)
	reflection.Register(server)

	log.Info("serving", "service", "handler", "address", listener.Addr().String())
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	healthy.Shutdown()
	close(h.draining)
	drained := make(chan struct{})
	go func() { server.GracefulStop(); close(drained) }()
	select {
	case <-drained:
	case <-time.After(drainTimeout):
		// Stop would wait for GracefulStop, which waits for a function that ignores its context.
		go server.Stop()
	}
	return nil
}

func (o *Options) logger() (*slog.Logger, error) {
	if o.Logger == nil && o.logFlags != nil {
		log, err := o.logFlags.Logger()
		if err == nil {
			// The program's flags also govern what its controllers log.
			slog.SetDefault(log)
		}
		return log, err
	}
	return cmp.Or(o.Logger, slog.Default()), nil
}

func programName() string { return filepath.Base(os.Args[0]) }
