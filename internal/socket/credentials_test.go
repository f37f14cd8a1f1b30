package socket

import (
	"bytes"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/security"
)

func echo(conn net.Conn) {
	_, _ = io.Copy(conn, conn)
	_ = conn.Close()
}

func echoes(conn net.Conn, text string) error {
	got := make([]byte, len(text))
	_, sent := io.WriteString(conn, text)
	if _, err := io.ReadFull(conn, got); err != nil || sent != nil || string(got) != text {
		return errors.Join(errors.New("no echo"), sent, err)
	}
	return nil
}

// lines is a log that a test can wait on.
type lines chan string

func (l lines) Write(p []byte) (int, error) {
	l <- string(p)
	return len(p), nil
}

func TestWhoGetsInAndWhatBothEndsAreTold(t *testing.T) {
	type env = testutil.SecurityEnv
	locked, foreign, token := testutil.Locked(t), testutil.Locked(t), env{"MC_AUTH_TOKEN": "right"}
	tlsOnly := locked.With("MC_AUTH_TOKEN", "", "MC_TLS_REQUIRE_CLIENT_CERT", "")
	for name, c := range map[string]struct {
		listener, caller env
		told, logged     string // empty if it gets in
	}{
		"token":             {token, token, "", ""},
		"TLS":               {tlsOnly, tlsOnly.WithoutCertificate(), "", ""},
		"both":              {locked, locked, "", ""},
		"one name for all":  {locked, locked.With("MC_TLS_SERVER_NAME", testutil.CertName), "", ""},
		"no token":          {token, nil, "the other end uses a token", "this process uses a token"},
		"open listener":     {nil, token, "this process uses a token", "the other end uses a token"},
		"wrong token":       {token, env{"MC_AUTH_TOKEN": "wrong"}, "different tokens", "different tokens"},
		"wrong token, TLS":  {locked, locked.With("MC_AUTH_TOKEN", "wrong"), "different tokens", "different tokens"},
		"no TLS":            {tlsOnly, nil, "the other end uses TLS", "this process uses TLS"},
		"plain listener":    {nil, tlsOnly, "this process uses TLS", "the other end uses TLS"},
		"no certificate":    {locked, locked.WithoutCertificate(), "certificate required", "didn't provide a certificate"},
		"bare listener":     {tlsOnly.WithoutCertificate(), tlsOnly, "listener has no certificate", "listener has no certificate"},
		"foreign listener":  {locked, locked.With("MC_TLS_CA_FILE", foreign["MC_TLS_CA_FILE"]), "unknown authority", "bad certificate"},
		"foreign caller":    {locked.With("MC_TLS_CA_FILE", foreign["MC_TLS_CA_FILE"]), locked, "unknown certificate authority", "unknown authority"},
		"another's address": {locked, locked.With("MC_TLS_SERVER_NAME", "other.test"), "not other.test", "bad certificate"},
	} {
		t.Run(name, func(t *testing.T) {
			listener, log := listen(t), make(lines, 1)
			defer Serve(listener, Handlers{ProtoLane: echo}, c.listener.Config(t), slog.New(slog.NewTextHandler(log, nil))).Close()
			conn, err := Dial(t.Context(), listener.Addr().String(), ProtoLane, c.caller.Config(t))
			if err == nil {
				defer conn.Close()
				if err := echoes(conn, "hello"); err != nil || c.told != "" {
					t.Fatalf("it got in; the echo gave %v", err)
				}
				return
			}
			if c.told == "" || !errors.Is(err, ErrDenied) || !strings.Contains(err.Error(), c.told) {
				t.Fatalf("the caller was told: %v", err)
			}
			select {
			case line := <-log:
				if !strings.Contains(line, c.logged) {
					t.Errorf("the listener logged: %s", line)
				}
			case <-time.After(proctest.Patience):
				t.Error("the listener logged nothing")
			}
		})
	}
}

// recorded keeps what one end writes.
type recorded struct {
	net.Conn
	sent bytes.Buffer
}

func (r *recorded) Write(p []byte) (int, error) {
	r.sent.Write(p)
	return r.Conn.Write(p)
}

func TestTheTokenIsNotSentAndAProofServesOnce(t *testing.T) {
	sec, listener := security.Config{Token: "a token that must stay here"}, listen(t)
	var served atomic.Int32
	server := Serve(listener, Handlers{ProtoLane: func(conn net.Conn) { served.Add(1); echo(conn) }}, sec, slog.New(slog.DiscardHandler))
	defer server.Close()
	dial := func() net.Conn {
		conn, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		return conn
	}
	first := &recorded{Conn: dial()}
	if _, err := enter(first, "", ProtoLane, sec); err != nil || echoes(first, "x") != nil || strings.Contains(first.sent.String(), sec.Token) {
		t.Fatalf("sent %q, and got %v", first.sent.String(), err)
	}
	again := dial().(*net.TCPConn)
	_, _ = again.Write(first.sent.Bytes())
	_ = again.CloseWrite()
	_, _ = io.ReadAll(again)
	if served.Load() != 1 {
		t.Fatal("the same bytes got in again")
	}
}

// A go-between has a certificate of the cluster's, but not the token.
func TestAProofDoesNotPassFromOneTLSSessionToAnother(t *testing.T) {
	sec, target, between := testutil.Locked(t).Config(t), listen(t), listen(t)
	defer Serve(target, Handlers{ProtoLane: echo}, sec, slog.New(slog.DiscardHandler)).Close()
	go func() {
		in, _ := between.Accept()
		defer in.Close()
		out, _ := net.Dial("tcp", target.Addr().String())
		defer out.Close()
		_, _ = answer(in, credentialsOf(sec), func(Protocol) verdict { return served })
		_ = greet(out, ProtoLane, credentialsOf(sec))
		near, far := tls.Server(in, ListenerTLS(sec)), tls.Client(out, CallerTLS(sec, testutil.CertName))
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
	}()
	if _, err := Dial(t.Context(), between.Addr().String(), ProtoLane, sec); err == nil || !strings.Contains(err.Error(), "different tokens") {
		t.Fatalf("got %v", err)
	}
}

func TestAListenerMustProveTheTokenToo(t *testing.T) {
	listener := listen(t)
	go func() {
		conn, _ := listener.Accept()
		_, _ = answer(conn, withToken, func(Protocol) verdict { return served })
		_, _ = conn.Write(make([]byte, 32))
		_, _ = io.CopyN(io.Discard, conn, 32)
		echo(conn) // the caller's own proof
	}()
	if _, err := Dial(t.Context(), listener.Addr().String(), ProtoLane, security.Config{Token: "x"}); !errors.Is(err, ErrDenied) {
		t.Fatalf("got %v", err)
	}
}

func TestConnectionsAreBounded(t *testing.T) {
	listener, library, none := listen(t), NewListener(nil), security.Config{}
	defer serve(listener, Handlers{ProtoControl: library.Handle, ProtoLane: echo, ProtoRaft: echo}.placed(), none, limits{2, 2, 1}, slog.New(slog.DiscardHandler)).Close()
	defer library.Close()
	dial := func(d Protocol) (net.Conn, error) {
		conn, err := Dial(t.Context(), listener.Addr().String(), d, none)
		if err == nil {
			t.Cleanup(func() { _ = conn.Close() })
			err = echoes(conn, "x")
		}
		return conn, err
	}
	go func() {
		conn, _ := library.Accept()
		echo(conn)
	}()

	var silent [3]net.Conn
	for i := range silent {
		silent[i], _ = net.Dial("tcp", listener.Addr().String())
		defer silent[i].Close()
		_, _ = silent[i].Write([]byte(magic[:1])) // The kernel would hold back one that has sent nothing.
	}
	_ = silent[0].SetDeadline(time.Now().Add(greetingTimeout / 2))
	if _, err := silent[0].Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Fatalf("the oldest silent connection gave %v", err)
	}
	lent, first := dial(ProtoControl)
	_, second := dial(ProtoLane)
	if _, third := dial(ProtoLane); first != nil || second != nil || !errors.Is(third, ErrFull) {
		t.Fatalf("three callers got %v, %v and %v", first, second, third)
	}
	_ = lent.Close()
	proctest.Eventually(t, "there is room again", func() error { _, err := dial(ProtoLane); return err })
	if _, err := dial(ProtoRaft); err != nil {
		t.Fatalf("clients kept another master out: %v", err)
	}
}

func TestSilentAndIdleConnectionsAreClosed(t *testing.T) {
	testutil.InVirtualTime(t, func(t *testing.T) {
		closedAfter := func(conn net.Conn) time.Duration {
			start := time.Now()
			_, _ = conn.Read(make([]byte, 1))
			return time.Since(start)
		}
		pipes := NewListener(nil)
		defer Serve(pipes, nil, security.Config{}, slog.New(slog.DiscardHandler)).Close()
		caller, accepted := net.Pipe()
		go pipes.Handle(accepted)
		if got := closedAfter(caller); got != greetingTimeout {
			t.Errorf("a silent caller was kept for %v", got)
		}
	})
}
