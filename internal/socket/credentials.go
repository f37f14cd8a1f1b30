package socket

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"
)

// credentials says which kinds of proof guard an end's connections. After the greeting come, in order:
//
//	with TLS:     the handshake, and then the protocol's number from the listener
//	with a token: the challenge of token.go
//
// Invariant: both ends use the same kinds of credentials, or the connection is refused.
// Nothing is negotiated, so nobody in between can talk either end out of one. See
// TestWhoGetsInAndWhatBothEndsAreTold.
type credentials byte

const (
	withToken credentials = 1 << 7
	withTLS   credentials = 1 << 6
)

var errNoCertificate = fmt.Errorf("%w: the listener has no certificate; give it MC_TLS_CERT_FILE and MC_TLS_KEY_FILE", ErrDenied)

func credentialsOf(sec Security) (c credentials) {
	if sec.Token != "" {
		c |= withToken
	}
	if sec.TLS != nil {
		c |= withTLS
	}
	return c
}

func (c credentials) mismatch(theirs credentials) error {
	what, cure, kind := "TLS", "set MC_TLS_CA_FILE for both or for neither", withTLS
	if (c^theirs)&withToken != 0 {
		what, cure, kind = "a token", "give both the same MC_AUTH_TOKEN", withToken
	}
	if c&kind != 0 {
		return fmt.Errorf("%w: this process uses %s and the other end does not; %s", ErrDenied, what, cure)
	}
	return fmt.Errorf("%w: the other end uses %s and this process does not; %s", ErrDenied, what, cure)
}

// enter is the caller's side of a connection to host, up to the start of the protocol itself.
func enter(conn net.Conn, host string, p Protocol, sec Security) (_ net.Conn, err error) {
	if err := greet(conn, p, credentialsOf(sec)); err != nil {
		return nil, err
	}
	scope := []byte{byte(p)}
	if sec.TLS != nil {
		secured := NewTLS(conn, tls.Client, CallerTLS(sec, host))
		// Only a read shows whether the listener took our certificate. It also
		// confirms the protocol, which the greeting named in the clear.
		var opened [1]byte
		if _, err := io.ReadFull(secured, opened[:]); err != nil {
			return nil, explainTLS(err)
		}
		if Protocol(opened[0]) != p {
			return nil, fmt.Errorf("%w: the greeting was changed on its way; check the network", ErrDenied)
		}
		if conn, scope, err = bind(secured, p); err != nil {
			return nil, err
		}
	}
	if sec.Token != "" {
		err = Respond(conn, sec.Token, scope)
	}
	return conn, err
}

// receive is the listener's side. The TLS settings are those of ListenerTLS.
func receive(conn net.Conn, sec Security, judge func(Protocol) verdict) (net.Conn, Protocol, error) {
	p, err := answer(conn, credentialsOf(sec), judge)
	if err != nil {
		return nil, 0, err
	}
	scope := []byte{byte(p)}
	if sec.TLS != nil {
		secured := NewTLS(conn, tls.Server, sec.TLS)
		if _, err := secured.Write([]byte{byte(p)}); err != nil {
			return nil, 0, explainTLS(err)
		}
		if conn, scope, err = bind(secured, p); err != nil {
			return nil, 0, err
		}
	}
	if sec.Token != "" {
		err = Challenge(conn, sec.Token, scope)
	}
	return conn, p, err
}

// bind returns the scope of a proof that holds in this TLS connection alone (RFC 9266).
func bind(secured *TLS, p Protocol) (net.Conn, []byte, error) {
	state := secured.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	return secured, append(binding, byte(p)), err
}

// explainTLS tells a refusal by either end from a connection that merely broke.
func explainTLS(err error) error {
	var errno syscall.Errno
	var network net.Error
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.As(err, &errno) || errors.As(err, &network) && network.Timeout() {
		return err
	}
	return fmt.Errorf("%w: %w; check that each end's MC_TLS_CERT_FILE is signed by the other's MC_TLS_CA_FILE, and that the "+
		"listener's names its address or the caller's MC_TLS_SERVER_NAME", ErrDenied, err)
}

// EnterLocal asks for ProtoMemory on a Unix socket, which TLS has nothing to add to.
func EnterLocal(conn net.Conn, token string) error {
	_, err := enter(conn, "", ProtoMemory, Security{Token: token})
	return err
}

// ReceiveLocal is the listener's side of EnterLocal.
func ReceiveLocal(conn net.Conn, token string) error {
	_, _, err := receive(conn, Security{Token: token}, func(p Protocol) verdict {
		if p != ProtoMemory {
			return notServed
		}
		return served
	})
	return err
}
