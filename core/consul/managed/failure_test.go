package managed

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAnEndedConsulIsQuotedWithoutStacksOrSecrets(t *testing.T) {
	k := &Keeper{dir: t.TempDir()}
	membership := Membership{}
	membership.newSecrets()
	k.membership.Store(&membership)
	write := func(name, text string) { require.NoError(t, os.WriteFile(k.path(name), []byte(text), 0o600)) }
	assert.ErrorContains(t, k.lastWords(), "without an error")

	write("consul-1.log", "T [ERROR] agent: an earlier run\n")
	write("consul-2.log", "T [ERROR] agent: Error starting agent: address in use\nT [INFO]  agent: Exit code: code=1\n")
	assert.EqualError(t, k.lastWords(), "Error starting agent: address in use")

	write(errorsFile, "panic: page 7 already freed\n\ngoroutine 1 [running]:\nmain.main()\n")
	const cause = "panic: page 7 already freed"
	assert.Equal(t, &failure{cause: cause, log: k.path(errorsFile), lines: []string{cause}}, k.lastWords())

	write(errorsFile, "==> bad key "+membership.Gossip+"\n")
	assert.EqualError(t, k.lastWords(), "bad key [secret]")
}
