package state

import "fmt"

// outOfKeys reports whether a new key would be one too many.
func (p *Plan) outOfKeys() bool {
	return p.config.MaxKeys > 0 && p.objects.Len()+p.newKeys.count >= p.config.MaxKeys
}

func pastLimit(limit int, what string) error {
	return fmt.Errorf("the cluster has %d %s, which is the limit; close some, or start another cluster", limit, what)
}
