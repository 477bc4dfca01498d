package drbd

import (
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/testing/guest"
	"github.com/holdfast-ha/holdfast/testing/manual"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

var (
	// A step of the page is a code block, or a sentence about a machine's power.
	stepForm   = regexp.MustCompile("(?s)```\\w*\n(.*?)```|Cut the power of `nfs2`|Turn `nfs2` on again")
	promptForm = regexp.MustCompile(`^(\w+)# (.*)`)
)

// The test provides what the page lists as needed, and takes the rest from it unchanged.
func TestTheRecipeForNFS(t *testing.T) {
	sandbox.NeedProgram(t, "rpc.nfsd")
	sandbox.NeedProgram(t, "mount.nfs")
	page := manual.Read(t, "recipes/nfs-on-drbd.md")
	var resFile string
	save := func(m machine, file string) {
		name, _, _ := strings.Cut(strings.TrimPrefix(file, "# "), "\n")
		require.NoError(t, m.RunInput(file, "tee", name).Err())
	}
	s := newStory(t, [2]string{"nfs1", "nfs2"}, func(m machine) {
		if resFile != "" { // a guest's /etc does not outlast a boot
			save(m, resFile)
		}
	}, "nfs")
	client := guest.Boot(t, guest.Config{Name: "client", Lab: s.lab})
	client.Sh("mkdir -p /mnt; ip address add 192.0.2.3/24 dev eth0")
	guests := map[string]*guest.Guest{"nfs1": s.one.Guest, "nfs2": s.two.Guest, "client": client}

	for _, step := range stepForm.FindAllStringSubmatch(page.Text, -1) {
		switch block := step[1]; {
		case strings.HasPrefix(step[0], "Cut"):
			s.powerOff(s.two)
		case strings.HasPrefix(step[0], "Turn"):
			s.powerOn(s.two)
		case strings.HasPrefix(block, "# /etc/drbd.d/"):
			resFile = block
			save(s.one, block)
			save(s.two, block)
		case strings.HasPrefix(block, "# /"):
			save(s.one, block)
		default:
			s.typeIn(guests, block)
		}
	}
	require.Equal(t, "third", s.two.Must("grep", "-axm1", "third", "/dev/vdb"))
	require.Empty(t, s.one.Resets())
}

// typeIn runs each command of a transcript, and repeats one whose output is shown until it prints that.
func (s *story) typeIn(guests map[string]*guest.Guest, transcript string) {
	var at *guest.Guest
	var command string
	for line := range strings.Lines(transcript) {
		if prompt := promptForm.FindStringSubmatch(line); prompt != nil {
			at, command = guests[prompt[1]], prompt[2]
			s.Log(prompt[0])
			output := at.Sh("exec 2>&1; " + command)
			s.Log(output)
			require.NotContains(s, output, "warning")
		} else if shown := strings.TrimSpace(line); shown != "…" {
			s.poll(command+" to print "+shown, func() bool { return strings.Contains(at.Run("sh", "-c", command).Stdout, shown) })
		}
	}
}
