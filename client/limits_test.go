package client_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
	"github.com/mooncake/mooncake/internal/wire"
)

func TestNewKeysPastTheMastersLimitAreRefusedByName(t *testing.T) {
	t.Parallel()
	config := storetest.MasterConfig(t)
	config.MaxKeys = 3
	c := storetest.Client(t, client.Config{SegmentSize: 1 << 20}, storetest.Master(t, config).Addr())
	items := make([]client.Item, 5)
	for i := range items {
		items[i] = client.Item{Key: fmt.Sprint(i), Slices: [][]byte{{1}}}
	}
	// The batch crosses the limit as it commits, and the next put as it reserves.
	errs := append(c.PutBatch(t.Context(), items, client.PutOptions{}), c.Put(t.Context(), "late", []byte("xy")))
	for i, err := range errs {
		if refused := errors.Is(err, client.ErrNoSpace) && strings.Contains(err.Error(), "--max_keys"); refused != (i >= 3) {
			t.Errorf("put %d gave %v", i, err)
		}
	}
	err := errors.Join(c.PutBatch(t.Context(), items[:1], client.PutOptions{Replace: true})[0],
		c.Remove(t.Context(), "1", client.RemoveOptions{}), c.Put(t.Context(), "late", []byte("xy")))
	if err != nil {
		t.Fatalf("a replacement, or a put after a removal, gave %v", err)
	}

	many := make([][]byte, wire.MaxSlices+1)
	many[0] = []byte{1}
	for _, err := range []error{c.PutBatch(t.Context(), []client.Item{{Key: "0", Slices: many}}, client.PutOptions{})[0],
		c.GetBatch(t.Context(), []client.Read{{Key: "0", Slices: many}})[0].Err} {
		if !errors.Is(err, client.ErrInvalid) || !strings.Contains(err.Error(), "slices; the limit is") {
			t.Errorf("too many slices gave %v", err)
		}
	}
}
