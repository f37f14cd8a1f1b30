package socket

import (
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"slices"
)

// Each end proves that it has the token, and neither sends it:
//
//	listener: nonce
//	caller:   nonce | HMAC(token, "caller" | both nonces | scope)
//	listener: HMAC(token, "listener" | both nonces | scope), or zeros to refuse
//
// The caller goes first, so a stranger who merely connects gets nothing to test
// guesses against. The scope names the protocol and the TLS connection, which makes a
// proof useless on any other.
const proofSize = sha256.Size

var errWrongToken = fmt.Errorf("%w: the two ends have different tokens; give both the same MC_AUTH_TOKEN", ErrDenied)

func nonce() []byte {
	b := make([]byte, proofSize)
	_, _ = rand.Read(b) // It never fails.
	return b
}

func proof(token, role string, parts ...[]byte) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write([]byte("mooncake " + role + "\x00"))
	mac.Write(slices.Concat(parts...))
	return mac.Sum(nil)
}

// Challenge is the listener's half of the proof.
func Challenge(conn io.ReadWriter, token string, scope []byte) error {
	ours, reply := nonce(), make([]byte, 2*proofSize)
	if _, err := conn.Write(ours); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, reply); err != nil {
		return err
	}
	theirs := reply[:proofSize]
	if !hmac.Equal(reply[proofSize:], proof(token, "caller", ours, theirs, scope)) {
		_, _ = conn.Write(make([]byte, proofSize))
		return errWrongToken
	}
	_, err := conn.Write(proof(token, "listener", ours, theirs, scope))
	return err
}

// Respond is the caller's half.
func Respond(conn io.ReadWriter, token string, scope []byte) error {
	ours, theirs, verdict := nonce(), make([]byte, proofSize), make([]byte, proofSize)
	if _, err := io.ReadFull(conn, theirs); err != nil {
		return err
	}
	if _, err := conn.Write(slices.Concat(ours, proof(token, "caller", theirs, ours, scope))); err != nil {
		return err
	}
	if _, err := io.ReadFull(conn, verdict); err != nil {
		return err
	}
	if !hmac.Equal(verdict, proof(token, "listener", theirs, ours, scope)) {
		return errWrongToken
	}
	return nil
}

// MetadataToken is what engines show the metadata service. HTTP sends it as it
// is, so it is derived from the token and opens nothing else.
func MetadataToken(token string) string { return hex.EncodeToString(proof(token, "metadata")) }
