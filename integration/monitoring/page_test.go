package monitoring

import (
	"fmt"
	"html"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/mooncake/mooncake/client"
	"github.com/mooncake/mooncake/internal/testutil/storetest"
)

func TestMarkupStaysText(t *testing.T) {
	t.Parallel()
	m := startMaster(t, time.Hour)
	if page := fetch(t, m.HTTPAddr(), "/"); !strings.Contains(page, "No memory is mounted") {
		t.Errorf("an empty pool shows as\n%s", page)
	}
	c := storetest.Client(t, client.Config{SegmentSize: 4 * mib}, m.Addr())
	put(t, c, client.PutOptions{}, 1234, markupKey)
	mountMarkup(t, m)

	page := fetch(t, m.HTTPAddr(), "/?key="+url.QueryEscape(markupKey))
	for _, text := range []string{markupKey, markupName, markupHost} {
		if strings.Contains(page, text) || !strings.Contains(html.UnescapeString(page), text) {
			t.Errorf("%s is missing, or not escaped", text)
		}
	}
	if !strings.Contains(page, "1,234 bytes") {
		t.Errorf("the value is not described in\n%s", page)
	}
	if page := fetch(t, m.HTTPAddr(), "/?tenant_id=other&key="+url.QueryEscape(markupKey)); !strings.Contains(page, "No such key") {
		t.Errorf("another tenant's lookup gives\n%s", page)
	}
	// A lease would refuse this.
	must(t, c.Remove(t.Context(), markupKey, client.RemoveOptions{}))
	reported(t, m).check(t, scraped{fmt.Sprintf("segment_total_capacity_bytes{segment=%q}", markupName): 1})
}
