package nfs

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/holdfast-ha/holdfast/plugins/internal/sharing"
)

// targetKind is in the order of precedence that exports(5) gives.
type targetKind int

const (
	oneHost targetKind = iota
	network
	wildcard
	netgroup
	everyone
)

// target is whom an export is for. All spellings of one target give equal values.
type target struct {
	kind targetKind
	name string
}

var (
	hostForm     = regexp.MustCompile(`^[a-z0-9_]([a-z0-9_.-]*[a-z0-9_])?$`)
	wildcardForm = regexp.MustCompile(`^([a-z0-9_.*?]|\[[a-z0-9-]+\])([a-z0-9_.*?-]|\[[a-z0-9-]+\])*$`)
	netgroupForm = regexp.MustCompile(`^@[A-Za-z_][A-Za-z0-9_.-]*$`)
	numericForm  = regexp.MustCompile(`^([0-9.*?]+|0x[0-9a-f.x]*)$`)
)

func parseTarget(text string) (target, error) {
	const longestName = 253
	name := strings.TrimSuffix(strings.ToLower(text), ".")
	switch {
	case len(name) > longestName:
		return target{}, fmt.Errorf("a client's name is longer than %d characters", longestName)
	case name == "*" || name == "<world>":
		return target{everyone, "*"}, nil
	case netgroupForm.MatchString(text):
		return target{netgroup, text}, nil
	case strings.ContainsAny(name, ":/") || numericForm.MatchString(name):
		return parseAddresses(text)
	case hostForm.MatchString(name):
		return target{oneHost, name}, nil
	case wildcardForm.MatchString(name):
		return target{wildcard, name}, nil
	}
	return target{}, fmt.Errorf("%q is not a host, network, wildcard or @netgroup", text)
}

func parseAddresses(text string) (target, error) {
	if strings.ContainsAny(text, "*?") {
		return target{}, fmt.Errorf("%q: wildcards match names, not addresses; write a network such as 10.0.0.0/24", text)
	}
	host, mask, masked := strings.Cut(strings.NewReplacer("[", "", "]", "").Replace(text), "/")
	addr, err := netip.ParseAddr(host)
	if err != nil || addr.Zone() != "" {
		return target{}, fmt.Errorf("%q is not an address or a network", text)
	}
	if !masked && addr.Unmap().IsUnspecified() {
		return target{}, fmt.Errorf("%q is no host's address: write * for everyone", text)
	} else if !masked {
		return target{oneHost, addr.Unmap().String()}, nil
	}
	if dotted, err := netip.ParseAddr(mask); err == nil && dotted.Is4() && addr.Is4() {
		if ones, bits := net.IPMask(dotted.AsSlice()).Size(); bits != 0 {
			mask = strconv.Itoa(ones)
		}
	}
	prefix, err := netip.ParsePrefix(addr.String() + "/" + mask)
	if err != nil || addr.Is4In6() {
		return target{}, fmt.Errorf("%q is not a network", text)
	}
	return target{network, prefix.Masked().String()}, nil
}

// lookupTimeout is all that a dead name server may delay a takeover.
const lookupTimeout = 3 * time.Second

// addresses is empty for a target that is not one host.
func (t target) addresses(ctx context.Context) ([]netip.Addr, error) {
	if t.kind != oneHost {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
	defer cancel()
	addresses, err := sharing.Lookup(ctx, t.name)
	if slices.ContainsFunc(addresses, netip.Addr.IsUnspecified) { // as a blocked name may; to Ganesha it means everyone
		return nil, errors.New("its address is all zeros")
	}
	return addresses, err
}

// client is one word of `opts`.
type client struct {
	target
	options []string
}

var optionForm = regexp.MustCompile(`^[a-z0-9_]+(=[A-Za-z0-9_./:@+-]+)?$`)

func parseClient(word string) (client, error) {
	name, rest, hasOptions := strings.Cut(word, "(")
	list, closed := strings.CutSuffix(rest, ")")
	switch {
	case name == "":
		return client{}, fmt.Errorf("%q names no client: leave no space before the bracket, or write *%s for everyone", word, word)
	case hasOptions && !closed:
		return client{}, fmt.Errorf("%q is not of the form CLIENT(OPTION,OPTION), without spaces", word)
	}
	t, err := parseTarget(name)
	if err != nil {
		return client{}, err
	}
	c := client{target: t}
	for _, option := range strings.FieldsFunc(list, func(c rune) bool { return c == ',' }) {
		key, value, hasValue := strings.Cut(option, "=")
		if option = strings.ToLower(key); hasValue {
			option += "=" + value
		}
		if !optionForm.MatchString(option) {
			return client{}, fmt.Errorf("%s: %q is not an export option", name, option)
		}
		c.options = append(c.options, option)
	}
	return c, nil
}

// last returns the latest of some flags that contradict each other, or else the first.
func (c client) last(flags ...string) string {
	for _, option := range slices.Backward(c.options) {
		if slices.Contains(flags, option) {
			return option
		}
	}
	return flags[0]
}

// outcome is what became of a client at a start.
type outcome struct {
	client
	addresses []netip.Addr
	failure   error
}

func resolve(ctx context.Context, clients []client) []outcome {
	outcomes := make([]outcome, len(clients))
	var lookups sync.WaitGroup
	for i, c := range clients {
		lookups.Go(func() {
			addresses, err := c.addresses(ctx)
			outcomes[i] = outcome{c, addresses, err}
		})
	}
	lookups.Wait()
	return outcomes
}

// verdict fails only if every client did. The note names those that are left out.
func verdict(outcomes []outcome) (note string, err error) {
	var failures []string
	for _, o := range outcomes {
		if o.failure != nil {
			failures = append(failures, fmt.Sprintf("%s (%v)", o.name, o.failure))
		}
	}
	if len(failures) == 0 {
		return "", nil
	}
	note = "not exported to " + strings.Join(failures, ", ")
	if len(failures) == len(outcomes) {
		return note, errors.New("every client failed: " + note)
	}
	return note, nil
}
