package socket

import (
	"bytes"
	"crypto/tls"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/internal/testutil"
	"github.com/mooncake/mooncake/security"
)

// FuzzHandshake plays each end against each set of credentials. No bytes that are fixed
// beforehand may pass for credentials, and without them the right greeting alone may pass.
func FuzzHandshake(f *testing.F) {
	for _, last := range []byte{byte(ProtoLane), byte(served), byte(ProtoRaft), byte(notServed)} {
		for _, l := range []credentials{0, withToken, withTLS, withToken | withTLS} {
			f.Add(append([]byte("MNCK\x01\x00"), append([]byte{byte(l) | last}, make([]byte, 70)...)...))
		}
	}
	f.Add([]byte("MNCK\x02\x00\x02"))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	const token = "not to be shown"
	onlyLane := func(d Protocol) verdict { return map[Protocol]verdict{ProtoLane: served}[d] }
	f.Fuzz(func(t *testing.T, input []byte) {
		for _, sec := range []security.Config{{}, {Token: token}, {TLS: &tls.Config{}}, {Token: token, TLS: &tls.Config{}}} {
			for greeting, shake := range map[string]func(net.Conn) (net.Conn, error){
				"MNCK\x01\x00\x01": func(raw net.Conn) (net.Conn, error) { return enter(raw, "host", ProtoLane, sec) },
				"MNCK\x01\x00\x02": func(raw net.Conn) (net.Conn, error) {
					conn, _, err := receive(raw, sec, onlyLane)
					return conn, err
				},
			} {
				wantRest, right := strings.CutPrefix(string(input), greeting)
				output := testutil.Exchange(t, input, func(raw net.Conn) {
					conn, err := shake(raw)
					if (err == nil) != (right && credentialsOf(sec) == 0) {
						t.Errorf("with credentials %#x the handshake gave %v", credentialsOf(sec), err)
					} else if err == nil {
						if rest, _ := io.ReadAll(conn); string(rest) != wantRest {
							t.Errorf("the protocol got %q, want %q", rest, wantRest)
						}
					}
				})
				if bytes.Contains(output, []byte(token)) {
					t.Fatal("the token was sent")
				}
			}
		}
	})
}
