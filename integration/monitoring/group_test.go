package monitoring

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/proctest"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/master"
)

func TestAGroupsMetricsAddUp(t *testing.T) {
	var peers []string
	for range 3 {
		peers = append(peers, fmt.Sprint("127.0.0.1:", proctest.Port(t)))
	}
	var masters []*master.Master
	for _, address := range peers {
		config := storetest.MasterConfig(t)
		config.Address, config.Peers = address, peers
		masters = append(masters, storetest.Master(t, config))
	}
	put(t, storetest.Client(t, client.Config{SegmentSize: mib}, peers...), client.PutOptions{}, 10, "a")
	proctest.Eventually(t, "each has the key, and only the leader shows it as the pool's", func() error {
		var copies, keys float64
		for _, m := range masters {
			s := scrape(t, m.HTTPAddr())
			copies, keys = copies+s["mooncake_raft_keys"], keys+s["master_key_count"]
			if page := fetch(t, m.HTTPAddr(), "/"); strings.Count(page, ">leader<") != 1 || strings.Count(page, ">standby<") != 2 {
				return fmt.Errorf("a page shows other roles:\n%s", page)
			}
		}
		if copies != 3 || keys != 1 {
			return fmt.Errorf("there are %v copies and %v keys", copies, keys)
		}
		return nil
	})
}
