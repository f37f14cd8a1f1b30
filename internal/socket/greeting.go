// Package socket opens, accepts and guards every TCP connection between the project's processes.
//
// One port carries several protocols. The caller's first bytes, the greeting, name
// the protocol that it wants, its wire version and the kinds of credentials that it
// uses. The listener agrees or refuses. Both ends then prove their credentials, as
// credentials.go describes, and all that follows belongs to the protocol.
//
//	greeting: "MNCK" | version u16 | credentials + protocol u8
//	answer:   "MNCK" | version u16 | credentials + verdict u8
package socket

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// Protocol names what a connection is for.
type Protocol byte

// The numbers are part of the wire protocol.
const (
	ProtoControl    Protocol = 1 // gRPC to a master
	ProtoLane       Protocol = 2 // per-key calls to a master
	ProtoRaft       Protocol = 3 // between masters
	ProtoPeer       Protocol = 4 // questions to an engine about itself and its links
	ProtoTCP        Protocol = 5 // data over TCP
	ProtoRDMA       Protocol = 6 // set-up of queue pairs
	ProtoStandalone Protocol = 7 // a mooncake_client tells a local process how to join beside it
	ProtoDisk       Protocol = 8 // loads from a holder's disk
	ProtoMemory     Protocol = 9 // a segment's memfd, over a Unix socket
	// A master that follows passes these on to its leader, as ProtoControl and ProtoLane.
	ProtoRelayedControl Protocol = 10
	ProtoRelayedLane    Protocol = 11
	// Heartbeats to a master that offers wire.Feature_FEATURE_HEARTBEAT_PROTOCOL, directly and through a follower.
	ProtoHeartbeat        Protocol = 12
	ProtoRelayedHeartbeat Protocol = 13
)

// verdict is the listener's answer. Its numbers are part of the wire protocol too.
type verdict byte

const (
	notServed     verdict = 0
	served        verdict = 1
	full          verdict = 2
	noCertificate verdict = 3
)

// Version is the wire version of everything that follows a greeting.
const Version = 1

const (
	magic     = "MNCK"
	frameSize = len(magic) + 3
)

// ErrIncompatible reports that the other end does not speak our protocol, so
// trying it again is pointless.
var ErrIncompatible = errors.New("incompatible peer")

// ErrFull reports that a port has no descriptor for another connection.
var ErrFull = errors.New("the listener is at its limit of connections; raise its ulimit -n, or find the client that leaks them")

func greet(conn io.ReadWriter, p Protocol, ours credentials) error {
	if err := writeFrame(conn, ours, byte(p)); err != nil {
		return err
	}
	version, theirs, said, err := readFrame(conn)
	switch {
	case err != nil:
		return err
	case version != Version:
		return versionError(version)
	case theirs != ours:
		return ours.mismatch(theirs)
	}
	return verdict(said).err(p)
}

// answer reads a greeting and replies to it.
func answer(conn io.ReadWriter, ours credentials, judge func(Protocol) verdict) (Protocol, error) {
	version, theirs, wanted, err := readFrame(conn)
	if err != nil {
		return 0, err
	}
	p, v := Protocol(wanted), notServed
	switch {
	case version != Version:
		err = versionError(version)
	case theirs != ours:
		err = ours.mismatch(theirs)
	default:
		v = judge(p)
		err = v.err(p)
	}
	return p, errors.Join(err, writeFrame(conn, ours, byte(v)))
}

func (v verdict) err(p Protocol) error {
	switch v {
	case served:
		return nil
	case full:
		return ErrFull
	case noCertificate:
		return errNoCertificate
	default:
		return fmt.Errorf("%w: the port does not serve protocol %d; check that a master's address "+
			"was not given for a holder's, or the reverse", ErrIncompatible, p)
	}
}

func versionError(theirs uint16) error {
	return fmt.Errorf("%w: it speaks wire version %d and this build speaks %d; run the same release on both",
		ErrIncompatible, theirs, Version)
}

func writeFrame(w io.Writer, kinds credentials, last byte) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte(magic), Version), byte(kinds)|last))
	return err
}

func readFrame(r io.Reader) (version uint16, kinds credentials, last byte, err error) {
	var frame [frameSize]byte
	if _, err := io.ReadFull(r, frame[:]); err != nil {
		return 0, 0, 0, err
	}
	if string(frame[:len(magic)]) != magic {
		return 0, 0, 0, fmt.Errorf("%w: it is another program; masters and clients must all be "+
			"mooncake-go, whose wire protocol is its own", ErrIncompatible)
	}
	kinds = credentials(frame[frameSize-1]) & (withToken | withTLS)
	return binary.LittleEndian.Uint16(frame[len(magic):]), kinds, frame[frameSize-1] &^ byte(kinds), nil
}
