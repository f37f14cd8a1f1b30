//go:build cgo

package verbs

import (
	"errors"
	"testing"
)

// BenchmarkPost times building chains and crossing into C, without a provider's own cost.
func BenchmarkPost(b *testing.B) {
	if _, err := System.List(); errors.Is(err, ErrNotBuilt) {
		b.Fatal(err)
	}
	q, chain := nullInitiator(), make([]Work, MaxChain)
	b.ReportAllocs()
	for b.Loop() {
		if err := q.Post(chain, true); err != nil {
			b.Fatal(err)
		}
	}
	b.ReportMetric(float64(b.N)*MaxChain/b.Elapsed().Seconds()/1e6, "Mslices/s")
}
