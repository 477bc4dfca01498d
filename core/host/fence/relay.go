package fence

import (
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Some agents put secrets on the command lines of ipmitool, the SNMP tools or a helper, where every
// local user can read them. Such an agent is given stand-ins for the secrets, and this
// program in place of the tools. Run so, it drops the stand-ins and executes the tool,
// which finds the secrets in its environment or in a private file.

const (
	// relayVariable maps the paths that an agent was given to the tools, in JSON.
	relayVariable = "HOLDFAST_FENCE_TOOLS"
	standIn       = "secret-held-by-holdfast"
	// snmpDirs are where the SNMP tools look for snmp.conf unless told otherwise.
	snmpDirs = "/etc/snmp:/usr/share/snmp:/usr/lib/snmp:"
)

// tool is a program that an agent runs.
type tool struct {
	Path string `json:"path"`
	// Flags maps each flag that takes a secret to the one that replaces both, if any.
	Flags map[string]string `json:"flags"`
}

// Relay becomes the tool if a fence agent has run this program in its place. Otherwise it returns.
func Relay() {
	var tools map[string]tool
	_ = json.Unmarshal([]byte(os.Getenv(relayVariable)), &tools)
	t, found := tools[os.Args[0]]
	if !found {
		return
	}
	argv := []string{t.Path}
	for args := os.Args[1:]; len(args) > 0; args = args[1:] {
		if flag, secret := t.Flags[args[0]]; secret && len(args) > 1 && args[1] == standIn {
			argv, args = append(argv, strings.Fields(flag)...), args[1:]
		} else {
			argv = append(argv, args[0])
		}
	}
	fmt.Fprintf(os.Stderr, "%s: %v\n", t.Path, syscall.Exec(t.Path, argv, os.Environ()))
	os.Exit(1)
}

// take removes an option under all its spellings, and returns its value as the agent would read it.
func (c *call) take(spellings ...string) (value string) {
	for name, text := range c.options {
		if slices.Contains(spellings, strings.ReplaceAll(name, "-", "_")) {
			value = text
			delete(c.options, name)
		}
	}
	if len(value) > 1 && value[0] == '"' && value[len(value)-1] == '"' {
		return value[1 : len(value)-1]
	}
	return value
}

// withhold puts a stand-in in the place of a secret, be that given or printed by a script.
func (c *call) withhold(ctx context.Context, spellings ...string) (string, error) {
	secret := c.take(spellings...)
	for _, name := range spellings {
		if script := c.take(name + "_script"); script != "" {
			ended, err := execute(ctx, []string{"sh", "-c", script}, nil, "", c.device.Timeout)
			if err != nil {
				return "", fmt.Errorf("%s_script: %w", name, err)
			}
			secret = strings.TrimRight(ended.stdout, " \t\r\n")
		}
	}
	if secret != "" {
		c.options[spellings[0]], c.secrets = standIn, append(c.secrets, secret)
	}
	return secret, nil
}

// relay has the agent run this program for a tool.
func (c *call) relay(option, name string, flags map[string]string) error {
	declared, _ := c.metadata.parameter(option)
	path, err := findProgram(cmp.Or(c.take(option), declared.Content.Default, name))
	if err != nil {
		return err
	}
	// A descriptor gives each tool a path of its own, which needs no disk and outlasts an upgrade.
	self, err := os.Open("/proc/self/exe")
	if err != nil {
		return err
	}
	c.cleanups = append(c.cleanups, self.Close)
	pid, err := os.Readlink("/proc/self")
	c.options[option] = fmt.Sprintf("/proc/%s/fd/%d", pid, self.Fd())
	c.tools[c.options[option]] = tool{path, flags}
	return err
}

// shield keeps the secrets off the command lines of the tools that the agent runs.
func (c *call) shield(ctx context.Context) (err error) {
	c.tools = map[string]tool{}
	if _, runs := c.metadata.parameter("ipmitool_path"); runs {
		err = c.shieldIPMI(ctx)
	} else if _, runs := c.metadata.parameter("snmpget_path"); runs {
		err = c.shieldSNMP(ctx)
	} else if _, runs := c.metadata.parameter("vmware_type"); runs {
		err = c.shieldVMware(ctx)
	}
	if len(c.tools) > 0 {
		tools, _ := json.Marshal(c.tools) // plain strings
		c.env = append(c.env, relayVariable+"="+string(tools))
	}
	return err
}

func (c *call) shieldIPMI(ctx context.Context) error {
	c.take("use_sudo", "sudo") // it would clear the environment, and a remote controller needs no privilege
	password, err := c.withhold(ctx, "password", "passwd")
	if err != nil {
		return err
	}
	written, err := c.withhold(ctx, "hexadecimal_kg")
	if err != nil {
		return err
	}
	decoded, err := hex.DecodeString(strings.TrimPrefix(written, "0x"))
	key := strings.TrimRight(string(decoded), "\x00")
	switch {
	case err != nil:
		return errors.New("hexadecimal_kg is not pairs of hexadecimal digits")
	case strings.ContainsRune(key, 0):
		return errors.New("ipmitool takes a key with a zero byte only where local users see it; give the controller another hexadecimal_kg")
	}
	c.env = append(c.env, "IPMITOOL_PASSWORD="+password, "IPMI_KGKEY="+key)
	return c.relay("ipmitool_path", "ipmitool", map[string]string{"-P": "-E", "-y": "-K"})
}

func (c *call) shieldSNMP(ctx context.Context) error {
	var config strings.Builder
	for directive, spellings := range map[string][]string{
		"defCommunity": {"community"}, "defAuthPassphrase": {"password", "passwd"}, "defPrivPassphrase": {"snmp_priv_passwd"},
	} {
		secret, err := c.withhold(ctx, spellings...)
		if err != nil {
			return err
		}
		if secret != "" {
			fmt.Fprintf(&config, "%s %s\n", directive, quoted(secret))
		}
	}
	dir, err := c.privateFile("snmp.conf", config.String())
	c.env = append(c.env, "SNMPCONFPATH="+snmpDirs+dir)
	for _, name := range []string{"snmpget", "snmpset", "snmpwalk"} {
		err = errors.Join(err, c.relay(name+"_path", name, map[string]string{"-c": "", "-A": "", "-X": ""}))
	}
	return err
}

// shieldVMware relies on VMware's Perl toolkit, which also takes its options from the environment.
func (c *call) shieldVMware(ctx context.Context) error {
	if exposure := c.device.Exposure(); exposure != "" {
		return errors.New(exposure)
	}
	password, err := c.withhold(ctx, "password", "passwd")
	c.env = append(c.env, "VI_PASSWORD="+password)
	return errors.Join(err, c.relay("exec", "fence_vmware_helper", map[string]string{"--password": ""}))
}

func quoted(text string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}

// privateFile lasts as long as the call. It is in memory, so that neither a full disk nor a dead one holds the fencing up.
func (c *call) privateFile(name, content string) (dir string, err error) {
	if dir, err = os.MkdirTemp("/dev/shm", "holdfast-fence"); err != nil {
		return "", err
	}
	c.cleanups = append(c.cleanups, func() error { return os.RemoveAll(dir) })
	return dir, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600)
}
