package config

import (
	"net"
	"net/netip"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

const (
	shortestProbeInterval = 100 * time.Millisecond
	// diskProbeTime is the default of a disk probe's interval and timeout, as a synced write is costly and can be slow.
	diskProbeTime = 10 * time.Second
)

var probeKind = newKind("probe#NAME", true, "A check that each node makes of itself. A service heeds it with probes = NAME.", []Declaration{
	declare("type", keyword.String, "", "What to check.").oneOf("exec", "link", "ping", "tcp", "http", "dns", "disk", "attribute").required(),
	declare("nodes", keyword.List, "*", "Selects the nodes that run it. The others count as passing.").unscopable(),
	declare("interval", keyword.Duration, "1s", "The time from the start of one run to the next. For disk, 10s by default."),
	declare("timeout", keyword.Duration, "2s", "A run that takes longer is ended, and has failed. For disk, 10s by default."),
	declare("fall", keyword.Int, "3", "How many runs in a row must fail for a passing probe to fail."),
	declare("rise", keyword.Int, "3", "How many runs in a row must pass for a failing probe to pass."),
	declare("command", keyword.Command, "", "For exec: a command that exits with status 0 while all is well."),
	declare("user", keyword.String, "", "For exec: the user to run the command as. By default, the agent's."),
	declare("group", keyword.String, "", "For exec: the group to run the command as. By default, the user's."),
	declare("interface", keyword.List, "", "For link: network interfaces, one of which must be up and have a carrier.").alias("dev"),
	declare("target", keyword.List, "", "For ping, hosts; for tcp, HOST:PORT. One of them must answer."),
	declare("url", keyword.List, "", "For http: URLs, one of which must answer a GET with a status from 200 to 399."),
	declare("verify_tls", keyword.Bool, "true", "For http: whether the certificate of an https URL is verified."),
	declare("name", keyword.List, "",
		"For dns, names of which one must have an address. For attribute, node attributes of which one must be true or above 0."),
	declare("server", keyword.String, "", "For dns: the server to ask, as IP or IP:PORT. By default, the node's resolver."),
	declare("path", keyword.String, "", "For disk: a directory on the file system."),
	declare("min_free", keyword.String, "", "For disk: the space that must be free, as a size such as 2g or a share such as 10%."),
	declare("writable", keyword.Bool, "true", "For disk: a file must take a synced write in the directory."),
})

// probeKeywords are those that belong to a type. The first is required.
var probeKeywords = map[spec.ProbeType][]string{
	spec.ProbeExec:      {"command", "user", "group"},
	spec.ProbeLink:      {"interface"},
	spec.ProbePing:      {"target"},
	spec.ProbeTCP:       {"target"},
	spec.ProbeHTTP:      {"url", "verify_tls"},
	spec.ProbeDNS:       {"name", "server"},
	spec.ProbeDisk:      {"path", "min_free", "writable"},
	spec.ProbeAttribute: {"name"},
}

// probeSection is a [probe#NAME] section with the nodes that run it.
type probeSection struct {
	*section
	nodes []string
}

// probeSections are sorted by name.
func (fc *fileContext) probeSections() []probeSection {
	var probes []probeSection
	for i, s := range fc.ofKind(probeKind) {
		if i == spec.MaxProbes {
			fc.found.errorf(s.place, "is one more than the limit of %d probes", spec.MaxProbes)
			break
		}
		selector := fc.on("").filled(s, "nodes")
		nodes := fc.selectNodes(selector.text, selector.at)
		if len(nodes) == 0 && !fc.offline {
			fc.found.warnf(selector.at, "selects no node of the cluster")
		}
		probes = append(probes, probeSection{s, nodes})
	}
	slices.SortFunc(probes, func(a, b probeSection) int { return strings.Compare(a.index, b.index) })
	return probes
}

func (e *evaluator) probes(sections []probeSection) (probes []spec.Probe) {
	for _, s := range sections {
		if !slices.Contains(s.nodes, e.node) {
			continue
		}
		earlier := e.found
		e.found = nil
		probe := e.probe(s.section)
		if err := e.found.Err(); err != nil {
			probe.Invalid = err.Error()
		}
		probes, e.found = append(probes, probe), append(earlier, e.found...)
	}
	return probes
}

func (e *evaluator) probe(s *section) spec.Probe {
	interval, timeout := e.filled(s, "interval"), e.filled(s, "timeout")
	p := spec.Probe{
		Name: s.index, Type: spec.ProbeType(e.required(s, "type").text),
		Interval: max(interval.duration(), shortestProbeInterval), Timeout: e.positive(timeout),
		Fall: e.atLeast(1, e.filled(s, "fall")), Rise: e.atLeast(1, e.filled(s, "rise")),
	}
	if interval.duration() < shortestProbeInterval && !interval.failed {
		e.found.errorf(interval.at, "must be at least %s", shortestProbeInterval)
	}
	if p.Type == spec.ProbeDisk && !interval.set {
		p.Interval = diskProbeTime
	}
	if p.Type == spec.ProbeDisk && !timeout.set {
		p.Timeout = diskProbeTime
	}
	own := probeKeywords[p.Type]
	if own == nil {
		return p
	}
	e.checkStrayProbeKeywords(s, p.Type)
	switch subject := e.read(s, own[0]); {
	case subject.failed:
	case subject.text == "" && len(s.keys[own[0]]) > 0 && !subject.set:
		e.found.errorf(subject.at, "is set for other nodes, but not for %s; set it, or leave %[1]s out of the probe's nodes", e.node)
	case subject.text == "":
		e.found.errorf(subject.at, "is required for type = %s", p.Type)
	case p.Type == spec.ProbeExec:
		p.Command, p.User, p.Group = e.shared.command(subject), e.read(s, "user").text, e.read(s, "group").text
	case p.Type == spec.ProbeDisk:
		e.readDiskProbe(s, subject, &p)
	default:
		e.readTargets(s, subject, &p)
	}
	return p
}

func (e *evaluator) checkStrayProbeKeywords(s *section, kind spec.ProbeType) {
	if len(s.keys["type"]) > 1 {
		return // they may serve another node's type
	}
	for _, set := range s.settings {
		d := s.declaration(set.name)
		for _, names := range probeKeywords {
			if d != nil && slices.Contains(names, d.Name) && !slices.Contains(probeKeywords[kind], d.Name) {
				e.found.errorf(set.place, "does not belong to type = %s, which takes %s", kind, strings.Join(probeKeywords[kind], ", "))
				break
			}
		}
	}
}

func (e *evaluator) readDiskProbe(s *section, path value, p *spec.Probe) {
	if p.Path, p.Writable = path.text, e.filled(s, "writable").bool(); !filepath.IsAbs(p.Path) {
		e.found.errorf(path.at, "must be the absolute path of a directory")
	}
	free := e.read(s, "min_free")
	var err error
	if number, share := strings.CutSuffix(free.text, "%"); share {
		p.MinFreePercent, err = strconv.ParseFloat(strings.TrimSpace(number), 64)
	} else if free.text != "" {
		p.MinFree, err = keyword.ParseSize(free.text)
	}
	if inRange := p.MinFreePercent >= 0 && p.MinFreePercent < 100; (err != nil || !inRange) && !free.failed {
		p.MinFreePercent = 0
		e.found.errorf(free.at, "must be a size such as 2g, or a share below 100%% such as 10%%")
	}
}

func (e *evaluator) readTargets(s *section, targets value, p *spec.Probe) {
	p.Targets = unique(targets.list())
	for _, target := range p.Targets {
		if fault := targetFault(p.Type, target); fault != "" {
			e.found.errorf(targets.at, "%s", fault)
		}
	}
	if p.Type == spec.ProbeHTTP {
		p.VerifyTLS = e.filled(s, "verify_tls").bool()
	}
	if server := e.read(s, "server"); p.Type == spec.ProbeDNS && server.text != "" {
		const dnsPort = 53
		address, err := netip.ParseAddrPort(server.text)
		if ip, ipErr := netip.ParseAddr(server.text); ipErr == nil {
			address, err = netip.AddrPortFrom(ip, dnsPort), nil
		}
		if p.Server = address.String(); err != nil {
			e.found.errorf(server.at, "must be an IP address, or IP:PORT")
		}
	}
}

var (
	hostName      = lazyregexp.New(`^([\w-]{1,63}\.)*[\w-]{1,63}\.?$`)
	dottedNumbers = lazyregexp.New(`^[0-9.]+$`)
	interfaceName = lazyregexp.New(`^[^/:,]+$`)
)

func isHostName(text string) bool {
	const longest = 253
	return len(text) <= longest && hostName.MatchString(text) && !dottedNumbers.MatchString(text)
}

func isHost(text string) bool {
	_, err := netip.ParseAddr(text)
	return err == nil || isHostName(text)
}

// targetFault is empty if a probe of this type can try the target.
func targetFault(kind spec.ProbeType, target string) string {
	wanted := ""
	switch kind {
	case spec.ProbeLink:
		if !interfaceName.MatchString(target) {
			wanted = "the name of an interface"
		}
	case spec.ProbePing:
		if !isHost(target) {
			wanted = "an IP address or a host name"
		}
	case spec.ProbeDNS:
		if !isHostName(target) {
			wanted = "a DNS name"
		}
	case spec.ProbeAttribute:
		if sdk.CheckAttributeName(target) != nil {
			wanted = "the name of an attribute"
		}
	case spec.ProbeTCP:
		host, port, _ := net.SplitHostPort(target)
		if number, err := strconv.ParseUint(port, 10, 16); err != nil || number == 0 || !isHost(host) {
			wanted = "HOST:PORT"
		}
	case spec.ProbeHTTP:
		// The URL is not quoted, as it may hold a secret.
		if passwordInURL.MatchString(target) {
			return "anyone who can read the configuration would see the password in it; use type = exec, with a command that reads it from a file"
		}
		if u, err := url.Parse(target); err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
			return "must be URLs that begin with http:// or https://, separated by spaces"
		}
	}
	if wanted == "" {
		return ""
	}
	return strconv.Quote(target) + " is not " + wanted + "; spaces separate several"
}

// checkProbes finds the probes that a service names, and cluster.conf lacks.
func (fc *fileContext) checkProbes(p *spec.Policy) {
	for _, probe := range p.Probes {
		switch at, name := fc.file.placeOf("probes"), "probe#"+probe; {
		case fc.clusterUnknown():
			fc.found.warnf(at, "[%s] cannot be checked without %s", name, spec.ClusterFileName)
		case fc.clusterContext().byName[name] == nil:
			fc.found.errorf(at, "%s has no [%s]%s", spec.ClusterFileName, name, suggestion(name, fc.facts.Cluster.sectionNames()))
		}
	}
}
