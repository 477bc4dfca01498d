package nfs

import (
	"errors"
	"io/fs"
	"os"
	"regexp"
	"strconv"
	"strings"
)

// etabFile is exportfs's table. Reading it directly needs no name server, as exportfs does.
const etabFile = "/var/lib/nfs/etab"

// entry is a line of the table.
type entry struct {
	path string
	// listedAs is the client as the table spells it, which is what exportfs takes to remove it.
	listedAs string
	target   target
	fsid     fsid
}

var (
	entryForm   = regexp.MustCompile(`^(\S+)\s+([^(\s]*)\((.*)\)\s*$`)
	octalEscape = regexp.MustCompile(`\\[0-3][0-7]{2}`)
)

func parseTable(text string) []entry {
	var entries []entry
	for line := range strings.Lines(text) {
		fields := entryForm.FindStringSubmatch(line)
		if fields == nil {
			continue
		}
		e := entry{listedAs: fields[2]}
		e.path = octalEscape.ReplaceAllStringFunc(fields[1], func(escape string) string {
			code, _ := strconv.ParseUint(escape[1:], 8, 8)
			return string([]byte{byte(code)})
		})
		e.target, _ = parseTarget(e.listedAs) // a form unknown here equals none of ours
		for option := range strings.SplitSeq(fields[3], ",") {
			if text, ok := strings.CutPrefix(option, "fsid="); ok {
				e.fsid, _ = parseFsid(text)
			}
		}
		entries = append(entries, e)
	}
	return entries
}

func readTable() ([]entry, error) {
	text, err := os.ReadFile(etabFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return parseTable(string(text)), err
}

// exportArgument is CLIENT:PATH for exportfs.
func exportArgument(client, path string) string {
	if strings.Contains(client, ":") {
		addr, bits, masked := strings.Cut(client, "/")
		if client = "[" + addr + "]"; masked {
			client += "/" + bits
		}
	}
	return client + ":" + path
}
