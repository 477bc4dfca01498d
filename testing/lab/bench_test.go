package lab_test

import (
	"testing"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func BenchmarkThreeConsulServers(b *testing.B) {
	for b.Loop() {
		l := lab.New(b, lab.Config{NodeConfig: lab.NodeConfig{NoAgent: true}})
		b.StopTimer()
		for _, n := range l.Nodes() {
			n.PowerOff()
		}
		b.StartTimer()
	}
}
