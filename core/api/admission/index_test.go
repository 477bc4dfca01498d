package admission

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/engine/view"
	"github.com/holdfast-ha/holdfast/core/model/cluster"
	"github.com/holdfast-ha/holdfast/core/model/kv"
	"github.com/holdfast-ha/holdfast/core/model/spec"
	agentv1 "github.com/holdfast-ha/holdfast/proto/holdfast/agent/v1"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
)

// disks is a driver whose resources claim their names. It notes the services that it is asked about.
type disks struct{ asked []string }

func (*disks) Manifests() []sdk.Manifest {
	kind := sdk.Type{
		Group: "disk", Name: "test", Default: true, Stage: sdk.StageDisk, Keywords: []keyword.Keyword{{Name: "name", Kind: keyword.String}},
	}
	return []sdk.Manifest{{Description: sdk.Description{Name: "test", Types: []sdk.Type{kind}}}}
}

func (d *disks) Validate(_ context.Context, _ string, r sdk.Resource, _ bool) (sdk.Validation, error) {
	d.asked = append(d.asked, r.Service)
	return sdk.Validation{Claims: []sdk.Claim{sdk.DeviceClaim(r.String("name"))}}, nil
}

// shelf is stored files, and an index that follows them.
type shelf struct {
	*testing.T
	view    *view.View
	writes  uint64
	index   index
	drivers disks
}

func newShelf(t *testing.T) *shelf {
	s := &shelf{T: t, view: view.New("/state")}
	s.write(kv.Entry{Key: kv.AllowedKey("n1"), Record: &cluster.Allowed{Node: "n1"}})
	return s
}

func (s *shelf) write(entries ...kv.Entry) {
	s.writes++
	for i := range entries {
		entries[i].Index = s.writes
	}
	s.view.Apply(kv.Update{Entries: entries})
}

func (s *shelf) store(path spec.Path, text string) {
	intent := &cluster.Intent{ID: "00000000-0000-4000-8000-000000000001", Home: "n1"}
	s.write(kv.Entry{Key: kv.FileKey(path), Record: cluster.Text(text)}, kv.Entry{Key: kv.IntentKey(path), Record: intent})
}

func (s *shelf) check(path spec.Path, text string) *proposal {
	file := &agentv1.File{Name: string(path) + ".conf", Text: []byte(text)}
	p, err := StoredIn(s.view.Freeze(), "n1").check(s.Context(), []*agentv1.File{file}, &s.drivers, &s.index)
	require.NoError(s, err)
	return p
}

// checkAgainstAll is the reference: it reads every stored file.
func (s *shelf) checkAgainstAll(file *config.File) config.Problems {
	var others []*config.File
	held := map[sdk.Claim]spec.Path{}
	for service := range s.view.Services {
		if service.Path != file.Path() {
			others = append(others, service.File)
			claims, _ := service.File.Claims(s.Context(), s.view.Facts(), &s.drivers)
			for _, claim := range claims {
				held[claim] = service.Path
			}
		}
	}
	return config.Check(s.Context(), s.view.Facts(), []*config.File{file}, others, &s.drivers, held)
}

// gist leaves out at which of its services a cycle is entered.
func gist(problems config.Problems) (messages []string) {
	for _, problem := range problems {
		if strings.HasPrefix(problem.Message, "a cycle") {
			problem.Message = "a cycle"
		}
		messages = append(messages, problem.Message)
	}
	slices.Sort(messages)
	return slices.Compact(messages)
}

func TestCheckFindsWithItsIndexWhatItWouldAmongAllFiles(t *testing.T) {
	t.Parallel()
	s, random := newShelf(t), rand.New(rand.NewPCG(1, 2))
	some := func() spec.Path { return spec.Path(fmt.Sprint("s", random.IntN(9))) }
	var found []string
	for range 1500 {
		path, text := some(), "[DEFAULT]\n"
		for _, name := range []string{"parents", "children", "subgroups", "hard_affinity"} {
			if random.IntN(3) == 0 {
				text += fmt.Sprintf("%s = %s\n", name, some())
			}
		}
		text += fmt.Sprintf("[disk#1]\nname = /dev/d%d\n", random.IntN(30))
		p := s.check(path, text)
		require.Equal(t, gist(s.checkAgainstAll(p.files[path])), gist(p.problems), "%s: %s", path, text)
		found = append(found, gist(p.problems)...)
		switch {
		case random.IntN(8) == 0:
			s.write(kv.Entry{Key: kv.FileKey(path)}, kv.Entry{Key: kv.IntentKey(path)})
		case !p.problems.Failed():
			s.store(path, text)
		}
	}
	for _, fault := range []string{"a cycle", "both claim", "can move with only one", "subgroups of its own", "no service"} {
		require.Contains(t, strings.Join(found, "\n"), fault, "the files never had this fault")
	}
}

func TestDriversSeeOnlyTheFilesThatHaveChangedSinceTheLastCheck(t *testing.T) {
	t.Parallel()
	s := newShelf(t)
	for _, name := range []string{"a", "b", "c"} {
		s.store(spec.Path(name), "[disk#1]\nname = /dev/"+name)
	}
	s.check("d", "[disk#1]\nname = /dev/d")
	s.store("b", "[disk#1]\nname = /dev/x")
	s.drivers.asked = nil
	require.ErrorContains(t, s.check("e", "[disk#1]\nname = /dev/x").problems.Err(), "e and b both claim")
	require.Equal(t, []string{"b", "e"}, s.drivers.asked)
}
