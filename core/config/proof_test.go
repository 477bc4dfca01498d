package config

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

func withoutWatchdogs(facts Facts) Facts {
	for i := range facts.Nodes {
		facts.Nodes[i].Watchdog = false
	}
	return facts
}

func TestEveryTriggerAsksForMoreThanTheLease(t *testing.T) {
	const app = "[app#1]\ntype = simple\nstart = /bin/serve\n"
	facts := withoutWatchdogs(factsOf(t, ""))
	proof := func(text string) spec.Proof { return instanceOn(t, facts, "n1", text).Proof }
	for _, action := range spec.Actions {
		for _, when := range []string{"blocking_pre_", "pre_", "blocking_post_", "post_"} {
			trigger := when + string(action) + " = /bin/mount /srv\n"
			assert.Equal(t, spec.ProofWatchdog, proof(app+trigger), trigger)
			assert.Equal(t, spec.ProofWatchdog, proof(trigger+app), "inherited "+trigger)
			assert.Equal(t, spec.ProofLease, proof("fencing = lease\n"+app+trigger), trigger)
		}
	}
	assert.Equal(t, spec.ProofLease, proof(app+"start_requires = app#2\n[app#2]\ntype = simple\nstart = /bin/serve\n"))
	assert.Equal(t, spec.ProofLease, proof(app+"pre_start@n2 = /bin/mount /srv\n"))
	assertProblems(t, checkIn(t, facts, fileOf("web", ha+app+"pre_start = /bin/mount /srv")),
		"warning: ... cannot undo the triggers of app#1")
}

func TestAFabricDeviceCoversOnlyStorageAndOnlyIfAsked(t *testing.T) {
	const disk = "[fs#1]\nmnt = /a\ndev = sda\n"
	facts := withoutWatchdogs(factsOf(t, ""))
	facts.Cluster, _ = ParseCluster("", "[fence#san]\nagent = /usr/sbin/fence_brocade\npower_on = true")
	settings, problems := facts.Cluster.Settings(facts)
	assertProblems(t, problems, "warning: ... power_on: has no effect")
	assert.False(t, settings.Nodes["n1"].FenceLevels[0][0].PowerOn)
	assert.Equal(t, spec.ProofFabric, settings.Nodes["n1"].FenceProof())

	check := func(text string) Problems { return checkIn(t, facts, fileOf("db", ha+text)) }
	assertProblems(t, check(disk), "warning: ... only with fencing = fabric")
	assert.Empty(t, check("fencing = fabric\n"+disk))
	assert.ErrorContains(t, check("fencing = fabric\n"+disk+"[app#1]\nstart = /bin/daemon").Err(), "and with it app#1")
	assert.ErrorContains(t, check("fencing = fabric\n"+disk+"post_start = /bin/daemon").Err(), "and with it fs#1")
}

func TestAgentsThatProveNothingAreRefused(t *testing.T) {
	for _, agent := range []string{"fence_scsi", "/usr/sbin/fence_mpath",
		"fence_heuristics_ping", "fence_azure_arm\noption.network-fencing = 1"} {
		facts := factsOf(t, "")
		facts.Cluster, _ = ParseCluster("", "[fence#a]\nagent = "+agent)
		settings, problems := facts.Cluster.Settings(facts)
		assert.ErrorContains(t, problems.Err(), "cluster.conf:2: [fence#a] agent:")
		assert.Empty(t, settings.Nodes["n1"].FenceProof(), "where such a file is stored already")
	}
}

func TestSecretOptionsAreRefusedButWorkWhereTheyAreStored(t *testing.T) {
	for _, option := range []string{"token", "secret_key", "secret-key",
		"community", "api_key", "apikey", "hexadecimal_kg", "snmp_priv_passwd"} {
		facts := factsOf(t, "")
		facts.Cluster, _ = ParseCluster("", "[fence#a]\nagent = a\noption."+option+" = hunter2")
		settings, problems := facts.Cluster.Settings(facts)
		require.ErrorContains(t, problems.Err(), "set secret_file."+spec.AgentOption(option))
		assert.NotContains(t, problems.Err().Error(), "hunter2")
		assert.Equal(t, "hunter2", settings.Nodes["n1"].FenceLevels[0][0].Options[option])
	}
	_, problems := ParseCluster("",
		"[fence#a]\nagent = a\noption.token_file = /a\noption.password_script = /b\noption.plug = 1\nsecret_file.token = /c")
	assert.Empty(t, problems)
	_, problems = ParseCluster("", "[fence#a]\nagent = a\noption.session_url = https://root:hunter2@xen")
	assert.Error(t, problems.Err())
}

func TestAStonithCommandMayNotShowAPassword(t *testing.T) {
	for command, refused := range map[string]bool{
		"ipmitool -H n1-bmc -U admin -P hunter2 power off":        true,
		"fence_apc -a pdu --password=hunter2 -o off":              true,
		"sshpass -p hunter2 ssh host virsh destroy n1":            true,
		"curl -u admin:hunter2 https://pdu/off":                   true,
		"snmpset -v1 -c hunter2 pdu .1.3.6 i 2":                   true,
		"racadm -r n1-bmc -u root -p 1234 serveraction powerdown": true,
		"pdu-off -u admin -p hunter2 n1":                          true,
		"pdu-off pdu7 admin hunter2 n1":                           true,
		"sudo /opt/pdu-off n1 Tr0ub4dor":                          true,
		"true && timeout 9 pdu-off 'hunter2!' n1":                 true,
		"pdu-off rack7 admin n1-BMC outlet 12 off":                false,
		"ssh root virsh destroy Guest1234":                        false,
		"pdu-off --force --api-key hunter2 n1":                    true,
		"pdu-off --passwd=hunter2 n1":                             true,
		"env PDU_PASSWORD=hunter2 pdu-off n1":                     true,
		"true && pdu-off n1 $(cat /etc/pdu.secret)":               true,
		"curl -H 'Authorization: Bearer hunter2' https://pdu/off": true,
		"wget https://pdu/off?pass=hunter2":                       true,
		"echo password=hunter2 | pdu-off n1":                      true,
		"PDU_PASSWORD=hunter2 pdu-off n1 && true":                 true,
		"PDU_PASSWORD=$(cat /etc/pdu.secret) pdu-off n1 && true":  false,
		`echo "password=$(cat /etc/pdu.secret)" | pdu-off n1`:     false,
		"pdu-off --password-file pw --credentials /etc/pw n1":     false,
		"curl -H @/etc/token https://pdu:8443/off":                false,
		"ssh -l root -p 2222 -o PasswordAuthentication=no h off":  false,
		"ipmitool -H n1-kvm -p 623 -f /etc/bmc power off":         false,
		"fence_apc -a n1-pdu --password-script /bin/pw":           false,
		"sshpass -f /etc/pw ssh -p 22 host poweroff":              false,
	} {
		facts := factsOf(t, "")
		facts.Cluster, _ = ParseCluster("", "[stonith#n1]\ncommand = "+command)
		settings, problems := facts.Cluster.Settings(facts)
		assert.Equal(t, refused, problems.Failed(), command)
		assert.NotEmpty(t, settings.Nodes["n1"].FenceLevels[0][0].Command, "where it is stored already")
	}
	for command, warnings := range map[string]int{"pdu-off hunter2 n1": 1, "pdu-off --pdu rack7 10.0.0.1 n1 off >/dev/null 2>&1": 0} {
		facts := factsOf(t, "")
		facts.Cluster, _ = ParseCluster("", "[stonith#n1]\ncommand = "+command)
		_, problems := facts.Cluster.Settings(facts)
		assert.Len(t, problems, warnings, command)
		assert.False(t, problems.Failed(), command)
	}
}
