package node

import (
	"context"
	"net"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"github.com/mooncake/mooncake/internal/door"
)

const (
	connectionsPerMember = 3
	transportTimeout     = 2 * time.Second
)

// streams carries Raft through its door on the master's one port.
type streams struct{ net.Listener }

func (streams) Dial(address raft.ServerAddress, timeout time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	return door.Dial(ctx, string(address), door.Raft)
}

func newTransport(listener net.Listener, logger hclog.Logger) *raft.NetworkTransport {
	return raft.NewNetworkTransportWithLogger(streams{listener}, connectionsPerMember, transportTimeout, logger)
}
