package importer_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/holdfast-ha/holdfast/core/importer"
)

func replacing(pattern string, with func(string) string) func(string) string {
	return func(text string) string { return regexp.MustCompile(pattern).ReplaceAllStringFunc(text, with) }
}

func TestFilesAsPeopleSaveThemGiveTheSameResult(t *testing.T) {
	utf16 := func(order unicode.Endianness) func(string) string {
		return func(text string) string {
			encoded, err := unicode.UTF16(order,
				unicode.UseBOM).NewEncoder().String(strings.Replace(text, `"1.0"?>`, `"1.0" encoding="UTF-16"?>`, 1))
			require.NoError(t, err)
			return encoded
		}
	}
	for _, e := range examples(t) {
		ways := map[string]func(string) string{
			"CRLF":             strings.NewReplacer("\n", "\r\n").Replace,
			"CR":               strings.NewReplacer("\n", "\r").Replace,
			"BOM":              func(text string) string { return "\ufeff" + text },
			"UTF-16LE":         utf16(unicode.LittleEndian),
			"UTF-16BE":         utf16(unicode.BigEndian),
			"tabs":             strings.NewReplacer("  ", "\t").Replace,
			"trailing spaces":  strings.NewReplacer("\n", " \t\n").Replace,
			"no final newline": strings.TrimSpace,
		}
		switch e.format {
		case "keepalived":
			ways["keywords in capitals"] = replacing(`(?m)^\s*(@n\d )?[a-z_]+\b`, strings.ToUpper)
			ways["tabs between words"] = replacing(`(?m)^\s*[a-z_]+ `, func(word string) string { return word + "\t " })
		case "patroni":
			delete(ways, "tabs")
		default:
			ways["names in capitals"] = replacing(`</?[a-z_-]+| [a-z_-]+="`, func(name string) string {
				if name == ` version="` {
					return name
				}
				return strings.ToUpper(name)
			})
			ways["words in capitals"] = replacing(`"(true|false|ocf|heartbeat|monitor|relocate|off|n[123]|ext4)"`,
				func(word string) string {
					if word == `"ocf"` || word == `"heartbeat"` || word == `"monitor"` || word == `"n3"` {
						return word // these show in comments or in the report
					}
					return strings.ToUpper(word)
				})
			ways["spaces in values"] = replacing(` (name|value|ref|id)="[^"]*"`, func(attribute string) string {
				return strings.Replace(attribute[:len(attribute)-1], `="`, ` = " `, 1) + ` "`
			})
		}
		for name, save := range ways {
			t.Run(e.name+"/"+name, func(t *testing.T) {
				want, err := translate(e.format, unchecked, e.sources(t, unchanged)...)
				require.NoError(t, err)
				got, err := translate(e.format, unchecked, e.sources(t, save)...)
				require.NoError(t, err)
				assert.Equal(t, want, got)
			})
		}
	}
}

func TestADeclaredEncodingIsHeeded(t *testing.T) {
	const document = "<?xml version='1.0' encoding='ISO-8859-1'?>\n" +
		"<rm><service name='a'>\n<script file='/opt/café'\n  colour='é'/></service></rm>"
	latin, err := charmap.ISO8859_1.NewEncoder().String(document)
	require.NoError(t, err)
	for _, text := range []string{latin, "\ufeff" + document} {
		result, err := translate("rgmanager", unchecked, input(text))
		require.NoError(t, err)
		assert.Contains(t, result.Files[0].Text(), "script = /opt/café\n")
		assert.Contains(t, notes(result), "in:4: the attribute colour of <script>")
	}
}

func notes(result *importer.Result) (lines []string) {
	for _, note := range result.Notes {
		lines = append(lines, note.String())
	}
	return lines
}

func cib(configuration string) string {
	return "<cib><configuration><nodes><node id='1' uname='n1'/></nodes>" + configuration + "</configuration></cib>"
}

// doubling has each of 50 definitions use the one before it twice.
func doubling(format string) string {
	var text strings.Builder
	for i := 1; i <= 50; i++ {
		fmt.Fprintf(&text, format, i, i-1)
	}
	return text.String()
}

func TestFaultsAreNamedWithTheirPlace(t *testing.T) {
	const located = "<resources><primitive id='p' class='lsb' " +
		"type='x'/></resources><constraints><rsc_location id='l' rsc='p'>%s</rsc_location></constraints>"
	for _, test := range []struct{ format, text, want string }{
		{"rgmanager", " \n", "in: the file is empty"},
		{"rgmanager", "<cib/>", "in:1: this is a CIB"},
		{"rgmanager", "<html/>", "in:1: the outermost element is <html>"},
		{"rgmanager", "<\x00c\x00/\x00>\x00", "in: the file holds NUL bytes"},
		{"rgmanager", "<rm>\n<a b='caf\xe9'/></rm>", "in:2: not well-formed XML: the text is not UTF-8"},
		{"rgmanager", "<?xml version='1.0' encoding='klingon'?><rm/>", `in:1: opening charset "klingon": it is not known`},
		{"rgmanager", "<rm>\n<mount>\n<export/>\n</export>",
			"in:4: not well-formed XML: </export> comes while the <mount> of line 2 is open"},
		{"rgmanager", "<rm>\n<service>\n", "in:3: not well-formed XML: the file ends while the <service> of line 2 is open"},
		{"rgmanager", "<rm>\n<!-- a */\n</rm>", "in:2: not well-formed XML: this comment is never closed"},
		{"rgmanager", "<rm><a b='1'\n<-- note\n/></rm>",
			"in:2: not well-formed XML: expected attribute name in element, in what begins on line 1"},
		{"rgmanager", "<rm><a passwd='x&hush'/></rm>", "in:1: not well-formed XML: an & begins no known entity"},
		{"rgmanager", "<rm a='1'\nA='2'/>", "in:2: not well-formed XML: <rm> has the attribute a twice"},
		{"rgmanager", "<rm/>\n<rm/>", "in:2: not well-formed XML: <rm> follows the end"},
		{"rgmanager", "\nSome words\n<rm/>", "in:2: not well-formed XML: there is text outside any element"},
		{"rgmanager", `<!DOCTYPE rm [<!ENTITY a "aa"><!ENTITY b "&a;&a;">]><rm>&b;</rm>`, "in:1: entities are not expanded"},
		{"rgmanager", strings.Repeat("<rm>", 65), "in:1: elements are nested deeper than the limit of 64"},
		{"rgmanager", "<cluster><clusternodes><clusternode name='n* x'/></clusternodes></cluster>",
			`in:1: the node's name "n* x" is not a valid name`},
		{"rgmanager", "<rm><resources><nfsexport name='a'><nfsexport ref='a'/></nfsexport></resources><service " +
			"name='s'><nfsexport ref='a'/></service></rm>", "or refer to each other"},
		{"rgmanager", "<rm><resources><nfsexport name='0'/>" +
			doubling("<nfsexport name='%d'><nfsexport ref='%d'/><nfsexport ref='%[2]d'/></nfsexport>") +
			"</resources><service name='s'><nfsexport ref='50'/></service></rm>", "passes the limit of 64 MiB"},
		{"rgmanager", "<rm><service name='s'>" + strings.Repeat("<script file='/x'/>", 257) + "</service></rm>",
			"more than the limit of 256 resources"},

		{"pacemaker", "Cluster Name: shop\nCorosync Nodes:\n n1 n2\n", "in: this is the text of pcs"},
		{"pacemaker", "Resources:\n  Resource: ip (class=ocf provider=heartbeat type=IPaddr2)", "with `pcs cluster cib > cib.xml`"},
		{"pacemaker", "totem {\n}", "in: this is a corosync.conf"},
		{"pacemaker", "# a comment\n", "in: the file holds no statement"},
		{"pacemaker", "primitive a Dummy\n  params passwd=hush", "in:2: this is neither XML nor a statement"},
		{"pacemaker", "primitive a Dummy \\\n  params passwd=\"hush", "in:2: a quotation mark is never closed"},
		{"pacemaker", "primitive a", `in:1: primitive "a" lacks its agent`},
		{"pacemaker", "primitive a Dummy\nprimitive a Dummy", `in:2: the id "a" is also that of line 1`},
		{"pacemaker", "\ngroup g a", `in:2: there is no resource "a"`},
		{"pacemaker", "group g g", `in:1: group "g" cannot be a part of this`},
		{"pacemaker", "primitive a Dummy\ngroup g a\nclone c a", `in:3: primitive "a" is a part of another resource already`},
		{"pacemaker", "colocation c a b", `in:1: colocation "c" lacks its score`},
		{"pacemaker", "order o ( a b ] c", `in:1: the brackets of order "o" do not match`},
		{"pacemaker", "location l a 5: n1 hush", "in:1: a word on this line does not belong"},
		{"pacemaker", "location l a rule 5: site is east", "needs a test such as"},
		{"pacemaker", "node n1\nxml <group id='g'> \\\n</clone>", "in:3: not well-formed XML: </clone> comes while the <group> of line 2"},
		{"pacemaker", "node n1\nxml <meta_attributes id='m'/>", "in:2: the shell does not say whether these are defaults"},
		{"pacemaker", "<cluster/>", "its format is rgmanager"},
		{"pacemaker", "<resources/>", "in:1: <resources> is no <cib> with a <configuration>"},
		{"pacemaker", cib("<resources><group id='a'/>\n<group id='a'/></resources>"), `in:2: the id "a" is also that of line 1`},
		{"pacemaker", cib("<rsc_defaults><meta_attributes id-ref='gone'/></rsc_defaults>"), `the id-ref "gone" names no <meta_attributes>`},
		{"pacemaker", cib("<resources><primitive id='a' template='gone'/></resources>"), `there is no template "gone"`},
		{"pacemaker", cib("<constraints><rsc_colocation id='c' score='much'/></constraints>"),
			`the score "much" is neither a number nor INFINITY`},
		{"pacemaker", cib(fmt.Sprintf(located, "<rule id='r'><rule id-ref='r'/></rule>")), "or refer to each other"},
		{"pacemaker", cib(fmt.Sprintf(located,
			"<rule id='0'/>"+doubling("<rule id='%d'><rule id-ref='%d'/><rule id-ref='%[2]d'/></rule>"))), "passes the limit of 64 MiB"},

		{"patroni", "# nothing\n", "in: the file is empty"},
		{"patroni", "- a", "in: this is neither a patroni.yml"},
		{"patroni", "ttl: 30", "in: no file has a scope"},
		{"patroni", "scope: a", "in: nothing tells which node"},
		{"patroni", "scope: a\nname: b: c", "in:2: not well-formed YAML"},
		{"patroni", "tags:\n\ta: b", "this file has tabs"},
		{"patroni", "password: *hush", "put it in quotes"},
		{"patroni", "a: &a [*a]", "or refer to each other"},
		{"patroni", "v0: &v0 a\n" + doubling("v%d: &v%[1]d [*v%d, *v%[2]d]\n"), "passes the limit of 64 MiB"},
		{"patroni", strings.Repeat("#", 1<<20+1), "larger than the limit of 1 MiB"},

		{"keepalived", "! nothing\n", "in: there is no vrrp_instance"},
		{"keepalived", "<cib/>", "in: this is XML"},
		{"keepalived", "vrrp_instance a {\n  virtual_ipaddress {\n}\n", "in:1: the { of vrrp_instance a is never closed"},
		{"keepalived", "vrrp_instance a {\n}\n}\n", "in:3: this } closes nothing"},
		{"keepalived", "\n{\n}", "in:2: this { follows no keyword"},
		{"keepalived", "vrrp_instance a {\nnotify \"x\n}", "in:2: a quotation mark is never closed"},
		{"keepalived", "vrrp_instance a {\n}\nvrrp_instance a {\n}", "in:3: vrrp_instance a is also defined on line 1"},
		{"keepalived", "~SEQ(n, 1, 4) vrrp_instance v$n", "in:1: loops such as ~SEQ"},
		{"keepalived", strings.Repeat("a {\n", 65), "in:65: blocks are nested deeper than the limit of 64"},
		{"keepalived", "$A=$A\n$A", "in:2: variables are nested deeper than the limit of 64"},
		{"keepalived", "$V0=\n" + doubling("$V%d=${V%d}${V%[2]d}\n") + "$V50",
			"in:52: with its references and variables expanded, the input passes the limit of 64 MiB"},
	} {
		_, err := translate(test.format, unchecked, input(test.text))
		if assert.ErrorContains(t, err, test.want) {
			assert.NotContains(t, err.Error(), "hush")
		}
	}
}

func TestNestingUpToTheLimitIsRead(t *testing.T) {
	_, err := translate("rgmanager", unchecked, input(strings.Repeat("<rm>", 64)+strings.Repeat("</rm>", 64)))
	assert.NoError(t, err)
	_, err = translate("keepalived", unchecked, input("vrrp_instance a {\n"+strings.Repeat("a {\n", 63)+strings.Repeat("}\n", 64)))
	assert.NoError(t, err)
}

func TestIncludesAreBounded(t *testing.T) {
	t.Chdir(t.TempDir())
	write := func(name, text string) { require.NoError(t, os.WriteFile(name, []byte(text), 0o644)) }
	write("loop", "include loop\n")
	write("0", "")
	for i := 1; i <= 50; i++ {
		write(fmt.Sprint(i), fmt.Sprintf("include %d\ninclude %[1]d\n", i-1))
	}
	write("huge", "")
	require.NoError(t, os.Truncate("huge", importer.MaxSize+1))
	for name, want := range map[string]string{
		"loop": "loop:1: includes are nested deeper than the limit of 64",
		"50":   "passes the limit of 64 MiB",
		"huge": "in:1: include: huge: the input is larger than the limit of 64 MiB",
	} {
		_, err := translate("keepalived", unchecked, input("include "+name))
		assert.ErrorContains(t, err, want)
	}
}

func TestNodesAreNamedAfterTheirFiles(t *testing.T) {
	file := func(name, id string, priority int) importer.Source {
		const text = "global_defs { router_id %s }\nvrrp_instance web {\npriority %d\nvirtual_ipaddress { 192.0.2.1 }\n}"
		return importer.Source{Name: filepath.FromSlash(name), Data: fmt.Appendf(nil, text, id, priority)}
	}
	for _, sources := range [][]importer.Source{
		{file("backup.conf", "N1", 90), file("master.conf", "n2", 110)},
		{file("keepalived-n1.conf", "LVS_1", 90), file("keepalived.conf.n2", "LVS_2", 110)},
		{file("n1/etc/keepalived/keepalived.conf", "x", 90), file("n2/keepalived.conf", "x", 110)},
	} {
		result, err := translate("keepalived", unchecked, sources...)
		require.NoError(t, err)
		assert.Contains(t, result.Files[0].Text(), "nodes = *\npreferred_owners = n2 n1\nfailback = true\n")
		assert.True(t, slices.ContainsFunc(notes(result),
			func(note string) bool { return strings.Contains(note, "taken for the file of the node n2") }))
	}
	_, err := translate("keepalived", unchecked, file("a/keepalived.conf", "x", 1), file("b/a/keepalived.conf", "x", 2))
	assert.ErrorContains(t, err, "write NODE=FILE")
}

func TestAPasswordMayHoldBracesAndQuotes(t *testing.T) {
	result, err := translate("keepalived", unchecked,
		input("vrrp_instance a {\nauthentication { auth_pass \"a}hush{ }\nvirtual_ipaddress { 192.0.2.1 }\n}"))
	require.NoError(t, err)
	assert.Contains(t, result.Files[0].Text(), "name = 192.0.2.1")
	assert.NotContains(t, fmt.Sprint(result), "hush")
}
