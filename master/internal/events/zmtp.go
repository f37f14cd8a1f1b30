// This file is as much of ZeroMQ's wire protocol, ZMTP 3.0, as the bound end of a PUB socket needs. A library's PUB
// socket sends the same messages to everyone, and cannot say who has joined or fallen behind.

package events

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io"
)

const (
	greetingSize = 64
	mechanismAt  = 12
	// The flags of a frame.
	hasMore, isLong, isCommand = 1, 2, 4
	// maxIncoming bounds a subscriber's frames, which are commands and topics.
	maxIncoming = 8 << 10
)

var errNotZMTP = errors.New("it does not speak ZMTP 3 without a security mechanism; connect a plain SUB socket of ZeroMQ 4 or later")

// greet exchanges the greetings, and says that this end is ready.
func greet(out io.Writer, in *bufio.Reader) error {
	ours := make([]byte, greetingSize)
	ours[0], ours[9], ours[10] = 0xff, 0x7f, 3
	copy(ours[mechanismAt:], "NULL")
	if _, err := out.Write(ours); err != nil {
		return err
	}
	theirs := make([]byte, greetingSize)
	if _, err := io.ReadFull(in, theirs); err != nil {
		return err
	}
	if theirs[0] != 0xff || theirs[10] < 3 || !bytes.HasPrefix(theirs[mechanismAt:], []byte("NULL\x00")) {
		return errNotZMTP
	}
	_, err := out.Write(appendFrame(nil, isCommand, []byte("\x05READY\x0bSocket-Type\x00\x00\x00\x03PUB")))
	return err
}

func appendFrame(b []byte, flags byte, body []byte) []byte {
	if len(body) > 0xff {
		return append(binary.BigEndian.AppendUint64(append(b, flags|isLong), uint64(len(body))), body...)
	}
	return append(append(b, flags, byte(len(body))), body...)
}

func readFrame(in *bufio.Reader) (flags byte, body []byte, err error) {
	if flags, err = in.ReadByte(); err != nil {
		return 0, nil, err
	}
	var size [8]byte
	sent := size[7:]
	if flags&isLong != 0 {
		sent = size[:]
	}
	if _, err := io.ReadFull(in, sent); err != nil {
		return 0, nil, err
	}
	if binary.BigEndian.Uint64(size[:]) > maxIncoming {
		return 0, nil, errNotZMTP
	}
	body = make([]byte, binary.BigEndian.Uint64(size[:]))
	_, err = io.ReadFull(in, body)
	return flags, body, err
}

// awaitWish reads until the peer subscribes to the empty topic, or cancels that. No other topic matches an event.
// It answers the peer's pings meanwhile.
func awaitWish(out io.Writer, in *bufio.Reader) (subscribed bool, err error) {
	const pingHead = len("\x04PING") + 2 // The context follows a time to live.
	for {
		flags, body, err := readFrame(in)
		switch command, text := flags&isCommand != 0, string(body); {
		case err != nil:
			return false, err
		case !command && text == "\x01" || command && text == "\x09SUBSCRIBE":
			return true, nil
		case !command && text == "\x00" || command && text == "\x06CANCEL":
			return false, nil
		case command && len(body) >= pingHead && text[:pingHead-2] == "\x04PING":
			if _, err := out.Write(appendFrame(nil, isCommand, append([]byte("\x04PONG"), body[pingHead:]...))); err != nil {
				return false, err
			}
		}
	}
}
