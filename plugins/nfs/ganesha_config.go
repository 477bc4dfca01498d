package nfs

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

// mountPort is alike for all servers on a node, since rpcbind knows only one.
const (
	nfsPort   = 2049
	mountPort = 20048
)

// busConfig lets in only the user that the bus runs as, which is its default.
const busConfig = `<busconfig>
  <listen>%s</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow own="*"/>
    <allow send_destination="*"/>
    <allow receive_sender="*"/>
  </policy>
</busconfig>
`

func (g ganeshaExport) serverBlock(addr netip.Addr, stateDir string) string {
	return fmt.Sprintf(`NFS_CORE_PARAM {
	Protocols = %s;
	Bind_addr = %s;
	NFS_Port = %d;
	MNT_Port = %d;
	Enable_NLM = false;
	Enable_RQUOTA = false;
	Enable_UDP = false;
}
NFS_KRB5 { Active_krb5 = false; }
NFSv4 {
	Server_Scope = "%s";
	Lease_Lifetime = %d;
	Grace_Period = %d;
	RecoveryBackend = fs;
	RecoveryRoot = "%s";
	Only_Numeric_Owners = true;
}
`, strings.Join(g.protocols(), ", "), addr, nfsPort, mountPort, g.scope(), g.leaseSeconds(), g.graceSeconds(), stateDir)
}

func (e export) exportBlock(outcomes []outcome) string {
	var block strings.Builder
	fmt.Fprintf(&block, `EXPORT {
	Export_Id = %d;
	Path = "%s";
	Pseudo = "%[2]s";
	Protocols = %s;
	Transports = TCP;
	SecType = sys;
	Access_Type = None;
	FSAL { Name = VFS; }
`, e.exportID(), e.path, strings.Join(e.protocols(), ", "))
	// Ganesha takes the first match, and the kernel the narrowest kind.
	outcomes = slices.Clone(outcomes)
	slices.SortStableFunc(outcomes, func(a, b outcome) int { return cmp.Compare(a.kind, b.kind) })
	for _, o := range outcomes {
		if o.failure == nil {
			fmt.Fprintf(&block, "\tCLIENT { Clients = %s; Protocols = %s; %s }\n",
				o.ganeshaNames(), strings.Join(e.protocols(), ", "), o.ganeshaOptions())
		}
	}
	return block.String() + "}\n"
}

// checkGaneshaReads refuses the clients that Ganesha would drop without a word.
func checkGaneshaReads(v *sdk.Validation, t target) {
	if prefix, err := netip.ParsePrefix(t.name); err == nil && prefix.Bits() >= 100 && !prefix.IsSingleIP() {
		v.Errorf("opts", "%s: Ganesha cannot read prefixes from 100 to 127; list the hosts", t.name)
	} else if strings.HasPrefix(t.name, "?") {
		v.Errorf("opts", "%s: Ganesha cannot read a wildcard that starts with ?", t.name)
	}
}

// ganeshaNames gives a host by its addresses: a name that Ganesha could not resolve would fail the whole export.
func (o outcome) ganeshaNames() string {
	switch { // its parser takes prefixes from 1 to 99
	case o.name == "0.0.0.0/0":
		return "0.0.0.0/1, 128.0.0.0/1"
	case o.name == "::/0":
		return "::/1, 8000::/1"
	case o.kind != oneHost:
		return strings.TrimSuffix(o.name, "/128")
	}
	var names []string
	for _, addr := range o.addresses {
		names = append(names, addr.String())
	}
	return strings.Join(names, ", ")
}

// ganeshaOptions has the defaults of exports(5), which are not Ganesha's.
func (c client) ganeshaOptions() string {
	squash := c.last("root_squash", "no_root_squash")
	if c.last("no_all_squash", "all_squash") == "all_squash" {
		squash = "all_squash"
	}
	anonymous := map[string]string{"anonuid": "65534", "anongid": "65534"}
	for _, option := range c.options {
		if key, value, _ := strings.Cut(option, "="); anonymous[key] != "" {
			anonymous[key] = value
		}
	}
	return fmt.Sprintf("Access_Type = %s; Squash = %s; PrivilegedPort = %t; Anonymous_Uid = %s; Anonymous_Gid = %s;",
		c.last("ro", "rw"), squash, c.last("secure", "insecure") == "secure", anonymous["anonuid"], anonymous["anongid"])
}
