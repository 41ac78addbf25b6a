package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	pb "github.com/outrigger-dev/outrigger/proto/outrigger/v1"
)

func langRefuses(t *testing.T, puppet langProgram, want string, args ...string) {
	t.Helper()
	got := harness.Exec(t, puppet.with(args...))
	if got.Code == 0 || !strings.Contains(got.Stderr, want) || regexp.MustCompile(`Traceback|\n +at `).MatchString(got.Stderr) {
		t.Errorf("%q: got %+v, want a refusal with %q and no stack", args, got, want)
	}
}

func langDescribe(t *testing.T, address string, options ...grpc.DialOption) error {
	_, err := langDial(t, address, options...).Describe(langContext(t), &pb.DescribeRequest{})
	return err
}

func langSockets(t *testing.T, puppet langProgram) {
	h := puppet.start(t)
	langRefuses(t, puppet, "in use", "--listen", h.Address)
	harness.Must(t, langDescribe(t, h.Address))

	h.Restart()
	h.AwaitLog("serving")
	harness.Must(t, langDescribe(t, h.Address))

	file := harness.WriteFile(t, "notes", "keep me")
	langRefuses(t, puppet, "is no socket", "--listen", "unix://"+file)
	if text, _ := os.ReadFile(file); string(text) != "keep me" {
		t.Errorf("the file now holds %q", text)
	}
}

func langBadFlags(t *testing.T, puppet langProgram) {
	junk := harness.WriteFile(t, "junk.pem", "junk")
	for want, args := range map[string][]string{
		"--lisen":                 {"--lisen", "x"},
		"--plaintext contradicts": {"--plaintext", "--tls-ca", junk},
		"needs all of":            {"--tls-cert", junk},
		"--tls-cert":              {"--tls-cert", junk, "--tls-key", junk, "--tls-ca", junk},
	} {
		langRefuses(t, puppet, want, append([]string{"--listen", harness.Socket(t)}, args...)...)
	}
}

func langTLS(t *testing.T, puppet langProgram) {
	dir := harness.TempDir(t)
	cert, key := filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem")
	first := langIssue(t, cert, key)
	flags := []string{"--tls-cert", cert, "--tls-key", key, "--tls-ca", cert}
	h := puppet.start(t, append(flags, "--listen", "127.0.0.1:0")...)
	address := regexp.MustCompile(`127\.0\.0\.1:\d+`).FindString(h.AwaitLog("serving"))
	connect := func(trusted tls.Certificate, own ...tls.Certificate) error {
		config := &tls.Config{RootCAs: x509.NewCertPool(), Certificates: own}
		config.RootCAs.AddCert(trusted.Leaf)
		return langDescribe(t, address, grpc.WithTransportCredentials(credentials.NewTLS(config)))
	}
	harness.Must(t, connect(first, first))
	if connect(first) == nil || langDescribe(t, address) == nil {
		t.Error("a client without a certificate was served")
	}
	langRefuses(t, puppet, "in use", "--listen", address)

	harness.Must(t, os.WriteFile(key, []byte("half written"), 0o600))
	harness.Must(t, connect(first, first))
	second := langIssue(t, cert, key)
	harness.Must(t, connect(second, second))
	if connect(second, first) == nil {
		t.Error("the retired CA is still trusted")
	}
}

// langIssue writes a certificate for loopback that is its own CA, and serves both ends.
func langIssue(t *testing.T, certFile, keyFile string) tls.Certificate {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	harness.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
	}
	certDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	harness.Must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	harness.Must(t, err)
	harness.Must(t, os.WriteFile(certFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certDER}), 0o600))
	harness.Must(t, os.WriteFile(keyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}), 0o600))
	pair, err := tls.LoadX509KeyPair(certFile, keyFile)
	harness.Must(t, err)
	return pair
}
