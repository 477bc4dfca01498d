package pacemaker

import (
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

func parseFlag(text string) (value, valid bool) {
	switch strings.ToLower(text) {
	case "true", "yes", "on", "y", "1":
		return true, true
	case "false", "no", "off", "n", "0":
		return false, true
	}
	return false, false
}

// flagOf reads an attribute that is true unless it says otherwise.
func flagOf(n *importer.Node, name string) bool {
	value, valid := parseFlag(n.Peek(name))
	if valid {
		n.Get(name)
	}
	return value || !valid
}

const infinity = 1_000_000

func parseScore(text string) (score int, valid bool) {
	switch strings.ToLower(text) {
	case "infinity", "+infinity", "inf", "+inf":
		return infinity, true
	case "-infinity", "-inf":
		return -infinity, true
	}
	n, err := strconv.Atoi(text)
	return max(-infinity, min(n, infinity)), err == nil || errors.Is(err, strconv.ErrRange)
}

// addScores follows Pacemaker: a "must not" beats a "must", and that beats any number.
func addScores(a, b int) int {
	switch {
	case a == -infinity || b == -infinity:
		return -infinity
	case a == infinity || b == infinity:
		return infinity
	}
	return max(-infinity, min(a+b, infinity))
}

func (t *translation) score(n *importer.Node, name string, fallback int) int {
	text := n.Get(name)
	score, valid := parseScore(text)
	if text != "" && !valid {
		t.Refuse(n.Attr(name).Place, "the %s %.40q is neither a number nor INFINITY", name, text)
	}
	if !valid {
		return fallback
	}
	return score
}

var (
	// Pacemaker goes by the beginning of a unit, and ignores a fraction.
	plainDuration = lazyregexp.New(`^(\d{1,9})(?:\.\d*)?\s*(ms|us|s|m|h|$)`)
	isoDuration   = lazyregexp.New(`^p(t|\d{1,9}[ymwdhs])+$`)
	isoPart       = lazyregexp.New(`t|(\d+)([ymwdhs])`)
)

const day = 24 * time.Hour

var units = map[string]time.Duration{
	"us": time.Microsecond, "ms": time.Millisecond, "": time.Second, "s": time.Second, "m": time.Minute, "h": time.Hour,
	"d": day, "w": 7 * day, "month": 30 * day, "y": 365 * day,
}

func readDuration(text string) (total time.Duration, valid bool) {
	const longest = 10 * 365 * day
	add := func(count, unit string) {
		n, _ := strconv.ParseInt(count, 10, 64)
		total = min(total+min(time.Duration(n), longest/units[unit])*units[unit], longest)
	}
	text = strings.ToLower(text)
	if plain := plainDuration.FindStringSubmatch(text); plain != nil {
		add(plain[1], plain[2])
		return total, true
	}
	if !isoDuration.MatchString(text) {
		return 0, false
	}
	// Only M needs the T before it, without which it is months.
	ofTime := false
	for _, part := range isoPart.FindAllStringSubmatch(text, -1) {
		switch {
		case part[0] == "t":
			ofTime = true
		case part[2] == "m" && !ofTime:
			add(part[1], "month")
		default:
			add(part[1], part[2])
		}
	}
	return total, true
}

// parseDuration returns zero, with a note, for what is no time.
func parseDuration(im *importer.Import, at importer.Place, name, text string) time.Duration {
	d, valid := readDuration(text)
	if !valid && text != "" {
		im.Note(importer.Dropped, at, "%s is not a time", name)
	}
	return d
}
