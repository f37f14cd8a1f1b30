package faults

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mooncake/mooncake/internal/socket"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

// The layout of a connection's first bytes.
const (
	greetingSize = 7
	memberIDSize = 32
)

// network is the proxies, and the cuts that are in force at them.
type network struct {
	proxies []*storetest.Proxy
	cuts    []*cut
}

// cut gives its verdict to the chunks that it matches. Proxies call match concurrently.
type cut struct {
	verdict storetest.Verdict
	match   func(at *storetest.Proxy, chunk storetest.Chunk) bool
}

func (n *network) add(t *testing.T, target func() string) *storetest.Proxy {
	proxy := storetest.NewProxy(t, target)
	n.proxies = append(n.proxies, proxy)
	return proxy
}

// impose puts a cut in force. Mending it delivers what it has held.
func (n *network) impose(c *cut) (mend func()) {
	n.set(append(slices.Clone(n.cuts), c))
	return func() { n.set(slices.DeleteFunc(slices.Clone(n.cuts), func(other *cut) bool { return other == c })) }
}

func (n *network) set(cuts []*cut) {
	n.cuts = cuts
	for _, proxy := range n.proxies {
		proxy.Filter(func(chunk storetest.Chunk) storetest.Verdict {
			for _, c := range cuts {
				if c.match(proxy, chunk) {
					return c.verdict
				}
			}
			return storetest.Pass
		})
	}
}

func through(chunk storetest.Chunk, d socket.Protocol) bool {
	return len(chunk.Head) >= greetingSize && socket.Protocol(chunk.Head[greetingSize-1]) == d
}

// calledBy reports whether the chunk is on a Raft connection that m dialled.
func calledBy(chunk storetest.Chunk, m *master) bool {
	return through(chunk, socket.ProtoRaft) && len(chunk.Head) >= greetingSize+memberIDSize &&
		string(bytes.TrimSpace(chunk.Head[greetingSize:][:memberIDSize])) == m.id
}

// dialledBy returns a test for the connections of a process. Clients do not name
// themselves, and learn the masters' addresses from the leader, so only the
// kernel can tell.
func dialledBy(pid int) func(storetest.Chunk) bool {
	var mu sync.Mutex
	owns := map[int]bool{}
	return func(chunk storetest.Chunk) bool {
		mu.Lock()
		defer mu.Unlock()
		if _, known := owns[chunk.Port]; !known {
			owns[chunk.Port] = false
			notePorts(pid, owns)
		}
		return owns[chunk.Port]
	}
}

// notePorts notes for each port in use whether the process has a socket on it.
// A process that has ended has none.
func notePorts(pid int, owns map[int]bool) {
	dir := fmt.Sprint("/proc/", pid)
	table, _ := os.ReadFile(dir + "/net/tcp")
	descriptors, _ := os.ReadDir(dir + "/fd")
	sockets := map[string]bool{}
	for _, descriptor := range descriptors {
		target, _ := os.Readlink(dir + "/fd/" + descriptor.Name())
		sockets[target] = true
	}
	const localField, inodeField, established = 1, 9, " 01 "
	for line := range strings.Lines(string(table)) {
		if !strings.Contains(line, established) {
			continue
		}
		fields := strings.Fields(line)
		_, hex, _ := strings.Cut(fields[localField], ":")
		if port, err := strconv.ParseUint(hex, 16, 16); err == nil {
			owns[int(port)] = owns[int(port)] || sockets["socket:["+fields[inodeField]+"]"]
		}
	}
}
