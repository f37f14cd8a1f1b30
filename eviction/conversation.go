// This file uses the ids of conversations, where an engine gives them.
//
// An engine that has the head of a chain in its own cache asks the store for none of it, and puts only the
// next blocks. Without the id, those would look like a new chain, and the head would look abandoned.

package eviction

import "github.com/mooncake/mooncake/internal/offheap"

// conversations has the conversation of each object, or 0. A conversation's last put is remembered among the ghosts.
type conversations struct {
	of  offheap.Array[uint32]
	end ID // no object from this on has had a conversation, so a pool without any spends no memory here
}

func (s *conversations) set(id ID, conversation uint32) {
	if conversation != 0 && id >= s.end {
		s.of.Grow(id)
		s.end = id + 1
	}
	if id < s.end {
		*s.of.At(id) = conversation
	}
}

// joinConversation notes the conversation of a put. Its keys that have no history take that of the conversation.
func (p *learned) joinConversation(conversation uint32, keys []Key) {
	for _, key := range keys {
		p.conversations.set(key.ID, conversation)
	}
	if conversation == 0 {
		return
	}
	hash, h := mix(uint64(conversation)), newcomer(0, len(keys))
	if g := p.ghosts.find(hash); g.in != nil {
		h = g.life().class.history()
		if age := p.model.age(g.life()); age >= young {
			h = h.after(age, len(keys))
		}
		g.forget()
	}
	p.ghosts.remember(hash, life{p.model.now, classOf(again, h)}, false, p.model.now)
	for i, s := range p.call {
		if h.seen() > 0 && s.class.history().seen() == 0 {
			p.call[i].class = classOf(s.class.role(), h)
		}
	}
}

// spare puts a victim back in line if its conversation has gone on in the latter half of the time since its last use.
func (p *learned) spare(id ID) bool {
	if id >= p.conversations.end || *p.conversations.of.At(id) == 0 {
		return false
	}
	g := p.ghosts.find(mix(uint64(*p.conversations.of.At(id))))
	if g.in == nil || 2*p.model.age(g.life())+young > p.model.age(p.queues.at(id).life) {
		return false
	}
	p.renew(id, g.life().class, false)
	return true
}
