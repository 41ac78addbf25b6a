package endpoint

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func refused(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

// socketDir is short, which t.TempDir's paths are not.
func socketDir(t *testing.T) string {
	dir, err := os.MkdirTemp("", "endpoint")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// serve returns the address that it listens on.
func serve(t *testing.T, address string, security Security) string {
	t.Helper()
	listener, secured, err := Listen(address, security)
	must(t, err)
	server := grpc.NewServer(secured)
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return listener.Addr().String()
}

func check(t *testing.T, conn *grpc.ClientConn, options ...grpc.CallOption) error {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	_, err := healthpb.NewHealthClient(conn).Check(ctx, &healthpb.HealthCheckRequest{}, options...)
	return err
}

// call makes one call on a new connection.
func call(t *testing.T, address string, security Security) error {
	t.Helper()
	conn, err := Dial(address, security)
	must(t, err)
	defer func() { _ = conn.Close() }()
	return check(t, conn)
}

func TestParse(t *testing.T) {
	for text, want := range map[string]address{
		"unix:///run/a.sock":          {"unix", "/run/a.sock", true},
		"unix:/run/a.sock":            {"unix", "/run/a.sock", true},
		"unix:a.sock":                 {"unix", "a.sock", true},
		"localhost:1":                 {"tcp", "localhost:1", true},
		"127.0.0.1:0":                 {"tcp", "127.0.0.1:0", true},
		"127.8.8.8:65535":             {"tcp", "127.8.8.8:65535", true},
		"[::1]:1":                     {"tcp", "[::1]:1", true},
		"dns:///localhost:1":          {"tcp", "localhost:1", true},
		":1":                          {"tcp", ":1", false},
		"0.0.0.0:1":                   {"tcp", "0.0.0.0:1", false},
		"[::]:1":                      {"tcp", "[::]:1", false},
		"192.0.2.1:1":                 {"tcp", "192.0.2.1:1", false},
		"localhost.example:1":         {"tcp", "localhost.example:1", false},
		"127.0.0.1.example:1":         {"tcp", "127.0.0.1.example:1", false},
		"dns:///handler.example:1":    {"tcp", "handler.example:1", false},
		"dns://192.0.2.1/localhost:1": {"tcp", "localhost:1", false},
	} {
		if got, err := parse(text); got != want || err != nil {
			t.Errorf("parse(%q) = %v, %v, want %v", text, got, err, want)
		}
	}
	for text, want := range map[string]string{
		"":                                    "no valid port",
		"localhost":                           "no valid port",
		"/run/a.sock":                         "use unix:///path",
		"localhost:http":                      "no valid port",
		"localhost:65536":                     "no valid port",
		"dns://localhost:1":                   "dns:///host:port",
		"http://localhost:1":                  "unknown scheme",
		"unix:":                               "has no path",
		"unix://run/a.sock":                   "no absolute path",
		"unix:///" + strings.Repeat("a", 103): "longer than the 103 bytes",
	} {
		_, err := parse(text)
		refused(t, err, want)
	}
}

func TestEachFormOfAddressConnects(t *testing.T) {
	dir := socketDir(t)
	t.Chdir(dir)
	for _, address := range []string{"unix://" + dir + "/a", "unix:" + dir + "/b", "unix:c", "unix://" + dir + "/50% off?#", "unix:%41?#"} {
		serve(t, address, Security{})
		if err := call(t, address, Security{}); err != nil {
			t.Errorf("%s: %v", address, err)
		}
	}
	address := serve(t, "127.0.0.1:0", Security{})
	must(t, call(t, address, Security{}))
	must(t, call(t, "dns:///"+address, Security{}))
}

// Some gRPC servers refuse a socket's path as the authority.
func TestTheAuthorityOnASocketIsLocalhost(t *testing.T) {
	address := "unix://" + filepath.Join(socketDir(t), "s")
	listener, secured, err := Listen(address, Security{})
	must(t, err)
	server := grpc.NewServer(secured, grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		return fmt.Errorf("authority %s", metadata.ValueFromIncomingContext(stream.Context(), ":authority"))
	}))
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	refused(t, call(t, address, Security{}), "authority [localhost]")
}

func TestAStaleSocketIsReplaced(t *testing.T) {
	path := filepath.Join(socketDir(t), "s")
	killed, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	must(t, err)
	killed.SetUnlinkOnClose(false)
	must(t, killed.Close())
	serve(t, "unix://"+path, Security{})
	must(t, call(t, "unix://"+path, Security{}))
}

func TestALiveSocketIsLeftAlone(t *testing.T) {
	address := "unix://" + filepath.Join(socketDir(t), "s")
	serve(t, address, Security{})
	_, _, err := Listen(address, Security{})
	refused(t, err, "address already in use")
	must(t, call(t, address, Security{}))
}

func TestAFileInTheSocketsPlaceIsLeftAlone(t *testing.T) {
	path := filepath.Join(socketDir(t), "s")
	must(t, os.WriteFile(path, []byte("precious"), 0o600))
	_, _, err := Listen("unix://"+path, Security{})
	refused(t, err, path)
	if content, _ := os.ReadFile(path); string(content) != "precious" {
		t.Errorf("the file holds %q", content)
	}
}
