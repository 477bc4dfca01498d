// Package cpulist reads and writes the kernel's lists of processors and memory nodes.
package cpulist

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// limit is the most processors that Linux can be built for.
const limit = 8192

// List is in rising order, with each number once.
type List []int

// Parse reads a list such as "0-2,5".
func Parse(text string) (List, error) {
	parts := strings.SplitN(text, ",", limit+1)
	var member [limit]bool
	for _, part := range parts {
		from, to, isRange := strings.Cut(part, "-")
		if !isRange {
			to = from
		}
		first, badFirst := strconv.ParseUint(strings.TrimSpace(from), 10, 16)
		last, badLast := strconv.ParseUint(strings.TrimSpace(to), 10, 16)
		if badFirst != nil || badLast != nil || first > last || last >= limit {
			return nil, fmt.Errorf("%.40q is not a list such as 0-2 or 0,1,4, of numbers below %d", text, limit)
		}
		for n := first; n <= last; n++ {
			member[n] = true
		}
	}
	var list List
	for n, in := range member {
		if in {
			list = append(list, n)
		}
	}
	return list, nil
}

// Within returns the numbers that are also in another list.
func (l List) Within(other List) List {
	return slices.DeleteFunc(slices.Clone(l), func(n int) bool {
		_, found := slices.BinarySearch(other, n)
		return !found
	})
}

func (l List) String() string {
	var parts []string
	for first := 0; first < len(l); {
		last := first
		for last+1 < len(l) && l[last+1] == l[last]+1 {
			last++
		}
		part := strconv.Itoa(l[first])
		if last > first {
			part += "-" + strconv.Itoa(l[last])
		}
		parts, first = append(parts, part), last+1
	}
	return strings.Join(parts, ",")
}
