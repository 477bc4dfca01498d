package pacemaker

import (
	"cmp"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/importer"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// builder makes the resources of one service.
type builder struct {
	*translation
	service    *importer.Service
	primitives []*primitive
	exports    map[string]*export
	// allowed are the service's nodes. owners is nil unless some of those may only have a replica.
	allowed, owners []string
}

var (
	// The agents that belong in another stage than the apps'.
	addressAgents = strings.Fields(`IPaddr IPaddr2 IPv6addr IPsrcaddr Route SendArp VIPArip iface-vlan iface-bridge iface-macvlan
		awsvip awseip aws-vpc-move-ip aliyun-vpc-move-ip gcp-vpc-move-ip gcp-vpc-move-route gcp-vpc-move-vip openstack-virtual-ip`)
	diskAgents = strings.Fields("LVM LVM-activate Raid1 mdraid crypt iscsi sfex ZFS azure-disk gcp-pd-move rbd drbd")

	// boundAgents need Pacemaker, Corosync or their lock manager, whoever provides them.
	boundAgents = lazyregexp.New(`(?i)^(pingd|remote|controld|dlm|o2cb|clvmd?|cmirrord|lvmlockd|EvmsSCC|ClusterMon|SysInfo|NodeUtilization|` +
		`Health(CPU|IOWait|SMART)|SystemHealth|storage-mon|azure-events(-az)?|rabbitmq-(cluster|server-ha)|galera|SAPHana\w*|drbd-attr|` +
		`(lxd|machine)-info|openstack-\S+|Nova\w+|nova-compute-wait|booth-site|geostore|sharedrsc)$`)
	// freeAgents are those of Pacemaker's own that work without it.
	freeAgents = strings.Fields("dummy stateful ping attribute ifspeed")

	programTimeouts = map[string]string{"start": "start_timeout", "stop": "stop_timeout", "monitor": "check_timeout"}
)

func (b *builder) add(p *primitive) {
	s := b.service
	if b.addToExports(p) {
		b.refuseUnknownParameters(p)
		return
	}
	agent := strings.Join(slices.DeleteFunc([]string{p.class, p.provider, p.agent}, func(part string) bool { return part == "" }), ":")
	p.resource = s.Add(p.node.Place, importer.App, p.id+" ("+agent+")")
	if len(p.parameters.conditional) == 0 || len(b.allowed) == 0 {
		b.translate(p)
	} else {
		p.resource.SetOnEach(b.allowed, func(node string) {
			p.parameters = b.settingsOn(b.node(node), nil, "instance_attributes", p.sources...)
			b.translate(p)
		})
	}
	if p.top.promotable && b.owners != nil {
		p.resource.Set("possible_owners", strings.Join(b.owners, " "), "The other nodes only have a replica.")
	}
	if p.meta.flag(false, "allow-migrate") {
		s.Note(importer.Differs, p.meta.find("allow-migrate").node.Place, "allow-migrate: %s now moves by a stop and a start", p.id)
	}
}

func (b *builder) translate(p *primitive) {
	b.refuseUnknownParameters(p)
	if why := p.obstacle(); why != "" {
		b.asOCF(p)
		p.resource.Disable(why)
		p.node.Settle()
		if p.top.promotable {
			p.top.node.Settle()
		}
		return
	}
	timeouts := b.asNative(p)
	if timeouts == nil {
		timeouts = programTimeouts
		b.asOCF(p)
	}
	b.setTimeouts(p, timeouts)
	b.reportParameters(p)
}

func (b *builder) refuseUnknownParameters(p *primitive) {
	for _, set := range p.parameters.conditional {
		b.service.Disable(set.Place, "parameters of %s depend on a rule; write them as KEYWORD@NODE", p.id)
	}
	if why := p.withheld(); why != "" {
		b.service.Disable(p.node.Place, "%s: %s", p.id, why)
	}
}

// withheld says which parameter has only a stand-in for its value.
func (p *primitive) withheld() string {
	for _, given := range p.parameters.pairs {
		switch given.value {
		case "******":
			return "crm has hidden its " + given.name + "; import the output of `crm configure show obscure:none`"
		case "lrm://":
			return "its " + given.name + " is kept by cibsecret, and has to be filled in"
		}
	}
	return ""
}

// reportParameters notes the parameters that were not translated. ReportRest would miss those that another
// resource has read from a shared set.
func (b *builder) reportParameters(p *primitive) {
	for _, unread := range p.parameters.rest() {
		switch name := strings.ToLower(unread.name); {
		case isDefault(parameterDefaults, name, unread.value):
		case slices.Contains(parameterTuning, name), isMeta(name):
			b.service.Note(importer.Unneeded, unread.node.Place, "the parameter %.80s of %s: the driver does without it", unread.name, p.id)
		default:
			b.service.Note(importer.Dropped, unread.node.Place, "the parameter %.80s of %s", unread.name, p.id)
		}
	}
}

// isMeta is true of what Heartbeat kept among the parameters. It has no effect there, and no agent declares it.
func isMeta(name string) bool {
	return slices.Contains([]string{"target_role", "target-role", "is_managed", "is-managed"}, strings.ToLower(name))
}

// obstacle says why holdfast cannot run the primitive.
func (p *primitive) obstacle() string {
	switch {
	case p.class == "bundle":
		return "bundles are not translated; write a [container#1] section"
	case p.agent == "":
		return "it lacks its type"
	case !slices.Contains([]string{"ocf", "lsb", "systemd", "service"}, p.class):
		return "holdfast has no driver for that class"
	case boundAgents.MatchString(p.agent),
		p.class == "ocf" && strings.EqualFold(p.provider, "pacemaker") && !slices.Contains(freeAgents, strings.ToLower(p.agent)):
		return "that agent works only with Pacemaker or Corosync"
	case p.is("LVM-activate") && slices.Contains([]string{"lvmlockd", "clvmd"}, strings.ToLower(p.parameters.peek("vg_access_mode"))):
		return "the volume group is shared through a lock manager; give it a system id instead"
	case p.top.promotable:
		return p.obstacleToPromotion()
	}
	return ""
}

// asNative returns the driver's keywords for timeouts by operation, or nil if only the agent will do.
func (b *builder) asNative(p *primitive) map[string]string {
	r, get := p.resource, p.parameters.get
	switch {
	case p.top.promotable:
		return b.asReplica(p)
	case p.is("IPaddr", "IPaddr2", "IPv6addr") && p.isPlainAddress():
		b.asAddress(p)
	case p.is("Filesystem"):
		return b.asMount(p)
	case p.is("LVM", "LVM-activate"):
		r.Stage = importer.Disk
		r.Set("type", "vg")
		r.Require("name", get("vgname", "volgrpname"), "volume group")
		if mode := p.parameters.find("vg_access_mode", "tag", "exclusive"); mode != nil && !strings.EqualFold(mode.value, "system_id") {
			b.service.Note(importer.Differs, mode.node.Place,
				"%s: the group is active on one node, and marked with holdfast's own tag", p.id)
		}
		if volume := p.parameters.find("lvname"); volume != nil {
			b.service.Note(importer.Differs, volume.node.Place, "%s: the whole group is activated, not one volume", p.id)
		}
	case p.class == "lsb":
		r.Set("type", "lsb")
		r.Text("script", p.agent)
		return programTimeouts
	case p.class == "systemd" || p.class == "service":
		r.Set("type", "systemd")
		r.Text("unit", p.agent)
		if p.class == "service" {
			b.service.Note(importer.Differs, p.node.Place,
				"%s is taken for a systemd unit; for an init script, write type = lsb and script", p.id)
		}
		return map[string]string{"start": "start_timeout", "stop": "stop_timeout"}
	default:
		return nil
	}
	return map[string]string{}
}

// isPlainAddress is false for an address that all nodes share, or that lives somewhere special.
func (p *primitive) isPlainAddress() bool {
	return !p.top.cloned && !slices.ContainsFunc([]string{"clusterip_hash", "mac",
		"network_namespace", "table", "lvs_support", "local_start_script", "local_stop_script"},
		func(name string) bool {
			on, isFlag := parseFlag(p.parameters.peek(name))
			return on || !isFlag && p.parameters.peek(name) != ""
		})
}

func (b *builder) asAddress(p *primitive) {
	r, get := p.resource, p.parameters.get
	address := r.SetAddress(get("ip", "ipv6addr"))
	r.Text("netmask", get("cidr_netmask", "netmask"))
	if nic := get("nic"); nic != "" && address.Is4() && p.parameters.peek("iflabel") != "" && !strings.Contains(nic, ":") {
		r.Text("dev", nic+":"+get("iflabel"))
	} else {
		r.Text("dev", nic)
	}
}

var deviceTag = lazyregexp.New(`^(?:(-U|--uuid)|-L|--label)[ =]*["']?([^"']+)["']?$`)

func (b *builder) asMount(p *primitive) map[string]string {
	r, get := p.resource, p.parameters.get
	device := get("device")
	if tag := deviceTag.FindStringSubmatch(device); tag != nil && tag[1] != "" {
		device = "UUID=" + tag[2]
	} else if tag != nil {
		device = "LABEL=" + tag[2]
	}
	mount := importer.Mount{Type: get("fstype"), Device: device, Point: get("directory"), Options: get("options"),
		Fsck: p.parameters.lower("run_fsck") == "force"}
	if !r.SetMount(mount) {
		r.Text("instance", p.id)
		return programTimeouts
	}
	if force, isFlag := parseFlag(get("force_unmount")); isFlag && !force && !mount.IsRemote() {
		r.Set("force_unmount", "false")
	}
	return map[string]string{"monitor": "stat_timeout"}
}

func (b *builder) asOCF(p *primitive) {
	r := p.resource
	switch {
	case p.is(addressAgents...):
		r.Stage = importer.Address
	case p.is(diskAgents...) || p.isDRBD():
		r.Stage = importer.Disk
	}
	if p.class != "ocf" {
		return
	}
	var parameters []importer.Option
	for _, given := range p.parameters.rest() {
		if isMeta(given.name) {
			b.service.Note(importer.Unneeded, given.node.Place,
				"the parameter %s of %s, which counts only as a meta attribute", given.name, p.id)
		} else {
			parameters = append(parameters, importer.Option{Name: given.name, Value: given.value})
		}
	}
	provider := cmp.Or(p.provider, "heartbeat")
	if strings.EqualFold(provider, "heartbeat") {
		provider = "heartbeat"
	}
	r.SetOCF(provider+":"+p.agent, parameters, slices.DeleteFunc(p.parameters.emptied(), isMeta)...)
	r.Text("instance", p.id)
	if monitor := p.monitor(); monitor.node != nil {
		given := b.settings(nil, "instance_attributes", monitor.node)
		if slices.Contains([]string{"0", "10", "20"}, given.peek("ocf_check_level")) {
			r.Set("check_level", given.get("ocf_check_level"))
		}
	}
}

// order hands the primitives' order to their resources.
func (b *builder) order() {
	// A primitive without a resource passes on what came before it.
	standsFor := map[*primitive][]*importer.Resource{}
	for _, p := range b.primitives {
		var earlier []*importer.Resource
		for _, first := range p.after {
			if b.Spend(p.node.Place, len(standsFor[first])*targetCost) {
				earlier = append(earlier, standsFor[first]...)
			}
		}
		if standsFor[p] = earlier; p.resource != nil {
			p.resource.After, standsFor[p] = append(p.resource.After, earlier...), []*importer.Resource{p.resource}
		}
	}
}
