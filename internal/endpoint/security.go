// Package endpoint opens gRPC listeners and connections under one rule: off a unix socket and
// loopback, traffic needs mutual TLS unless plaintext is asked for by name.
package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

// Security says how one endpoint is protected.
type Security struct {
	CertFile, KeyFile, CAFile string
	Plaintext                 bool
	// FlagPrefix makes errors name the flags that set these fields, as in "handler-".
	FlagPrefix string
}

// FlagSet is what the flag and pflag packages have in common.
type FlagSet interface {
	StringVar(p *string, name, value, usage string)
	BoolVar(p *bool, name string, value bool, usage string)
}

// AddFlags binds the four flags, each starting with prefix.
func (s *Security) AddFlags(flags FlagSet, prefix string) {
	s.FlagPrefix = prefix
	flags.StringVar(&s.CertFile, prefix+"tls-cert", "", "certificate `file` for mutual TLS, read anew for each connection")
	flags.StringVar(&s.KeyFile, prefix+"tls-key", "", "private key `file` of that certificate")
	flags.StringVar(&s.CAFile, prefix+"tls-ca", "", "CA `file` that the peer's certificate must chain to")
	flags.BoolVar(&s.Plaintext, prefix+"plaintext", false, "allow unencrypted, unauthenticated gRPC off loopback")
}

func (s Security) credentials(address string, local bool) (credentials.TransportCredentials, error) {
	tlsFlags := fmt.Sprintf("--%[1]stls-cert, --%[1]stls-key and --%[1]stls-ca", s.FlagPrefix)
	switch {
	case s.CertFile == "" && s.KeyFile == "" && s.CAFile == "":
		if local || s.Plaintext {
			return insecure.NewCredentials(), nil
		}
		return nil, fmt.Errorf("%s is neither a unix socket nor loopback: set %s for mutual TLS, or --%splaintext", address, tlsFlags, s.FlagPrefix)
	case s.Plaintext:
		return nil, fmt.Errorf("--%splaintext contradicts %s: choose one", s.FlagPrefix, tlsFlags)
	case s.CertFile == "" || s.KeyFile == "" || s.CAFile == "":
		return nil, fmt.Errorf("mutual TLS needs all of %s", tlsFlags)
	}
	first, err := s.load()
	if err != nil {
		return nil, err
	}
	return reloading{first, s}, nil
}

func (s Security) load() (credentials.TransportCredentials, error) {
	pair, err := tls.LoadX509KeyPair(s.CertFile, s.KeyFile)
	if err != nil {
		return nil, fmt.Errorf("--%[1]stls-cert and --%[1]stls-key: %w", s.FlagPrefix, err)
	}
	pem, err := os.ReadFile(s.CAFile)
	if err != nil {
		return nil, fmt.Errorf("--%stls-ca: %w", s.FlagPrefix, err)
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("--%stls-ca: %s holds no PEM certificate", s.FlagPrefix, s.CAFile)
	}
	return credentials.NewTLS(&tls.Config{
		MinVersion:   tls.VersionTLS13,
		Certificates: []tls.Certificate{pair},
		RootCAs:      pool,
		ClientCAs:    pool,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}), nil
}

// reloading reads the files at every handshake. Handshakes are rare, and this way a rotated
// CA takes effect as surely as a rotated certificate.
type reloading struct {
	credentials.TransportCredentials
	files Security
}

func (r reloading) ClientHandshake(ctx context.Context, authority string, conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	current, err := r.files.load()
	if err != nil {
		return nil, nil, err
	}
	return current.ClientHandshake(ctx, authority, conn)
}

func (r reloading) ServerHandshake(conn net.Conn) (net.Conn, credentials.AuthInfo, error) {
	current, err := r.files.load()
	if err != nil {
		return nil, nil, err
	}
	held := &heldOpen{Conn: conn}
	secured, info, err := current.ServerHandshake(held)
	if err != nil {
		// In TLS 1.3 a refused client is already writing. Closing now would reset the connection,
		// and it would report a broken pipe instead of our alert.
		_ = conn.SetReadDeadline(time.Now().Add(refusalLinger))
		_, _ = io.CopyN(io.Discard, conn, 64<<10)
		_ = conn.Close()
		return nil, nil, err
	}
	held.secured = true
	return secured, info, nil
}

const refusalLinger = 500 * time.Millisecond

// heldOpen ignores the Close of a failed handshake.
type heldOpen struct {
	net.Conn
	secured bool
}

func (c *heldOpen) Close() error {
	if !c.secured {
		return nil
	}
	return c.Conn.Close()
}

func (r reloading) Clone() credentials.TransportCredentials { return r }
