package config

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/holdfast-ha/holdfast/core/model/spec"
)

const (
	vault      = "[store#vault]\nrepository = /backup/{nodename}\npassword_file = /etc/secret\n"
	snapshotID = "7c0e41d2-9a1b-4c3d-8e5f-0a1b2c3d4e5f"
)

func TestRestoreFrom(t *testing.T) {
	facts := factsOf(t, vault+"secret_file.aws_secret_access_key = /etc/key\n[share#a]")
	text := func(from string) string { return ha + "restore_from = " + from + "\n[fs#1]\nmnt = /srv" }
	assert.Equal(t, &spec.Restore{Service: "ns1/svc/db", Snapshot: snapshotID, Store: spec.Store{
		Name: "vault", Repository: "/backup/n2", PasswordFile: "/etc/secret",
		SecretFiles: map[string]string{"AWS_SECRET_ACCESS_KEY": "/etc/key"}, Timeout: 24 * time.Hour,
	}}, instanceOn(t, facts, "n2", text("Vault  NS1/svc/db 7C0E41D2-9A1B-4C3D-8E5F-0A1B2C3D4E5F")).Restore)

	for from, want := range map[string]string{
		"vault web":               "takes three words",
		"vault web latest":        `"latest" is not the id of a snapshot`,
		"vault a/b " + snapshotID: "is not a service",
		"attic web " + snapshotID: "has no [store#attic], only vault",
	} {
		assertProblems(t, checkIn(t, facts, fileOf("web", text(from))), "web.conf:4: ... "+want)
	}
	assertProblems(t, checkIn(t, Facts{}, fileOf("web", text("vault web "+snapshotID))),
		"warning: ... cannot be checked without cluster.conf")
	assertProblems(t, checkIn(t, facts, fileOf("web", ha+"restore_from = vault web "+snapshotID+"\n[app#1]")), "warning: ... has no effect")
}

func TestAStoreHoldsNoSecret(t *testing.T) {
	for line, want := range map[string]string{
		"repository@n1 = rest:https://ann:pw@example.org/": "would see the password",
		"repository@n1 = backup":                           "must be an absolute path",
		"password_file@n1 = pw":                            "must be the absolute path",
		"secret_file.a-b = /a":                             "is not the name of a variable",
		"password = pw":                                    "unknown keyword",
	} {
		cluster, _ := ParseCluster("", vault+line)
		_, problems := cluster.Settings(factsOf(t, ""))
		assertProblems(t, problems, want)
	}
	facts := factsOf(t, vault+"[store#attic]\nrepository = sftp:ann@host:/a\npassword_file = /a")
	_, err := facts.Cluster.Store(facts, "n1", "")
	require.ErrorContains(t, err, "give --store, with one of vault, attic")
	_, err = facts.Cluster.Store(facts, "n1", "attic")
	require.NoError(t, err)
}

func TestComplianceKeywords(t *testing.T) {
	assert.Nil(t, instanceOf(t, ha).Compliance)
	assert.Nil(t, instanceOf(t, ha+"comp_modules = a\ndisable = true").Compliance)
	assert.Equal(t, &spec.Compliance{Modules: []string{"/etc/holdfast/compliance/a", "/opt/my check"},
		Schedule: "~00:00-06:00", Timeout: 5 * time.Minute},
		instanceOf(t, ha+`comp_modules = a "/opt/my check" a`).Compliance)
	assertProblems(t, check(t, ha+"comp_schedule = @1h"), "warning: ... has no effect without comp_modules")
	assertProblems(t, check(t, ha+"comp_modules = ../a"), "neither a name")
	assertProblems(t, check(t, ha+"comp_modules = a\ncomp_schedule = soon"), "comp_schedule")
}

func TestSnapshotsExcludeResourcesAndPaths(t *testing.T) {
	in := instanceOf(t, "snapshot_exclude = FS#1 '/srv/a b/'\n[fs#1]\nmnt = /srv")
	assert.Equal(t, spec.Snapshots{MaxPause: 30 * time.Second, Exclude: []string{"fs#1", "/srv/a b"}}, in.Snapshots)
	assertProblems(t, check(t, ha+"snapshot_exclude = fs#2\n[fs#1]\nmnt = /srv"), `snapshot_exclude: "fs#2" is neither`)
}
