package resident

import (
	"bufio"
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// Release unmaps the pages of the program's own file, most of which only package initialisers and the
// start-up have touched. They stay in the page cache, and those that are used again come back by themselves.
func Release() {
	smaps, err := os.Open("/proc/self/smaps")
	if err != nil {
		return
	}
	defer smaps.Close()
	for _, m := range unchanged(bufio.NewScanner(smaps)) {
		_, _, _ = unix.Syscall(unix.SYS_MADVISE, m.start, m.end-m.start, unix.MADV_DONTNEED) // locked pages are refused
	}
}

type mapping struct{ start, end uintptr }

// unchanged lists the read-only mappings of the first file, which is the program's. It leaves out those with pages that
// were written before they were protected, as by a loader's relocations: the file could not give these back.
func unchanged(smaps *bufio.Scanner) (mappings []mapping) {
	var program string
	for listed := false; smaps.Scan(); {
		const permissions, device, inode = 1, 3, 4
		switch fields := strings.Fields(smaps.Text()); {
		case len(fields) > inode && !strings.HasSuffix(fields[0], ":"):
			file := fields[device] + " " + fields[inode]
			if program == "" && fields[inode] != "0" {
				program = file
			} else if program != "" && file != program {
				return mappings
			}
			var m mapping
			_, err := fmt.Sscanf(fields[0], "%x-%x", &m.start, &m.end)
			if listed = err == nil && file == program && !strings.Contains(fields[permissions], "w"); listed {
				mappings = append(mappings, m)
			}
		case listed && len(fields) > 1 && (fields[0] == "Anonymous:" || fields[0] == "Swap:") && fields[1] != "0":
			mappings, listed = mappings[:len(mappings)-1], false
		}
	}
	return mappings
}
