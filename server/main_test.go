package server_test

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/testing/protocmp"

	"github.com/outrigger-dev/outrigger/internal/endpoint"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
	"github.com/outrigger-dev/outrigger/server"
)

// asHello makes the test binary the hello-world program.
const asHello = "OUTRIGGER_TEST_AS_HELLO"

func TestMain(m *testing.M) {
	if os.Getenv(asHello) != "" {
		Example()
		return
	}
	slog.SetDefault(slog.New(slog.DiscardHandler))
	goleak.VerifyTestMain(m)
}

// patient turns a hang into a failure.
func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func same(t *testing.T, want, got any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func await(t *testing.T, what string, signal <-chan struct{}) {
	t.Helper()
	select {
	case <-signal:
	case <-patient(t).Done():
		t.Fatal("gave up waiting for " + what)
	}
}

// socket is short, which t.TempDir's paths are not.
func socket(t *testing.T) string {
	dir, err := os.MkdirTemp("", "server")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return "unix://" + filepath.Join(dir, "s")
}

func dial(t *testing.T, address string) *grpc.ClientConn {
	conn, err := endpoint.Dial(address, endpoint.Security{}, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

type logBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBuffer) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

// find returns the first record that has the value under the key.
func (l *logBuffer) find(key, value string) map[string]any {
	l.mu.Lock()
	defer l.mu.Unlock()
	for line := range bytes.Lines(l.text.Bytes()) {
		var record map[string]any
		if json.Unmarshal(line, &record) == nil && record[key] == value {
			return record
		}
	}
	return nil
}

// served is Serve on a socket, with a client.
type served struct {
	pb.HandlerServiceClient
	conn    *grpc.ClientConn
	log     *logBuffer
	stop    func()
	stopped chan struct{}
}

func serve(t *testing.T, options server.Options, controllers ...server.Controller) *served {
	ctx, stop := context.WithCancel(context.Background())
	s := &served{log: &logBuffer{}, stop: stop, stopped: make(chan struct{})}
	options.Listen, options.Logger = socket(t), slog.New(slog.NewJSONHandler(s.log, nil))
	go func() {
		defer close(s.stopped)
		if err := server.Serve(ctx, options, controllers...); err != nil {
			t.Error(err)
		}
	}()
	t.Cleanup(func() { stop(); <-s.stopped })
	s.conn = dial(t, options.Listen)
	s.HandlerServiceClient = pb.NewHandlerServiceClient(s.conn)
	return s
}

func widgets(sync server.Func) server.Controller {
	return server.Controller{Name: "widgets", APIVersion: "example.com/v1", Kind: "Widget", Sync: sync}
}

func syncOf(name string) *pb.ReconcileRequest {
	return &pb.ReconcileRequest{Controller: "widgets", Phase: pb.Phase_PHASE_SYNC, Parent: &pb.KubeObject{Namespace: "ns", Name: name}}
}

func hello(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(patient(t), os.Args[0], args...)
	cmd.Env = append(os.Environ(), asHello+"=1")
	return cmd
}

func TestHelloWorldServesUntilSIGTERM(t *testing.T) {
	t.Parallel()
	address := socket(t)
	cmd := hello(t, "--listen", address, "--log-format", "json")
	stderr, err := cmd.StderrPipe()
	must(t, err)
	must(t, cmd.Start())
	if line, _ := bufio.NewReader(stderr).ReadString('\n'); !strings.Contains(line, `"msg":"serving"`) {
		t.Fatalf("the first line is %q", line)
	}

	request := syncOf("world")
	request.Controller = "hello"
	decision, err := pb.NewHandlerServiceClient(dial(t, address)).Reconcile(patient(t), request)
	must(t, err)
	same(t, []*pb.Apply{{Relation: "maps", Json: `{"data":{"hello":"world"},"metadata":{"name":"world"}}`}}, decision.GetApplies())

	must(t, cmd.Process.Signal(syscall.SIGTERM))
	_, _ = io.Copy(io.Discard, stderr)
	must(t, cmd.Wait())
	if _, err := os.Stat(strings.TrimPrefix(address, "unix://")); err == nil {
		t.Error("the socket was left behind")
	}
}

func TestMainNamesWhatIsWrong(t *testing.T) {
	t.Parallel()
	for want, args := range map[string][]string{
		`unexpected argument "extra"`: {"extra"},
		"--listen: address":           {"--listen", "nowhere"},
		"mutual TLS needs all of":     {"--tls-cert", "alone"},
		"loud":                        {"--log-level", "loud"},
	} {
		output, err := hello(t, append([]string{"--listen", socket(t)}, args...)...).CombinedOutput()
		if err == nil || !strings.Contains(string(output), want) {
			t.Errorf("%v: got %v and %q, want %q", args, err, output, want)
		}
	}
}
