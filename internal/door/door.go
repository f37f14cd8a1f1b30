// Package door opens every TCP connection between the project's processes.
//
// One port carries several protocols. The caller's first bytes name the one it
// wants and its wire version; the listener agrees or refuses. What follows
// belongs to that protocol.
//
//	greeting: "MNCK" | version u16 | door u8
//	answer:   "MNCK" | version u16 | 1 if the door is open, else 0
package door

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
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

// Dial connects to addr and opens door d. The context bounds both steps.
func Dial(ctx context.Context, addr string, d Door) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.SetDeadline(time.Unix(1, 0)) })
	err = greet(conn, d)
	if !stop() {
		err = ctx.Err()
	}
	if err != nil {
		_ = conn.Close()
		return nil, fmt.Errorf("greet %s: %w", addr, err)
	}
	return conn, nil
}

func greet(conn io.ReadWriter, d Door) error {
	if err := writeFrame(conn, byte(d)); err != nil {
		return err
	}
	version, open, err := readFrame(conn)
	switch {
	case err != nil:
		return err
	case version != Version:
		return versionError(version)
	case open != 1:
		return fmt.Errorf("%w: it does not serve protocol %d; check that a master's address "+
			"was not given for a holder's, or the reverse", ErrIncompatible, d)
	}
	return nil
}

// answer reads a greeting and replies to it.
func answer(conn io.ReadWriter, isOpen func(Door) bool) (Door, error) {
	version, wanted, err := readFrame(conn)
	if err != nil {
		return 0, err
	}
	d := Door(wanted)
	switch {
	case version != Version:
		err = versionError(version)
	case !isOpen(d):
		err = fmt.Errorf("%w: it asks for protocol %d, which this port does not serve", ErrIncompatible, d)
	default:
		return d, writeFrame(conn, 1)
	}
	return 0, errors.Join(err, writeFrame(conn, 0))
}

func versionError(theirs uint16) error {
	return fmt.Errorf("%w: it speaks wire version %d and this build speaks %d; run the same release on both",
		ErrIncompatible, theirs, Version)
}

func writeFrame(w io.Writer, last byte) error {
	_, err := w.Write(append(binary.LittleEndian.AppendUint16([]byte(magic), Version), last))
	return err
}

func readFrame(r io.Reader) (version uint16, last byte, err error) {
	var frame [frameSize]byte
	if _, err := io.ReadFull(r, frame[:]); err != nil {
		return 0, 0, err
	}
	if string(frame[:len(magic)]) != magic {
		return 0, 0, fmt.Errorf("%w: it is another program; masters and clients must all be "+
			"mooncake-go, whose wire protocol is its own", ErrIncompatible)
	}
	return binary.LittleEndian.Uint16(frame[len(magic):]), frame[frameSize-1], nil
}
