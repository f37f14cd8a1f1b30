package doctor

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/mooncake/mooncake/segment"
)

// newSegment returns populated memory as a holder on this host would get it, or
// nil. It reports on huge pages.
func (d *doctor) newSegment() *segment.Segment {
	t, page := d.on("hugepages", ""), d.Client.HugePageSize
	options := segment.Options{HugePageSize: page, Logger: d.Client.Logger}
	length := max(d.Size+2*margin, 2*segment.Chunk)
	if page != 0 {
		folder := fmt.Sprintf("sys/kernel/mm/hugepages/hugepages-%dkB/", page>>10)
		free := d.read(folder + "free_hugepages")
		s, err := populated(length, options)
		if err == nil {
			t.ok("MC_STORE_USE_HUGEPAGE is set, and %s pages of %s are free; a segment must fit in them", free, size(page))
			return s
		}
		t.fail("reserve enough for the segments in /"+folder+"nr_hugepages, or unset MC_STORE_USE_HUGEPAGE", "%v", err)
		options.HugePageSize = 0
	}
	s, err := populated(length, options)
	if err != nil {
		d.on("memory", "").fail("free some memory, or lower --size", "%v", err)
	} else if page == 0 {
		d.checkTransparentPages()
	}
	return s
}

func populated(length int64, options segment.Options) (*segment.Segment, error) {
	s, err := segment.New(length, options)
	if err != nil {
		return nil, err
	}
	if err := s.Populate(0, length); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

// checkTransparentPages asks what the process has got, since the kernel's settings alone do not tell.
func (d *doctor) checkTransparentPages() {
	const reserve = "reserve huge pages and set MC_STORE_USE_HUGEPAGE=1"
	t, page := d.on("hugepages", ""), size(os.Getpagesize())
	_, mode, _ := strings.Cut(d.read("sys/kernel/mm/transparent_hugepage/shmem_enabled"), "[")
	mode, _, _ = strings.Cut(mode, "]")
	switch mapped := d.field("proc/self/smaps_rollup", "ShmemPmdMapped:"); {
	case mapped != "" && mapped != "0":
		t.ok("segments get transparent huge pages")
	case os.Getpagesize() >= 64<<10:
		t.ok("pages are of %s, which is large enough", page)
	case mode == "":
		t.warn(reserve, "the kernel has no transparent huge pages, so segments get pages of %s and are slow to map and register", page)
	default:
		t.warn("write within_size to /sys/kernel/mm/transparent_hugepage/shmem_enabled (it is "+mode+"); if memory is fragmented, "+reserve,
			"segments get pages of %s, and are slow to map and register", page)
	}
}
