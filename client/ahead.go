package client

import (
	"github.com/mooncake/mooncake/internal/disk/load"
	"github.com/mooncake/mooncake/internal/wire"
)

// maxHints bounds the holders that a client is telling to load ahead at one time. Further ones are not told.
const maxHints = 16

// loadAhead has the values that a check has found only on disks loaded there, since their read usually follows. It does not wait.
func (s *session) loadAhead(values []*wire.DiskValue) {
	t, wants := s.topology.Load(), map[*holder][]load.Want{}
	for _, v := range values {
		if h := t.byID[v.Disk]; h != nil && h.disk && !h.troubled() {
			wants[h] = append(wants[h], load.Want{File: v.File, Version: v.Version, Size: v.Size, Ahead: true})
		}
	}
	for h, its := range wants {
		if s.hints.Add(1) > maxHints {
			s.hints.Add(-1)
			return
		}
		go func() {
			defer s.hints.Add(-1)
			_, _ = h.peer().ReadDisk(h.mounted(), h.Region, its) // The read will meet any fault again.
		}()
	}
}
