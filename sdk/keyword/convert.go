package keyword

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"
)

// ParseBool reads the spellings of both OpenSVC generations, in any case.
func ParseBool(value string) (bool, error) {
	switch strings.ToLower(value) {
	case "true", "t", "yes", "y", "1":
		return true, nil
	case "false", "f", "no", "n", "none", "0", "":
		return false, nil
	}
	return false, fmt.Errorf("%q is neither true nor false", value)
}

const day = 24 * time.Hour

var (
	durationTerm  = regexp.MustCompile(`^(\d+(?:\.\d+)?)\s*([a-zµ]+)\s*`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day, "y": 365 * day,
	}
)

// ParseDuration reads seconds, or terms such as 1h30m with Go's units and d, w and y.
func ParseDuration(value string) (time.Duration, error) {
	rest := strings.ToLower(value)
	if strings.Trim(rest, "0123456789") == "" {
		rest += "s"
	}
	var total float64
	for rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, fmt.Errorf("%q is not a duration such as 90, 500ms or 1h30m", value)
		}
		count, _ := strconv.ParseFloat(term[1], 64) // out of range gives +Inf, refused below
		total += count * float64(durationUnits[term[2]])
		rest = rest[len(term[0]):]
	}
	if total >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is too long a duration", value)
	}
	return time.Duration(math.Round(total)), nil
}

var sizeForm = regexp.MustCompile(`^(\d+(?:[.,]\d+)?)\s*(?:([kmgtpe])(i?b?)|b?)$`)

// ParseSize reads bytes, or a number with a unit. As in OpenSVC 3, 1m and 1MiB
// are powers of 1024, and 1MB is a power of 1000.
func ParseSize(value string) (int64, error) {
	if n, err := strconv.ParseInt(value, 10, 64); err == nil && n >= 0 {
		return n, nil
	}
	form := sizeForm.FindStringSubmatch(strings.ToLower(value))
	if form == nil {
		return 0, fmt.Errorf("%q is not a size such as 4096, 512m or 1.5g", value)
	}
	size, _ := strconv.ParseFloat(strings.Replace(form[1], ",", ".", 1), 64) // as above
	if unit := form[2]; unit != "" {
		base := 1024.0
		if form[3] == "b" {
			base = 1000
		}
		size *= math.Pow(base, float64(strings.Index("kmgtpe", unit)+1))
	}
	if size >= math.MaxInt64 {
		return 0, fmt.Errorf("%q is too large a size", value)
	}
	return int64(size), nil
}

// ParseWords splits as a POSIX shell would, with quotes but no expansion.
func ParseWords(value string) ([]string, error) {
	words, err := shellquote.Split(value)
	if err != nil {
		// The value may hold a password, so it is not repeated.
		return nil, fmt.Errorf("cannot be split into words: %s", strings.ToLower(err.Error()))
	}
	return words, nil
}

// ParseCommand returns a command's argument vector. As in OpenSVC, it runs under
// /bin/sh only if it holds '|', '&&' or ';'; otherwise '>' and '$X' are plain text.
func ParseCommand(value string) ([]string, error) {
	if strings.ContainsAny(value, "|;") || strings.Contains(value, "&&") {
		return []string{"/bin/sh", "-c", value}, nil
	}
	return ParseWords(value)
}
