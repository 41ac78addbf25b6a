package harness

import (
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/outrigger-dev/outrigger/server"
)

// ShimOptions says how to run a shim.
type ShimOptions struct {
	// Handlers are the addresses for --handler.
	Handlers []string
	// Kubeconfig is a path; empty means the administrator's, with no proxy.
	Kubeconfig string
	// AllNamespaces leaves --namespace out. In the shared cluster that is only for a kind of the
	// test's own.
	AllNamespaces bool
	// NoWait returns without waiting for /readyz.
	NoWait bool
	// Args come last, so they override the harness's flags. Env is added to the environment.
	Args, Env []string
	// Program is the path of outrigger; empty means Program's.
	Program string
}

// Shim is a running `outrigger run`. It logs JSON.
type Shim struct{ *Process }

// StartShim runs the shim, confined to this namespace, and waits until it is ready.
func (e *Env) StartShim(options ShimOptions) *Shim {
	e.T.Helper()
	args := []string{
		"run", "--kubeconfig", cmp.Or(options.Kubeconfig, e.Cluster.Kubeconfig), "--log-format", "json",
		"--inspect-address", "127.0.0.1:0", "--metrics-address", "127.0.0.1:0",
	}
	for _, address := range options.Handlers {
		args = append(args, "--handler", address)
	}
	if !options.AllNamespaces {
		args = append(args, "--namespace", e.Namespace)
	}
	if options.Program == "" {
		options.Program = Program(e.T, "outrigger")
	}
	s := &Shim{Start(e.T, Command{Path: options.Program, Args: append(args, options.Args...), Env: options.Env})}
	if !options.NoWait {
		s.AwaitReady()
	}
	return s
}

// Restart kills the shim if it runs, starts it again and waits until it is ready. Its addresses
// change. Process.Restart does the same and does not wait.
func (s *Shim) Restart() {
	s.t.Helper()
	s.Process.Restart()
	s.AwaitReady()
}

// AwaitReady waits for /readyz to answer 200.
func (s *Shim) AwaitReady() {
	s.t.Helper()
	s.MetricsAddress()
	s.await("be ready", func() bool { code, _ := s.HTTPGet("/readyz"); return code == http.StatusOK })
}

// InspectAddress is the host:port of InspectService.
func (s *Shim) InspectAddress() string { s.t.Helper(); return s.address("inspect") }

// MetricsAddress is the host:port of /metrics, /healthz and /readyz.
func (s *Shim) MetricsAddress() string { s.t.Helper(); return s.address("metrics") }

func (s *Shim) address(service string) string {
	s.t.Helper()
	return gjson.Get(s.AwaitLog(`"msg":"serving"`, `"service":"`+service+`"`), "address").Str
}

// HTTPGet asks the metrics address for a path. Without an answer it returns 0 and the error.
func (s *Shim) HTTPGet(path string) (code int, body string) {
	s.t.Helper()
	reply, err := (&http.Client{Timeout: Patience}).Get("http://" + s.MetricsAddress() + path)
	if err != nil {
		return 0, err.Error()
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return 0, err.Error()
	}
	return reply.StatusCode, string(text)
}

// Metric sums the series of a metric that have every label, each written as `phase="sync"`.
func (s *Shim) Metric(name string, labels ...string) float64 {
	s.t.Helper()
	code, text := s.HTTPGet("/metrics")
	if code != http.StatusOK {
		s.t.Fatalf("/metrics: %d %s", code, text)
	}
	var sum float64
	for _, line := range linesWith(text, labels) {
		if strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ") {
			value, err := strconv.ParseFloat(line[strings.LastIndex(line, " ")+1:], 64)
			Must(s.t, err)
			sum += value
		}
	}
	return sum
}

// Rig is the usual test: a hosted handler, and a shim that reaches the cluster through a proxy.
type Rig struct {
	Handler *Handler
	Proxy   *Proxy
	Shim    *Shim
}

// Run hosts the controllers, and starts a shim for them in this namespace.
func (e *Env) Run(controllers ...server.Controller) *Rig {
	e.T.Helper()
	return e.RunWith(e.Host(controllers...), ShimOptions{})
}

// RunWith is Run for any hosted handler. It fills in the options' Handlers and Kubeconfig.
func (e *Env) RunWith(handler *Handler, options ShimOptions) *Rig {
	e.T.Helper()
	proxy := e.NewProxy()
	options.Handlers, options.Kubeconfig = append(options.Handlers, handler.Address), proxy.Kubeconfig
	return &Rig{handler, proxy, e.StartShim(options)}
}
