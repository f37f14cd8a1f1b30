package link

import (
	"encoding/binary"
	"io"
	"net"
	"time"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/transport"
)

// All numbers are little-endian. Every link begins with a hello:
//
//	hello:  cluster u64 | session u64
//	answer: link id u64
//
// A connection of socket.ProtoPeer carries one question. It names the links to
// cut, if any, and the answer comes once they have left. It may also ask for
// the list of published buffers, which is otherwise empty.
//
//	question: count u64 | 1 to list, else 0 u64 | count × link id u64
//	answer:   engine id u64 | shared-memory socket u64 | 1 if it has RDMA, else 0 u64 |
//	          count u64 | count × (region u64 | address u64 | length u64)

// helloTimeout is how long a holder waits for a caller's first message.
const helloTimeout = 10 * time.Second

// Identity is what an engine says about itself.
type Identity struct {
	// Engine is random, and new for each engine.
	Engine uint64
	// Socket names its Unix socket; it is zero if there is none.
	Socket uint64
	// RDMA says whether it serves socket.ProtoRDMA.
	RDMA bool
}

// Words encodes numbers as the paths' handshakes do.
func Words(words ...uint64) []byte {
	message := make([]byte, 0, 8*len(words))
	for _, word := range words {
		message = binary.LittleEndian.AppendUint64(message, word)
	}
	return message
}

// ReadWords reads n numbers that Words encoded.
func ReadWords(r io.Reader, n int) ([]uint64, error) {
	words := make([]uint64, n)
	return words, binary.Read(r, binary.LittleEndian, words)
}

// Accept takes over a connection, answers its hello and admits it as a served
// link. The caller closes the connection and then calls Leave.
func (t *Table) Accept(raw net.Conn) (*socket.Conn, *Link, error) {
	_ = raw.SetDeadline(time.Now().Add(helloTimeout))
	hello, err := ReadWords(raw, 2)
	if err != nil {
		_ = raw.Close()
		return nil, nil, err
	}
	conn, err := socket.Wrap(raw)
	if err != nil {
		return nil, nil, err
	}
	l, err := t.Admit(transport.Writer{Cluster: hello[0], Session: hello[1]}, Served)
	if err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	if err := conn.WriteAll(l.ctx, Words(l.ID)); err != nil {
		_ = conn.Close()
		l.Leave()
		return nil, nil, err
	}
	return conn, l, nil
}

// Answer serves a connection of socket.ProtoPeer, and closes it.
func (t *Table) Answer(conn net.Conn, self Identity) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(helloTimeout))
	question, err := ReadWords(conn, 2)
	if err != nil || question[0] > maxCut {
		return
	}
	ids, err := ReadWords(conn, int(question[0]))
	if err != nil {
		return
	}
	t.Cut(ids)
	var buffers []Buffer
	if question[1] == 1 {
		buffers = t.buffers()
	}
	answer := []uint64{self.Engine, self.Socket, wire.Flag(self.RDMA), uint64(len(buffers))}
	for _, b := range buffers {
		answer = append(answer, uint64(b.Region), b.Address, b.Length)
	}
	_, _ = conn.Write(Words(answer...))
}
