package config

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config/ini"
	"github.com/holdfast-ha/holdfast/core/config/stray"
)

// proseKeywords hold text for people, in which any character may stand.
var proseKeywords = []string{"comment", "desc"}

// checkStrays names what was pasted into a value. Quotes around the whole of it say that it is meant.
func (d *document) checkStrays(at place, entry ini.Entry) {
	if name, _, _ := strings.Cut(entry.Key, "@"); entry.Protected || slices.Contains(proseKeywords, name) {
		return
	}
	const escape = `. If it is meant, put """ around the whole value`
	switch found := stray.Find(entry.Value); {
	case found.Doubtful:
		d.problems.warnf(at, "%s", found.Message+escape)
	case found.Message != "":
		d.problems.refusef(runnable, at, "%s", found.Message+escape)
	}
}
