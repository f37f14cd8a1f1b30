// Package door opens every TCP connection between the project's processes.
//
// One port carries several protocols. The caller's first bytes name the one it
// wants, its wire version and its locks; the listener agrees or refuses. The
// locks are then opened, as locks.go says. What follows belongs to that protocol.
//
//	greeting: "MNCK" | version u16 | locks + door u8
//	answer:   "MNCK" | version u16 | locks + verdict u8
package door

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/mooncake/mooncake/security"
)

// Door names a protocol.
type Door byte

// The numbers are part of the wire protocol.
const (
	Control    Door = 1 // gRPC to a master
	Lane       Door = 2 // per-key calls to a master
	Raft       Door = 3 // between masters
	Peer       Door = 4 // questions to an engine about itself and its links
	TCP        Door = 5 // data over TCP
	RDMA       Door = 6 // set-up of queue pairs
	Standalone Door = 7 // a mooncake_client tells a local process how to join beside it
	Disk       Door = 8 // loads from a holder's disk
	Memory     Door = 9 // a segment's memfd, over a Unix socket
)

// verdict is the listener's answer. Its numbers are part of the wire protocol too.
type verdict byte

const (
	shut          verdict = 0
	open          verdict = 1
	full          verdict = 2
	noCertificate verdict = 3
)

// Version is the wire version of everything behind every door.
const Version = 1

const (
	magic     = "MNCK"
	frameSize = len(magic) + 3
)

// ErrIncompatible reports that the other end does not speak our protocol, so
// trying it again is pointless.
var ErrIncompatible = errors.New("incompatible peer")

var errFull = errors.New("the listener is at its limit of connections; raise its ulimit -n, or find the client that leaks them")

// Dial connects to addr and opens door d. The context bounds both steps.
func Dial(ctx context.Context, addr string, d Door, sec security.Config) (net.Conn, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = raw.SetDeadline(time.Unix(1, 0)) })
	host, _, _ := net.SplitHostPort(addr)
	conn, err := enter(raw, host, d, sec)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("greet %s: %w", addr, err)
	}
	return conn, nil
}

func greet(conn io.ReadWriter, d Door, ours locks) error {
	if err := writeFrame(conn, ours, byte(d)); err != nil {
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
	return verdict(said).err(d)
}

// answer reads a greeting and replies to it.
func answer(conn io.ReadWriter, ours locks, judge func(Door) verdict) (Door, error) {
	version, theirs, wanted, err := readFrame(conn)
	if err != nil {
		return 0, err
	}
	d, v := Door(wanted), shut
	switch {
	case version != Version:
		err = versionError(version)
	case theirs != ours:
		err = ours.mismatch(theirs)
	default:
		v = judge(d)
		err = v.err(d)
	}
	return d, errors.Join(err, writeFrame(conn, ours, byte(v)))
}

func (v verdict) err(d Door) error {
	switch v {
	case open:
		return nil
	case full:
		return errFull
	case noCertificate:
		return errNoCertificate
	default:
		return fmt.Errorf("%w: the port does not serve protocol %d; check that a master's address "+
			"was not given for a holder's, or the reverse", ErrIncompatible, d)
	}
}

func versionError(theirs uint16) error {
	return fmt.Errorf("%w: it speaks wire version %d and this build speaks %d; run the same release on both",
		ErrIncompatible, theirs, Version)
}

func writeFrame(w io.Writer, l locks, last byte) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte(magic), Version), byte(l)|last))
	return err
}

func readFrame(r io.Reader) (version uint16, l locks, last byte, err error) {
	var frame [frameSize]byte
	if _, err := io.ReadFull(r, frame[:]); err != nil {
		return 0, 0, 0, err
	}
	if string(frame[:len(magic)]) != magic {
		return 0, 0, 0, fmt.Errorf("%w: it is another program; masters and clients must all be "+
			"mooncake-go, whose wire protocol is its own", ErrIncompatible)
	}
	l = locks(frame[frameSize-1]) & (withToken | withTLS)
	return binary.LittleEndian.Uint16(frame[len(magic):]), l, frame[frameSize-1] &^ byte(l), nil
}
