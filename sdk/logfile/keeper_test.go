package logfile

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const limit = 64 << 10

func TestALogStaysBoundedAndReadableWhateverBecomesOfItsName(t *testing.T) {
	for name, lose := range map[string]func(path string) error{
		"kept":              func(string) error { return nil },
		"deleted":           os.Remove,
		"directory deleted": func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
		"renamed":           func(path string) error { return os.Rename(path, path+".1") },
	} {
		for when, early := range map[string]bool{"under the keeper": false, "before the keeper began": true} {
			t.Run(name+" "+when, func(t *testing.T) {
				keeper, path := Keeper{SharedRunDir: t.TempDir()}, filepath.Join(t.TempDir(), "web", "app#1.log")
				require.NoError(t, os.Mkdir(filepath.Dir(path), 0o700))
				program, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600)
				require.NoError(t, err)
				require.NoError(t, Register(keeper.SharedRunDir, path, limit))
				say := func(text string) string {
					_, err := program.WriteString(text)
					require.NoError(t, err)
					require.NoError(t, keeper.Tend())
					shown, _ := os.ReadFile(path)
					return strings.TrimLeft(string(shown), "\x00")
				}
				if !early {
					say("")
				}
				require.NoError(t, lose(path))
				say("")
				say("one\n")
				assert.Equal(t, "one\ntwo\n", say("two\n"))
				for range 5 {
					assert.LessOrEqual(t, len(say(strings.Repeat("noise\n", 50000))), limit)
				}
				assert.True(t, strings.HasSuffix(say("last\n"), "noise\nnoise\nlast\n"))
				info, err := program.Stat()
				require.NoError(t, err)
				assert.LessOrEqual(t, info.Sys().(*syscall.Stat_t).Blocks*512, int64(limit))

				// The service is deleted, with output that the keeper has not seen.
				_, err = program.WriteString("goodbye\n")
				require.NoError(t, err)
				require.NoError(t, program.Close())
				require.NoError(t, os.RemoveAll(filepath.Dir(path)))
				require.NoError(t, keeper.Tend())
				assert.NoDirExists(t, filepath.Dir(path))
				assert.Empty(t, keeper.logs)
				entries, _ := os.ReadDir(registry(keeper.SharedRunDir))
				assert.Empty(t, entries)
			})
		}
	}
}
