package main

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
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
			fmt.Fprintf(&block, "\tCLIENT { Clients = %s; Protocols = %s; %s }\n", o.ganeshaNames(), strings.Join(e.protocols(), ", "), o.ganeshaOptions())
		}
	}
	return block.String() + "}\n"
}

// ganeshaNames gives a host by its addresses: a name that Ganesha could not resolve would fail the whole export.
func (o outcome) ganeshaNames() string {
	if o.kind != oneHost {
		return o.name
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
