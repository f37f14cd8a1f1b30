//go:build !rdma

package engine_test

import (
	"testing"

	"github.com/mooncake/mooncake/engine"
	"github.com/mooncake/mooncake/internal/verbs/verbstest"
)

// The NICs are test doubles. On EFA, engines that ask for RDMA must start, and use TCP.
func TestTheSuiteOnEachKindOfNIC(t *testing.T) {
	usual := paths
	defer func() { paths, holderConfig, callerConfig = usual, engine.Config{}, engine.Config{} }()
	holderConfig.Protocol, callerConfig.Protocol = "rdma", "rdma"
	for name, kind := range verbstest.Kinds {
		if paths = []engine.Path{engine.PathRDMA}; name == "EFA" {
			paths[0] = engine.PathTCP
		}
		t.Run(name, func(t *testing.T) {
			verbstest.Install(t, kind)
			for name, test := range suite {
				t.Run(name, test)
			}
		})
	}
}

var suite = map[string]func(*testing.T){
	"scattered batches": TestScatteredBatches,
	"several regions":   TestBatchOverSeveralRegions,
	"refusals":          TestRefusals,
	"many threads":      TestManyThreadsShareFewDescriptors,
	"cancelled calls":   TestCancelledCallsLetGoOfTheBuffer,
	"a running writer":  TestFenceStopsARunningWriter,
	"later links":       TestFenceCoversLinksNotYetMade,
	"withdraw":          TestWithdrawUnderLoadAndMountAgain,
	"close":             TestCloseEndsCallsAndFreesEverything,
}
