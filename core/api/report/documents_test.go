package report_test

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/api/doctor"
	"github.com/holdfast-ha/holdfast/core/api/report"
	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/consul/managed"
	"github.com/holdfast-ha/holdfast/core/engine/placement"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/host/snapshot"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
)

var update = flag.Bool("update", false, "rewrite testdata; lines may be added there, and none changed or removed")

var documents = []reflect.Type{
	reflect.TypeFor[report.Tokens](), reflect.TypeFor[report.Caller](),
	reflect.TypeFor[report.Values](), reflect.TypeFor[report.ValueChange](),
	reflect.TypeFor[report.Status](), reflect.TypeFor[report.Nodes](), reflect.TypeFor[report.Explanation](),
	reflect.TypeFor[report.Simulation](), reflect.TypeFor[report.Validation](), reflect.TypeFor[report.Application](),
	reflect.TypeFor[report.Results](), reflect.TypeFor[report.FenceTest](), reflect.TypeFor[report.Drivers](),
	reflect.TypeFor[report.Driver](), reflect.TypeFor[report.Revisions](), reflect.TypeFor[report.Timetable](),
	reflect.TypeFor[report.Snapshots](), reflect.TypeFor[report.Event](), reflect.TypeFor[report.LogLine](),
	reflect.TypeFor[report.Ownership](),
	reflect.TypeFor[report.Consul](), reflect.TypeFor[report.Operations](), reflect.TypeFor[doctor.Diagnosis](),
}

func TestTheJSONOfEachDocumentIsAsPinned(t *testing.T) {
	for _, document := range documents {
		name, got := filepath.Join("testdata", strings.ToLower(document.Name())+".json"), sample(t, document)
		if *update {
			require.NoError(t, os.WriteFile(name, got, 0o644))
		}
		want, err := os.ReadFile(name)
		require.NoError(t, err)
		assert.JSONEq(t, string(want), string(got), "%s: after adding a field, run this test with -update", name)
	}
}

// structsIn collects the structs that JSON is made of.
func structsIn(t reflect.Type, found map[reflect.Type]bool) {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer, kind == reflect.Slice, kind == reflect.Map:
		structsIn(t.Elem(), found)
	case kind == reflect.Struct && t != reflect.TypeFor[time.Time]():
		found[t] = true
		for i := range t.NumField() {
			structsIn(t.Field(i).Type, found)
		}
	}
}

func TestDocumentsHoldOnlyStructsOfTheirOwnPackage(t *testing.T) {
	for _, document := range documents {
		found := map[reflect.Type]bool{}
		structsIn(document, found)
		for part := range found {
			assert.Equal(t, document.PkgPath(), part.PkgPath(), "%s holds %s", document, part)
		}
	}
}

func TestEveryStructWithJSONIsInAPinnedDocument(t *testing.T) {
	found, pinned := map[reflect.Type]bool{}, map[string]bool{}
	for _, document := range documents {
		structsIn(document, found)
	}
	for part := range found {
		pinned[part.String()] = true
	}
	sources, err := filepath.Glob("*.go")
	require.NoError(t, err)
	for _, source := range sources {
		file, err := parser.ParseFile(token.NewFileSet(), source, nil, 0)
		require.NoError(t, err)
		name := ""
		for node := range ast.Preorder(file) {
			switch node := node.(type) {
			case *ast.TypeSpec:
				name = "report." + node.Name.Name
			case *ast.Field:
				assert.True(t, node.Tag == nil || pinned[name], "%s is in no document of this test", name)
			}
		}
	}
}

// These are copied field by field, so the compiler does not notice one that is left out.
func TestADocumentLosesNoFieldOfWhatItIsMadeFrom(t *testing.T) {
	explanation := filled[report.Explanation]()
	explanation.Actions = nil // they are not placement's
	assert.Equal(t, explanation, report.NewExplanation(filled[placement.Explanation](), filled[report.Agent]()))
	assert.Equal(t, filled[*report.Forecast](), report.NewForecast(filled[placement.Forecast]()))
	assert.Equal(t, filled[report.Validation](), report.NewValidation(filled[config.Problems]()).With(nil))
	assert.Equal(t, filled[report.Snapshots](), report.ListSnapshots("store", filled[[]snapshot.Snapshot]()))
	assert.Equal(t, filled[report.Consul](), report.DescribeConsul(filled[managed.Report]()))
	driver := report.LocalDrivers(filled[[]cluster.DriverVersion]()).Drivers[0]
	driver.Node = "node"
	assert.Equal(t, filled[report.InstalledDriver](), driver)

	stored, want := filled[struct {
		Copies cluster.Copies
		Audit  *cluster.Audit
	}](), filled[report.Instance]()
	c := report.Capture(view.Restore("", []kv.Entry{
		{Key: kv.IdentityKey, Index: 1, Record: &cluster.Identity{ID: "test"}},
		{Key: kv.AllowedKey("n1"), Index: 1, Record: &cluster.Allowed{Node: "n1", Key: "k1"}},
		{Key: kv.MemberKey("n1"), Index: 1, Record: &cluster.Member{Node: "n1", State: cluster.Active, Epoch: 1}},
		{Key: kv.IntentKey("web"), Index: 1, Record: &cluster.Intent{Revision: 1}},
		{Key: kv.InstanceKey("web", "n1"), Index: 1, Record: &cluster.Instance{Epoch: 1, Copies: stored.Copies, Audit: stored.Audit}},
	}))
	got := c.Status(report.Agent{}, nil).Services[0].Instances[0]
	assert.Equal(t, want.Copies, got.Copies)
	want.Compliance.Order = stored.Audit.Request // a sample's value comes from its field's name
	assert.Equal(t, want.Compliance, got.Compliance)
}
