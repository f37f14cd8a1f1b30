package state

import (
	"bytes"

	"github.com/mooncake/mooncake/internal/wire"
	"github.com/mooncake/mooncake/master/internal/index"
)

// resume returns the ID at which a scan of the index goes on. IDs differ between members, so a cursor from
// another term starts the scan over.
func resume(cursor *wire.Cursor, term uint64) index.ID {
	if cursor.GetTerm() != term {
		return 1
	}
	return max(1, cursor.GetNext())
}

// List returns the tenant's keys in one stretch of the index.
func (l *Leader) List(tenant string, list *wire.List) *wire.Listing {
	return l.list(tenant, list, fullEntry, func(id index.ID) bool {
		_, present := l.standing(id)
		return present
	})
}

// Candidates is List for a removal by pattern. It also has the keys whose holders are away,
// and it ends with the key that brings its size to maxBytes.
func (l *Leader) Candidates(tenant string, from *wire.Cursor, maxBytes int) *wire.Listing {
	return l.list(tenant, &wire.List{Cursor: from}, min(maxBytes, fullEntry), func(index.ID) bool { return true })
}

func (l *Leader) list(tenant string, list *wire.List, maxBytes int, wanted func(index.ID) bool) *wire.Listing {
	keys, scope := &wire.Keys{}, len(l.scoped(tenant, nil))
	id, prefix := resume(list.Cursor, l.term), l.scoped(tenant, list.Prefix)
	for effort := planEffort; id < l.objects.End(); id++ {
		effort--
		if effort < 0 || keys.Len() == wire.MaxKeys || len(keys.Data) >= maxBytes {
			return &wire.Listing{Keys: keys, Cursor: &wire.Cursor{Term: l.term, Next: id}}
		}
		if l.objects.InUse(id) && bytes.HasPrefix(l.objects.Key(id), prefix) && wanted(id) {
			keys.Append(l.objects.Key(id)[scope:])
		}
	}
	return &wire.Listing{Keys: keys}
}
