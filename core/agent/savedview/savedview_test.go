package savedview

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// saver is a view that changes, and the state directory that it is saved in.
type saver struct {
	*testing.T
	Writer
	view  *view.View
	index uint64
}

func newSaver(t *testing.T, services int) *saver {
	t.Parallel()
	s := &saver{T: t, Writer: Writer{StateDir: t.TempDir(), Node: "n1"}, view: view.New("")}
	s.join("n1", "n2")
	for i := range services {
		s.put(spec.Path(fmt.Sprint("s", i)), cluster.Text("[DEFAULT]\n"))
	}
	s.save()
	return s
}

func (s *saver) join(names ...string) {
	entries := []kv.Entry{{Key: kv.IdentityKey, Record: &cluster.Identity{Format: cluster.Format, ID: "c1"}}}
	for _, name := range names {
		s.index++
		entries = append(entries, kv.Entry{Key: kv.MemberKey(name), Index: s.index, Record: &cluster.Member{Node: name}})
	}
	s.view.SetLive(view.ReadLive(entries))
}

func (s *saver) put(path spec.Path, file cluster.Record) {
	s.index++
	s.view.Apply(kv.Update{Entries: []kv.Entry{{Key: kv.FileKey(path), Index: s.index, Record: file}}})
}

func (s *saver) at() time.Time { return time.Unix(int64(s.index), 0).UTC() }

func (s *saver) save() *view.View {
	require.NoError(s, s.Save(s.view.Freeze(), s.at()))
	return s.view.Freeze()
}

func (s *saver) requireHolds(v *view.View) Saved {
	saved, err := Read(s.StateDir)
	require.NoError(s, err)
	require.Equal(s, byKey(v.Entries()), byKey(saved.Entries))
	return saved
}

func (s *saver) read(name string) []byte {
	text, err := os.ReadFile(filepath.Join(s.StateDir, name))
	require.NoError(s, err)
	return text
}

func (s *saver) write(name string, text []byte) {
	require.NoError(s, os.WriteFile(filepath.Join(s.StateDir, name), text, 0o600))
}

func TestOneChangeWritesOnlyItself(t *testing.T) {
	s := newSaver(t, 1000)
	whole := s.read(wholeFile)
	s.put("web", cluster.Text("[DEFAULT]\n"))
	s.put("s7", nil)
	s.join("n1", "n3")
	require.Equal(t, s.at(), s.requireHolds(s.save()).At)
	require.Equal(t, whole, s.read(wholeFile))
	require.Less(t, len(s.read(logFile)), 1024)
}

func TestLogCutAnywhereGivesAViewThatWasSaved(t *testing.T) {
	s := newSaver(t, 2)
	views := []*view.View{s.view.Freeze()}
	for _, path := range []spec.Path{"s0", "s1"} {
		s.put(path, nil)
		s.put(path+"-new", cluster.Text("a\nb"))
		views = append(views, s.save())
	}
	log := string(s.read(logFile))
	for length := range len(log) + 1 {
		s.write(logFile, []byte(log[:length]))
		s.requireHolds(views[strings.Count(log[:length], "\n")])
	}
	s.write(logFile, []byte(strings.Replace(log, "s0-new", "s0-old", 1)))
	s.requireHolds(views[0])
}

func TestLogOfAnEarlierWholeViewIsIgnored(t *testing.T) {
	s := newSaver(t, 1)
	s.put("web", cluster.Text("old"))
	s.save()
	log := s.read(logFile)
	s.put("web", cluster.Text("new"))
	require.NoError(t, s.SaveWhole(s.view.Freeze(), s.at()))
	s.write(logFile, log)
	s.requireHolds(s.view)

	require.NoError(t, os.Remove(filepath.Join(s.StateDir, wholeFile)))
	s.requireHolds(view.New(""))
}

func TestLogStaysShort(t *testing.T) {
	s := newSaver(t, 1)
	file := cluster.Text(strings.Repeat("#", shortestLog/4))
	for range 12 {
		s.put("web", file)
		s.requireHolds(s.save())
		require.Less(t, len(s.read(logFile)), shortestLog+2*len(file))
	}
}

func TestSaveAfterAFullDiskLosesNoChange(t *testing.T) {
	s := newSaver(t, 1)
	log := filepath.Join(s.StateDir, logFile)
	require.NoError(t, os.Remove(log))
	require.NoError(t, os.Symlink("/dev/full", log))
	s.put("web", cluster.Text("first"))
	require.ErrorContains(t, s.Save(s.view.Freeze(), s.at()), "no space left")

	require.NoError(t, os.Remove(log))
	s.put("db", cluster.Text("second"))
	s.requireHolds(s.save())
}

func TestAnotherClustersViewReplacesAll(t *testing.T) {
	s := newSaver(t, 3)
	s.view = view.New("")
	s.join("n1")
	s.requireHolds(s.save())
}

func TestStateDirectoryOfTheFirstReleaseOpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "../../model/kv/testdata/format-1"
	text, err := os.ReadFile(filepath.Join(dir, wholeFile))
	require.NoError(t, err)
	saved, err := Read(dir)
	require.NoError(t, err)
	again, err := json.Marshal(saved)
	require.NoError(t, err)

	type document struct {
		Format  int
		Node    string
		SavedAt string `json:"saved_at"`
		Entries []map[string]any
	}
	var stored, read document
	require.NoError(t, json.Unmarshal(text, &stored))
	require.NoError(t, json.Unmarshal(again, &read))
	require.NotEmpty(t, stored.Entries)
	require.ElementsMatch(t, stored.Entries, read.Entries)
	stored.Entries, read.Entries = nil, nil
	require.Equal(t, stored, read)
}
