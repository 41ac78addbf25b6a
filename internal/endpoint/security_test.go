package endpoint

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"flag"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/peer"
)

type authority struct {
	certificate *x509.Certificate
	key         ed25519.PrivateKey
}

// sign completes the template; a zero authority makes it sign itself.
func (a authority) sign(t *testing.T, template *x509.Certificate) authority {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	must(t, err)
	if template.NotAfter.IsZero() {
		template.NotAfter = time.Now().Add(time.Hour)
	}
	if a.key == nil {
		a = authority{template, private}
	}
	encoded, err := x509.CreateCertificate(rand.Reader, template, a.certificate, public, a.key)
	must(t, err)
	certificate, err := x509.ParseCertificate(encoded)
	must(t, err)
	return authority{certificate, private}
}

// newAuthority gives all the same name, so that a client offers its certificate to any of them.
func newAuthority(t *testing.T) authority {
	return authority{}.sign(t, &x509.Certificate{
		Subject: pkix.Name{CommonName: "ca"}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	})
}

func leaf(name string) *x509.Certificate {
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
}

func writePEM(t *testing.T, path, kind string, content []byte) {
	must(t, os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: content}), 0o600))
}

func (a authority) issue(t *testing.T, to Security, template *x509.Certificate) {
	issued := a.sign(t, template)
	key, err := x509.MarshalPKCS8PrivateKey(issued.key)
	must(t, err)
	writePEM(t, to.CertFile, "CERTIFICATE", issued.certificate.Raw)
	writePEM(t, to.KeyFile, "PRIVATE KEY", key)
}

func (a authority) trustedBy(t *testing.T, s Security) {
	writePEM(t, s.CAFile, "CERTIFICATE", a.certificate.Raw)
}

// member returns the files of a peer that the authority vouches for, and that trusts it.
func (a authority) member(t *testing.T, name string) Security {
	dir := t.TempDir()
	s := Security{CertFile: filepath.Join(dir, "tls.crt"), KeyFile: filepath.Join(dir, "tls.key"), CAFile: filepath.Join(dir, "ca.crt")}
	a.issue(t, s, leaf(name))
	a.trustedBy(t, s)
	return s
}

func TestMutualTLS(t *testing.T) {
	ca, stranger := newAuthority(t), newAuthority(t)
	address := serve(t, "127.0.0.1:0", ca.member(t, "server"))
	must(t, call(t, address, ca.member(t, "client")))

	const unavailable = "code = Unavailable"
	client := ca.member(t, "client")
	stranger.issue(t, client, leaf("impostor"))
	refused(t, call(t, address, client), unavailable)

	expired := leaf("expired")
	expired.NotAfter = time.Now().Add(-time.Hour)
	ca.issue(t, client, expired)
	refused(t, call(t, address, client), unavailable)

	refused(t, call(t, address, Security{}), unavailable)

	pool := x509.NewCertPool()
	pool.AddCert(ca.certificate)
	anonymous, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(credentials.NewClientTLSFromCert(pool, "")))
	must(t, err)
	defer func() { _ = anonymous.Close() }()
	refused(t, check(t, anonymous), unavailable)
}

func TestTheClientChecksTheServer(t *testing.T) {
	ca := newAuthority(t)
	server, client := ca.member(t, "server"), ca.member(t, "client")
	address := serve(t, "127.0.0.1:0", server)
	newAuthority(t).issue(t, server, leaf("impostor"))
	refused(t, call(t, address, client), "unknown authority")
	ca.issue(t, server, &x509.Certificate{DNSNames: []string{"other.example"}})
	refused(t, call(t, address, client), "127.0.0.1 because it doesn't contain any IP SANs")
}

func TestRotationNeedsNoRestart(t *testing.T) {
	old, next := newAuthority(t), newAuthority(t)
	server, client, leftBehind := old.member(t, "first"), old.member(t, "client"), old.member(t, "client")
	address := serve(t, "127.0.0.1:0", server)
	dial := func() *grpc.ClientConn {
		conn, err := Dial(address, client)
		must(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	expectServer := func(conn *grpc.ClientConn, want string) {
		t.Helper()
		var from peer.Peer
		must(t, check(t, conn, grpc.Peer(&from)))
		if got := from.AuthInfo.(credentials.TLSInfo).State.PeerCertificates[0].Subject.CommonName; got != want {
			t.Errorf("the server showed certificate %q, want %q", got, want)
		}
	}
	// All three are set up from the old files, and each connects at its first call.
	established, afterCertificate, afterCA := dial(), dial(), dial()
	expectServer(established, "first")

	old.issue(t, server, leaf("second"))
	expectServer(afterCertificate, "second")

	next.issue(t, server, leaf("third"))
	next.issue(t, client, leaf("client"))
	for _, s := range []Security{server, client, leftBehind} {
		next.trustedBy(t, s)
	}
	expectServer(afterCA, "third")
	refused(t, call(t, address, leftBehind), "code = Unavailable")
	expectServer(established, "first")

	// Half a rotation refuses connections, and the other half mends that.
	must(t, os.WriteFile(server.KeyFile, nil, 0o600))
	refused(t, call(t, address, client), "code = Unavailable")
	next.issue(t, server, leaf("fourth"))
	expectServer(dial(), "fourth")
}

func TestPlaintextOffLoopbackMustBeAskedFor(t *testing.T) {
	const want = "set --handler-tls-cert, --handler-tls-key and --handler-tls-ca for mutual TLS, or --handler-plaintext"
	// The rule does not know this spelling for loopback, so even a broken rule would expose nothing.
	const address = "LOCALHOST:0"
	security := Security{FlagPrefix: "handler-"}
	_, _, err := Listen(address, security)
	refused(t, err, want)
	_, err = Dial(address, security)
	refused(t, err, want)

	for protocol, security := range map[string]Security{"insecure": {Plaintext: true}, "tls": newAuthority(t).member(t, "a")} {
		allowed, err := security.credentials(address, false)
		must(t, err)
		if got := allowed.Clone().Info().SecurityProtocol; got != protocol {
			t.Errorf("the protocol is %q, want %q", got, protocol)
		}
	}
}

func TestBadTLSFlagsAreNamed(t *testing.T) {
	ca := newAuthority(t)
	good, other := ca.member(t, "a"), ca.member(t, "b")
	for want, args := range map[string][]string{
		"--x-plaintext contradicts":                     {"--x-plaintext"},
		"mutual TLS needs all of --x-tls-cert":          {"--x-tls-ca="},
		"--x-tls-cert and --x-tls-key: open":            {"--x-tls-cert", good.CertFile + ".absent"},
		"--x-tls-cert and --x-tls-key: tls: private":    {"--x-tls-key", other.KeyFile},
		"--x-tls-ca: open":                              {"--x-tls-ca", good.CAFile + ".absent"},
		"--x-tls-ca: " + good.KeyFile + " holds no PEM": {"--x-tls-ca", good.KeyFile},
	} {
		var security Security
		flags := flag.NewFlagSet("test", flag.ContinueOnError)
		security.AddFlags(flags, "x-")
		must(t, flags.Parse(append([]string{"--x-tls-cert", good.CertFile, "--x-tls-key", good.KeyFile, "--x-tls-ca", good.CAFile}, args...)))
		_, _, err := Listen("127.0.0.1:0", security)
		refused(t, err, want)
	}
}

// In TLS 1.3 the client is already writing when it is refused, so a hasty close hides the alert.
func TestARefusedClientAlwaysLearnsWhy(t *testing.T) {
	ca := newAuthority(t)
	address := serve(t, "127.0.0.1:0", ca.member(t, "server"))
	stranger := newAuthority(t).member(t, "stranger")
	ca.trustedBy(t, stranger)
	for range 200 {
		refused(t, call(t, address, stranger), "remote error: tls")
	}
}
