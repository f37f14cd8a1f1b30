package door

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"syscall"

	"github.com/mooncake/mooncake/internal/guard"
	"github.com/mooncake/mooncake/internal/sock"
	"github.com/mooncake/mooncake/security"
)

// locks says what guards an end's connections. After the greeting come, in order:
//
//	with TLS:     the handshake, and then the door's number from the listener
//	with a token: the challenge of package guard
//
// Invariant: both ends have the same locks, or they part. Nothing is negotiated,
// so nobody in between can talk either end out of one.
type locks byte

const (
	withToken locks = 1 << 7
	withTLS   locks = 1 << 6
)

var errNoCertificate = fmt.Errorf("%w: the listener has no certificate; give it MC_TLS_CERT_FILE and MC_TLS_KEY_FILE", guard.ErrDenied)

func locksOf(sec security.Config) (l locks) {
	if sec.Token != "" {
		l |= withToken
	}
	if sec.TLS != nil {
		l |= withTLS
	}
	return l
}

func (l locks) mismatch(theirs locks) error {
	what, cure, lock := "TLS", "set MC_TLS_CA_FILE for both or for neither", withTLS
	if (l^theirs)&withToken != 0 {
		what, cure, lock = "a token", "give both the same MC_AUTH_TOKEN", withToken
	}
	if l&lock != 0 {
		return fmt.Errorf("%w: this process uses %s and the other end does not; %s", guard.ErrDenied, what, cure)
	}
	return fmt.Errorf("%w: the other end uses %s and this process does not; %s", guard.ErrDenied, what, cure)
}

// enter is the caller's side of a connection to host, up to the door's own protocol.
func enter(conn net.Conn, host string, d Door, sec security.Config) (_ net.Conn, err error) {
	if err := greet(conn, d, locksOf(sec)); err != nil {
		return nil, err
	}
	scope := []byte{byte(d)}
	if sec.TLS != nil {
		session := sock.NewTLS(conn, tls.Client, guard.CallerTLS(sec, host))
		// Only a read shows whether the listener took our certificate. It also
		// confirms the door, which the greeting named in the clear.
		var opened [1]byte
		if _, err := io.ReadFull(session, opened[:]); err != nil {
			return nil, explainTLS(err)
		}
		if Door(opened[0]) != d {
			return nil, fmt.Errorf("%w: the greeting was changed on its way; check the network", guard.ErrDenied)
		}
		if conn, scope, err = bind(session, d); err != nil {
			return nil, err
		}
	}
	if sec.Token != "" {
		err = guard.Respond(conn, sec.Token, scope)
	}
	return conn, err
}

// receive is the listener's side. The TLS settings are those of guard.ListenerTLS.
func receive(conn net.Conn, sec security.Config, judge func(Door) verdict) (net.Conn, Door, error) {
	d, err := answer(conn, locksOf(sec), judge)
	if err != nil {
		return nil, 0, err
	}
	scope := []byte{byte(d)}
	if sec.TLS != nil {
		session := sock.NewTLS(conn, tls.Server, sec.TLS)
		if _, err := session.Write([]byte{byte(d)}); err != nil {
			return nil, 0, explainTLS(err)
		}
		if conn, scope, err = bind(session, d); err != nil {
			return nil, 0, err
		}
	}
	if sec.Token != "" {
		err = guard.Challenge(conn, sec.Token, scope)
	}
	return conn, d, err
}

// bind returns the scope of a proof that holds in this session alone (RFC 9266).
func bind(session *sock.TLS, d Door) (net.Conn, []byte, error) {
	state := session.ConnectionState()
	binding, err := state.ExportKeyingMaterial("EXPORTER-Channel-Binding", nil, 32)
	return session, append(binding, byte(d)), err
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
		"listener's names its address or the caller's MC_TLS_SERVER_NAME", guard.ErrDenied, err)
}

// EnterLocal opens the Memory door on a Unix socket, which TLS has nothing to add to.
func EnterLocal(conn net.Conn, token string) error {
	_, err := enter(conn, "", Memory, security.Config{Token: token})
	return err
}

// ReceiveLocal is the listener's side of EnterLocal.
func ReceiveLocal(conn net.Conn, token string) error {
	_, _, err := receive(conn, security.Config{Token: token}, func(d Door) verdict {
		if d != Memory {
			return shut
		}
		return open
	})
	return err
}
