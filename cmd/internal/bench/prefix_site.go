package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/mooncake/mooncake/client"
)

// prefixLease is short, since the turns come far faster than people take them.
const prefixLease = 5 * time.Millisecond

// turn is a prompt: all the blocks of its conversation so far.
type turn struct {
	conversation uint64
	blocks       []uint64
}

// converse returns the turns of so many conversations at a time. Each has five on average, of 2 to 14 new blocks.
func converse(turns, atATime int) (all []turn) {
	random, open := rand.New(rand.NewPCG(1, 1)), make([]turn, atATime)
	var block uint64
	for i := range uint64(turns) {
		t := &open[random.IntN(atATime)]
		if t.blocks == nil || random.IntN(5) == 0 {
			*t = turn{conversation: i}
		}
		for range 2 + random.IntN(13) {
			block++
			t.blocks = append(t.blocks, block)
		}
		all = append(all, *t)
	}
	return all
}

// site is a master, and the engines and holders of one row. All of those are clients in this process.
type site struct {
	cluster
	PrefixConfig
	row        *PrefixRow
	oneAddress bool
	// engines has each engine's ranks, and holders the clients that have each host's segments.
	engines, holders [prefixHosts][]*client.Client
}

func (s *site) name() string {
	if s.oneAddress {
		return "one address"
	}
	return s.row.name()
}

func (s *site) start(ctx context.Context) error {
	s.lease = prefixLease
	masters, err := s.startMasters(ctx, 1)
	open := func(network, host int, segmentSize int64) (c *client.Client) {
		settings := client.Config{Masters: masters, SegmentSize: segmentSize, Logger: s.Logger}
		if settings.Engine.Host = fmt.Sprintf("127.0.%d.%d:0", network, 2+host); s.oneAddress {
			settings.Engine.Host = anyLocalPort
		}
		if err == nil {
			if c, err = openClient(ctx, settings); err == nil {
				s.undo = append(s.undo, c.Close)
			}
		}
		return c
	}
	size := int64(s.Blocks) * prefixValue
	for host := range prefixHosts {
		for range s.Ranks {
			if s.row.Separate {
				s.engines[host] = append(s.engines[host], open(1, host, 0))
			} else {
				s.engines[host] = append(s.engines[host], open(0, host, size))
			}
		}
		if s.holders[host] = s.engines[host]; s.row.Separate {
			s.holders[host] = []*client.Client{open(0, host, size*int64(s.Ranks))}
		}
	}
	return err
}

func blockKey(block uint64, rank int) string { return fmt.Sprint("block-", block, "@rank-", rank) }

func blockValue(block uint64, rank int) []byte {
	return bytes.Repeat(binary.LittleEndian.AppendUint64(nil, block<<16|uint64(rank)), prefixValue/8)
}

// keys lists those of all ranks, block by block.
func (s *site) keys(blocks []uint64) (keys []string) {
	for _, block := range blocks {
		for rank := range s.Ranks {
			keys = append(keys, blockKey(block, rank))
		}
	}
	return keys
}

// usable returns how many leading blocks are there for every rank.
func (s *site) usable(present []bool) int {
	return slices.Index(append(present, false), false) / s.Ranks
}

// hostsOf returns the host of each key's value, or -1 if it has none.
func hostsOf(ctx context.Context, c *client.Client, keys []string) (hosts []int, err error) {
	for _, info := range c.Stat(ctx, keys...) {
		if errors.Is(info.Err, client.ErrNotFound) {
			hosts = append(hosts, -1)
			continue
		} else if info.Err != nil {
			return nil, info.Err
		}
		address, err := netip.ParseAddrPort(info.Replicas[0].Extents[0].Segment)
		if err != nil {
			return nil, err
		}
		hosts = append(hosts, max(0, int(address.Addr().As4()[3])-2))
	}
	return hosts, nil
}

// serve does what an engine does with a prompt. It returns the hosts of the values that it has read.
func (s *site) serve(ctx context.Context, engine int, t turn) (hosts []int, err error) {
	keys := s.keys(t.blocks)
	present, err := s.engines[engine][0].Exists(ctx, keys...)
	if err != nil {
		return nil, err
	}
	hits := s.usable(present)
	if hosts, err = hostsOf(ctx, s.engines[engine][0], keys[:hits*s.Ranks]); err != nil {
		return nil, err
	}
	var ranks errgroup.Group
	for rank, c := range s.engines[engine] {
		ranks.Go(func() error { return readBlocks(ctx, c, rank, t.blocks[:hits]) })
	}
	if err := ranks.Wait(); err != nil {
		return nil, err
	}
	for rank, c := range s.engines[engine] {
		var items []client.Item
		for i, block := range t.blocks {
			if !present[i*s.Ranks+rank] {
				items = append(items, client.Item{Key: blockKey(block, rank), Slices: [][]byte{blockValue(block, rank)}})
			}
		}
		ranks.Go(func() error { return cmp.Or(c.PutBatch(ctx, items, client.PutOptions{})...) })
	}
	return hosts, ranks.Wait()
}

func readBlocks(ctx context.Context, c *client.Client, rank int, blocks []uint64) error {
	reads := make([]client.Read, len(blocks))
	for i, block := range blocks {
		reads[i] = client.Read{Key: blockKey(block, rank), Slices: [][]byte{make([]byte, prefixValue)}}
	}
	for i, result := range c.GetBatch(ctx, reads) {
		if result.Err != nil {
			return result.Err
		} else if !bytes.Equal(reads[i].Slices[0], blockValue(blocks[i], rank)) {
			return fmt.Errorf("%s has wrong bytes; please report this as a bug", reads[i].Key)
		}
	}
	return nil
}

func (s *site) measure(ctx context.Context, turns []turn) error {
	if err := s.start(ctx); err != nil {
		return err
	}
	extra := 0
	if s.row.Uneven {
		extra = heavyWeight - 1
	}
	var asked, hits, local int
	var served [prefixHosts]int
	latest := map[uint64]turn{}
	for i, t := range turns {
		// A conversation stays with its engine.
		engine := max(0, rand.New(rand.NewPCG(2, t.conversation)).IntN(prefixHosts+extra)-extra)
		hosts, err := s.serve(ctx, engine, t)
		if err != nil {
			return err
		}
		if latest[t.conversation] = t; i < len(turns)/2 {
			continue
		}
		asked, hits = asked+len(t.blocks)*s.Ranks, hits+len(hosts)
		for _, host := range hosts {
			if served[host]++; host == engine && !s.row.Separate {
				local++
			}
		}
	}
	reads := float64(max(1, hits))
	s.row.HitRatio, s.row.Local, s.row.Busiest = float64(hits)/float64(asked), float64(local)/reads, float64(prefixHosts*slices.Max(served[:]))/reads
	if s.oneAddress {
		return nil
	}
	return s.loseHosts(ctx, latest)
}

// loseHosts works out from the values' places what the loss of each host would leave. It then closes the first
// host's clients, and checks that just that is left.
func (s *site) loseHosts(ctx context.Context, latest map[uint64]turn) error {
	asker := s.engines[prefixHosts-1][0]
	var before, all, after int
	var left [prefixHosts]int
	for _, t := range latest {
		hosts, err := hostsOf(ctx, asker, s.keys(t.blocks))
		if err != nil {
			return err
		}
		hosts = hosts[:slices.Index(append(hosts, -1), -1)]
		before += len(hosts) / s.Ranks
		for lost := range left {
			kept := slices.Index(append(hosts, lost), lost) / s.Ranks
			left[lost], all = left[lost]+kept, all+kept
		}
	}
	s.row.Kept = float64(all) / float64(max(1, prefixHosts*before))
	for _, c := range s.holders[0] {
		if err := c.Close(); err != nil {
			return err
		}
	}
	for _, t := range latest {
		present, err := asker.Peek(ctx, s.keys(t.blocks)...)
		if err != nil {
			return err
		}
		after += s.usable(present)
	}
	if after != left[0] {
		return fmt.Errorf("%d blocks are usable without the first host, and %d should be; please report this as a bug", after, left[0])
	}
	return nil
}
