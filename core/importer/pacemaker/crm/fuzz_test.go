package crm

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/importer"
)

// FuzzParse wants any text refused with its place, or made into a tree that has no element twice.
func FuzzParse(f *testing.F) {
	f.Add("node $id=1 n1:member attributes a=b\nrsc_template t ocf:x:y params $p:a='b c' @p:d\nprimitive a @t \\\n op monitor " +
		"depth=1 op_meta x=y")
	f.Add("primitive a lsb:a\nprimitive b Dummy meta $id-ref=a\ngroup g a b\nms m g\nmonitor a:Master 5:6\ntag t: a b\nbundle x primitive c")
	f.Add("order o 0: a:stop ( b c sequential=true ) [ d ] symmetrical=no\ncolocation c -inf: a b:Slave\nrsc_ticket k site: a")
	f.Add("location l /^a/ rule $role=Master x: a version:gt meta{b} and date spec hours=1-2\nlocation m { a b } 5: n1")
	f.Add("fencing_topology attr:a=b f,g pattern:n. h\nproperty o: rule date lt 2030 a=\"\\\"\"\nxml <group id='g'> \\\n</group>")
	f.Fuzz(func(t *testing.T, text string) {
		root, err := Parse("in", text)
		if err != nil {
			require.Regexp(t, `^in(:\d+)?: .*$`, err.Error())
			return
		}
		seen := map[*importer.Node]bool{}
		for pending := []*importer.Node{root}; len(pending) > 0; pending = append(pending[1:], pending[0].Children...) {
			require.False(t, seen[pending[0]])
			seen[pending[0]] = true
		}
	})
}
