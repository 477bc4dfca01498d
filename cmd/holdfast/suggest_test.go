package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/urfave/cli/v2"
)

func typosOf(name string) (typos []string) {
	for i := range len(name) + 1 {
		for letter := 'a'; letter <= 'z'; letter++ {
			typos = append(typos, name[:i]+string(letter)+name[i:])
			if i < len(name) {
				typos = append(typos, name[:i]+string(letter)+name[i+1:])
			}
		}
		if i < len(name) {
			typos = append(typos, name[:i]+name[i+1:])
		}
		if i+1 < len(name) {
			typos = append(typos, name[:i]+name[i+1:i+2]+name[i:i+1]+name[i+2:])
		}
	}
	return typos
}

func TestNoTypoIsAnsweredWithAnotherCommandThatActs(t *testing.T) {
	tried, found := 0, 0
	var walk func(commands []*cli.Command)
	walk = func(commands []*cli.Command) {
		group := &cli.Command{Subcommands: commands}
		for _, meant := range group.VisibleCommands() {
			walk(meant.Subcommands)
			for _, name := range meant.Names() {
				for _, typo := range slices.DeleteFunc(typosOf(name), func(typo string) bool { return group.Command(typo) != nil }) {
					tried++
					switch suggested := suggest(commands, typo); suggested {
					case meant.Name:
						found++
					case "":
					default:
						assert.True(t, group.Command(suggested) != nil && looks(group.Command(suggested)), "%s for %s gives %s", typo, name, suggested)
					}
				}
			}
		}
	}
	walk(newApp().Commands)
	assert.Greater(t, found, tried*95/100)
}

func TestSuggestions(t *testing.T) {
	app := newApp()
	for typed, want := range map[string]string{
		"stauts": "status", "stat": "status", "stats": "status", "state": "status", "satrt": "start", "sotp": "stop",
		"unfreez": "thaw", "nfreeze": "", "nprovision": "", "deprovision": "", "unthaw": "", "unstop": "", "drain": "node drain", "list": "",
	} {
		assert.Equal(t, want, suggest(app.Commands, typed), typed)
	}
	for typed, want := range map[string]string{"undrian": "undrain", "ndrain": "", "dedrain": "", "unfence": "", "unload": ""} {
		assert.Equal(t, want, suggest(app.Command("node").Subcommands, typed), typed)
	}
}
