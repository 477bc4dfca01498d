package keyword

import (
	"fmt"
	"math/big"
	"strings"
	"time"

	"github.com/kballard/go-shellquote"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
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

// maxQuantityLength bounds the arithmetic on one duration or size.
const maxQuantityLength = 100

// scaled multiplies exactly: in floating point, 4.1MB falls a byte short.
func scaled(decimal string, unit int64) *big.Rat {
	number, _ := new(big.Rat).SetString(decimal) // the patterns let only decimals through
	return number.Mul(number, big.NewRat(unit, 1))
}

// whole rounds down, and reports whether the result fits.
func whole(number *big.Rat) (int64, bool) {
	n := new(big.Int).Quo(number.Num(), number.Denom())
	return n.Int64(), n.IsInt64()
}

const day = 24 * time.Hour

var (
	durationTerm  = lazyregexp.New(`^(\d+(?:\.\d+)?)\s*([a-zµ]+)\s*`)
	durationUnits = map[string]time.Duration{
		"ns": time.Nanosecond, "us": time.Microsecond, "µs": time.Microsecond, "ms": time.Millisecond,
		"s": time.Second, "m": time.Minute, "h": time.Hour, "d": day, "w": 7 * day, "y": 365 * day,
	}
)

// ParseDuration reads seconds, or terms such as 1h30m with Go's units and d, w and y.
func ParseDuration(value string) (time.Duration, error) {
	if len(value) > maxQuantityLength {
		return 0, fmt.Errorf("%.20q... is too long for a duration", value)
	}
	rest := strings.ToLower(value)
	if strings.Trim(rest, "0123456789.") == "" {
		rest += "s"
	}
	total := new(big.Rat)
	for rest != "" {
		term := durationTerm.FindStringSubmatch(rest)
		if term == nil || durationUnits[term[2]] == 0 {
			return 0, fmt.Errorf("%q is not a duration such as 90, 500ms or 1h30m", value)
		}
		total.Add(total, scaled(term[1], int64(durationUnits[term[2]])))
		rest = rest[len(term[0]):]
	}
	nanoseconds, fits := whole(total)
	if !fits {
		return 0, fmt.Errorf("%q is too long a duration", value)
	}
	return time.Duration(nanoseconds), nil
}

var sizeForm = lazyregexp.New(`^\+?(\d+(?:[.,]\d+)?)\s*(?:([kmgtpe])(i?b?)|b?)$`)

// ParseSize reads bytes, or a number with a unit. As in OpenSVC 3, 1m and 1MiB
// are powers of 1024, and 1MB is a power of 1000.
func ParseSize(value string) (int64, error) {
	if len(value) > maxQuantityLength {
		return 0, fmt.Errorf("%.20q... is too long for a size", value)
	}
	form := sizeForm.FindStringSubmatch(strings.ToLower(value))
	if form == nil {
		return 0, fmt.Errorf("%q is not a size such as 4096, 512m or 1.5g", value)
	}
	unit, base := int64(1), int64(1024)
	if form[3] == "b" {
		base = 1000
	}
	if prefix := form[2]; prefix != "" {
		for range strings.Index("kmgtpe", prefix) + 1 {
			unit *= base
		}
	}
	size, fits := whole(scaled(strings.Replace(form[1], ",", ".", 1), unit))
	if !fits {
		return 0, fmt.Errorf("%q is too large a size", value)
	}
	return size, nil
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
