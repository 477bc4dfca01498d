package resident

import (
	"bufio"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyWhatTheProgramsFileCanGiveBackIsReleased(t *testing.T) {
	const smaps = `1000-2000 r-xp 00000000 fe:00 7 /usr/bin/a program (deleted)
Anonymous: 0 kB
VmFlags: rd ex mr mw me sd
2000-3000 r--p 00001000 fe:00 7 /usr/bin/a program (deleted)
Anonymous: 4 kB
Swap: 4 kB
3000-4000 r--p 00002000 fe:00 7 /usr/bin/a program (deleted)
Anonymous: 0 kB
Swap: 4 kB
4000-5000 r--p 00003000 fe:00 7 /usr/bin/a program (deleted)
Swap: 0 kB
5000-6000 rw-p 00004000 fe:00 7 /usr/bin/a program (deleted)
Anonymous: 0 kB
6000-7000 r--p 00000000 00:00 0
7000-8000 r--p 00000000 fe:00 8 /var/lib/data
`
	assert.Equal(t, []mapping{{0x1000, 0x2000}, {0x4000, 0x5000}}, unchanged(bufio.NewScanner(strings.NewReader(smaps))))
}

func TestAProgramGoesOnAfterARelease(t *testing.T) {
	smaps, err := os.Open("/proc/self/smaps")
	require.NoError(t, err)
	defer smaps.Close()
	Release()
	assert.NotEmpty(t, unchanged(bufio.NewScanner(smaps)))
}
