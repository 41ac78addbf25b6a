package e2e

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/outrigger-dev/outrigger/e2e/internal/harness"
	"github.com/outrigger-dev/outrigger/server"
)

type authority struct {
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

// sign makes a certificate with a new key. An authority that has none yet signs its own.
func (a authority) sign(t *testing.T, template *x509.Certificate) authority {
	public, key, err := ed25519.GenerateKey(nil)
	harness.Must(t, err)
	template.NotBefore, template.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(time.Hour)
	if a.certificate == nil {
		a = authority{template, key}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.certificate, public, a.key)
	harness.Must(t, err)
	certificate, err := x509.ParseCertificate(der)
	harness.Must(t, err)
	return authority{certificate, key}
}

// newAuthority gives all the same name, or a client would keep a stranger's certificate to itself.
func newAuthority(t *testing.T) authority {
	return authority{}.sign(t, &x509.Certificate{Subject: pkix.Name{CommonName: "test"}, IsCA: true, BasicConstraintsValid: true})
}

// tlsFolder holds one party's files, as a mounted Secret would.
type tlsFolder string

func newTLSFolder(t *testing.T, issuer, trusted authority) tlsFolder {
	f := tlsFolder(harness.TempDir(t))
	f.rotate(t, issuer, trusted)
	return f
}

func (f tlsFolder) rotate(t *testing.T, issuer, trusted authority) {
	leaf := issuer.sign(t, &x509.Certificate{DNSNames: []string{"handler.test"}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}})
	key, err := x509.MarshalPKCS8PrivateKey(leaf.key)
	harness.Must(t, err)
	for name, block := range map[string]*pem.Block{
		"cert": {Type: "CERTIFICATE", Bytes: leaf.certificate.Raw},
		"key":  {Type: "PRIVATE KEY", Bytes: key},
		"ca":   {Type: "CERTIFICATE", Bytes: trusted.certificate.Raw},
	} {
		harness.Must(t, os.WriteFile(f.file(name), pem.EncodeToMemory(block), 0o600))
	}
}

func (f tlsFolder) file(name string) string { return filepath.Join(string(f), name) }

func (f tlsFolder) flags(prefix string) []string {
	return []string{prefix + "tls-cert", f.file("cert"), prefix + "tls-key", f.file("key"), prefix + "tls-ca", f.file("ca")}
}

func TestMutualTLSToTheHandlerRefusesStrangersAndSurvivesRotation(t *testing.T) {
	e := parallelEnv(t)
	first, second, stranger := newAuthority(t), newAuthority(t), newAuthority(t)
	handlerFiles, shimFiles := newTLSFolder(t, first, first), newTLSFolder(t, stranger, first)
	service := newHeadlessService(t, "127.0.0.1")
	options := server.Options{
		Listen: "127.0.0.1:" + service.port, TLSCert: handlerFiles.file("cert"), TLSKey: handlerFiles.file("key"), TLSCA: handlerFiles.file("ca"),
	}
	stop := serveOverTCP(t, options, trackingController())
	e.Make(widgetKind, "w", "")
	shim := e.StartShim(harness.ShimOptions{Handlers: []string{service.Address}, Args: shimFiles.flags("--handler-"), NoWait: true})
	awaitRefusal := func(why string) {
		t.Helper()
		e.Eventually("/readyz to say "+why, func() bool {
			code, body := shim.HTTPGet("/readyz")
			return code == http.StatusServiceUnavailable && strings.Contains(body, why)
		})
	}
	awaitRefusal("remote error: tls")
	wantFinalizers(e, "w")

	// The handler is not restarted, and comes to trust the shim's authority.
	handlerFiles.rotate(t, first, stranger)
	e.Await(widgetKind, "w", isSynced)

	// Nor is the shim, which refuses a handler of an unknown authority until its own files follow.
	stop()
	handlerFiles.rotate(t, second, second)
	serveOverTCP(t, options, trackingController())
	awaitRefusal("certificate signed by unknown authority")
	shimFiles.rotate(t, second, second)
	syncedWidget(e, "after", "")
}

func TestMutualTLSToInspectServiceRefusesStrangersAndSurvivesRotation(t *testing.T) {
	e := parallelEnv(t)
	first, second := newAuthority(t), newAuthority(t)
	shimFiles := newTLSFolder(t, first, first)
	rig := e.RunWith(e.Host(trackingController()), harness.ShimOptions{Args: shimFiles.flags("--inspect-")})
	syncedWidget(e, "w", "")
	wantAnswer := func(who string, want bool, flags []string) {
		t.Helper()
		result := harness.Exec(t, harness.Command{Path: harness.Program(t, "outrigger"), Args: append([]string{
			"explain", "widget/w", "-n", e.Namespace, "--inspect-address", rig.Shim.InspectAddress(),
		}, flags...)})
		if answered := result.Code == 0 && strings.Contains(result.Stdout, "widgets"); answered != want {
			t.Errorf("%s got %+v", who, result)
		}
	}
	client := func(issuer, trusted authority) []string { return newTLSFolder(t, issuer, trusted).flags("--inspect-") }
	wantAnswer("a trusted client", true, client(first, first))
	wantAnswer("a stranger", false, client(second, first))
	wantAnswer("a client without TLS", false, nil)

	shimFiles.rotate(t, second, second)
	wantAnswer("a client of the new authority", true, client(second, second))
	wantAnswer("a client of the old authority", false, client(first, second))
}

func TestPlaintextOffLoopbackMustBeAskedForByName(t *testing.T) {
	e := parallelEnv(t)
	// A name other than localhost counts as remote, wherever it leads.
	remote := newHeadlessService(t, "127.0.0.1").Address
	for want, args := range map[string][]string{
		"--handler-plaintext": {"--handler", remote},
		"--inspect-plaintext": {"--handler", harness.Socket(t), "--inspect-address", ":0"},
	} {
		shim := e.StartShim(harness.ShimOptions{Args: args, NoWait: true})
		if code := shim.Wait(); code != 1 || len(shim.LogLines("mutual TLS", want)) == 0 {
			t.Errorf("%q gave %d %s, want a refusal that names %s", args, code, shim.Logs(), want)
		}
	}
}
