package eviction

// lru evicts the least recently used object first.
type lru struct{ line queues[struct{}] }

func (l *lru) Add(keys []Key) {
	for _, key := range keys {
		l.line.add(key.ID, struct{}{})
		l.line.moveToBack(0, key.ID)
	}
}

func (l *lru) Use(keys []Key, _ Access) {
	for _, key := range keys {
		if key.ID != 0 {
			l.line.moveToBack(0, key.ID)
		}
	}
}

func (l *lru) Remove(key Key)   { l.line.unlink(key.ID) }
func (l *lru) Take() (ID, bool) { return l.line.take(0) }
func (l *lru) Return(id ID)     { l.line.restore(0, id) }
func (l *lru) Follow(ID)        {}
