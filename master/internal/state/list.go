package state

import (
	"bytes"

	"github.com/mooncake/mooncake/internal/pb"
	"github.com/mooncake/mooncake/master/internal/index"
)

// resume returns where a scan of the index goes on. IDs mean nothing on another
// member, so a cursor from another term starts over.
func resume(cursor *pb.Cursor, term uint64) index.ID {
	if cursor.GetTerm() != term {
		return 1
	}
	return max(1, cursor.GetNext())
}

// List returns the tenant's keys in one stretch of the index.
func (s *State) List(tenant string, list *pb.List, term uint64) *pb.Listing {
	keys, scope := &pb.Keys{}, len(s.scoped(tenant, nil))
	id, prefix := resume(list.Cursor, term), s.scoped(tenant, list.Prefix)
	for effort := planEffort; id < s.objects.End(); id++ {
		if effort--; effort < 0 || keys.Len() == pb.MaxKeys || len(keys.Data) >= fullEntry {
			return &pb.Listing{Keys: keys, Cursor: &pb.Cursor{Term: term, Next: id}}
		}
		if !s.objects.InUse(id) || !bytes.HasPrefix(s.objects.Key(id), prefix) {
			continue
		}
		if _, present := s.standing(id); present {
			keys.Append(s.objects.Key(id)[scope:])
		}
	}
	return &pb.Listing{Keys: keys}
}
