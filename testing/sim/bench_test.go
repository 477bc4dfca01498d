package sim

import "testing"

func BenchmarkSeed(b *testing.B) {
	b.ReportAllocs()
	for seed := uint64(1); b.Loop(); seed++ {
		Run(seed, nil)
	}
}
