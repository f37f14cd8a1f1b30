package wire

import (
	"bytes"
	"cmp"
	"slices"
)

// Leading counts the statuses before the first that is not OK.
func Leading(statuses []byte) int {
	return len(statuses) - len(bytes.TrimLeft(statuses, string(rune(Status_STATUS_OK))))
}

// AskPrefix answers for a chain of any length, by asking for one request's worth of its keys at a time.
// A key that cannot be stored ends the chain.
func AskPrefix(chain []string, ask func(*Keys) (*Prefix, error)) (*Prefix, error) {
	if bad := slices.IndexFunc(chain, func(key string) bool { return key == "" || len(key) > MaxKeyLength }); bad >= 0 {
		chain = chain[:bad]
	}
	whole := &Prefix{}
	for done := 0; ; done += MaxKeys {
		keys := chain[done:min(len(chain), done+MaxKeys)]
		part, err := ask(NewKeys(len(keys), func(i int) string { return keys[i] }))
		if err != nil {
			return nil, err
		}
		if done == 0 {
			whole = part
		} else {
			whole.extend(part)
		}
		if int(whole.Blocks) != done+MaxKeys {
			break
		}
	}
	slices.SortFunc(whole.Hosts, func(a, b *HostPrefix) int {
		return cmp.Or(cmp.Compare(b.Blocks, a.Blocks), cmp.Compare(b.Memory, a.Memory), cmp.Compare(a.Host, b.Host))
	})
	return whole, nil
}

// extend adds the answer for the keys that follow. All earlier ones could be read.
func (p *Prefix) extend(next *Prefix) {
	add := func(count *uint32, more uint32) {
		if *count == p.Blocks {
			*count += more
		}
	}
	for _, h := range p.Hosts {
		for _, more := range next.Hosts {
			if more.Host == h.Host {
				add(&h.Blocks, more.Blocks)
				add(&h.Memory, more.Memory)
				add(&h.Disk, more.Disk)
			}
		}
	}
	p.Blocks += next.Blocks
}
