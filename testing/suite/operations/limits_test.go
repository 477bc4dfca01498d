package operations

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/testing/lab"
)

func TestNoSelectorCostsANodeItsLease(t *testing.T) {
	t.Parallel()
	const services = 1000
	l := lab.New(t, lab.WithLongLease(lab.Config{Nodes: 1}))
	n := l.Node("n1")
	l.WaitMembers(n)
	apply := []string{"apply"}
	for i := range services {
		apply = append(apply, l.WriteFile(fmt.Sprintf("s%d.conf", i), "[DEFAULT]\norchestrate = no\n"))
	}
	n.Holdfast(apply...)
	before := len(n.Log())

	stars := func(count int) string { return strings.Repeat("*,", count-1) + "*" }
	refused := n.CLI("status", stars(50_000))
	assert.Equal(t, 1, refused.Status)
	assert.Contains(t, refused.Stderr, "more than 100 patterns")
	assert.Equal(t, services, strings.Count(n.Holdfast("status", "-o", "json", stars(100)), `"revision"`))
	assert.Contains(t, n.Holdfast("schedule", "-o", "json"), `"entries"`)
	assert.NotContains(t, n.Log()[before:], "the lease has ended")
}
