package fence

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/kballard/go-shellquote"

	"github.com/holdfast-ha/holdfast/core/model/spec"

	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

// A stored stonith command may have a password among its arguments, where every local user could
// read it. Its program is given the password another way, or else the command is not run.

// secretFlag is how one program takes a secret, and what it can be given instead.
type secretFlag struct {
	// pattern finds what precedes the command, the command up to the flag, its program, the secret, and what follows.
	pattern lazyregexp.Regexp
	replace func(ctx context.Context, c *call, secret string) (arguments []string, err error)
}

func findFlag(program, flag string) lazyregexp.Regexp {
	const (
		word     = `(?:[^\s'"\\;|&]|\\.|'[^']*'|"[^"]*")+`
		fromFile = `"?\$\(cat /[\w./-]+\)"?`
		literal  = `(?:[^\s'"\\;|&<>()$` + "`" + `]|\\.|'[^']*'|"[^"$` + "`" + `]*")+`
	)
	return lazyregexp.New(`(^|[;|&(])\s*((?:timeout\s+\S+\s+)?((?:[^\s;|&(]*/)?` + program + `)\s+(?:` + word + `\s+)*?)` +
		`(?:` + flag + `)(` + fromFile + `|` + literal + `)($|[\s;|&)])`)
}

func inVariable(name, flag string) func(context.Context, *call, string) ([]string, error) {
	return func(_ context.Context, c *call, secret string) ([]string, error) {
		c.env = append(c.env, name+"="+secret)
		return []string{flag}, nil
	}
}

var secretFlags = []secretFlag{
	{findFlag("ipmitool", `-P\s*`), inVariable("IPMITOOL_PASSWORD", "-E")},
	{findFlag("ipmitool", `-k\s*`), inVariable("IPMI_KGKEY", "-K")},
	{findFlag("sshpass", `-p\s*`), inVariable("SSHPASS", "-e")},
	{findFlag("curl", `-u\s*|--user\s+`), func(_ context.Context, c *call, secret string) ([]string, error) {
		dir, err := c.privateFile("curlrc", "user = "+quoted(secret)+"\n")
		return []string{"--config", dir + "/curlrc"}, err
	}},
	{findFlag(`snmp(?:set|get|walk)`, `-c\s*`), func(_ context.Context, c *call, secret string) ([]string, error) {
		dir, err := c.privateFile("snmp.conf", "defCommunity "+quoted(secret)+"\n")
		c.env = append(c.env, "SNMPCONFPATH="+snmpDirs+dir)
		return nil, err
	}},
	{findFlag(`fence_\w+`, `-p\s*|--password[\s=]+`), func(ctx context.Context, c *call, secret string) (arguments []string, err error) {
		if c.metadata, err = describe(ctx, c.device); err != nil {
			return nil, err
		}
		c.options["password"] = secret
		err = c.shield(ctx)
		c.env = append(c.env, "HOLDFAST_PASSWORD="+c.take("password"))
		for name, value := range c.options {
			arguments = append(arguments, "--"+strings.ReplaceAll(name, "_", "-")+"="+value)
		}
		return append(arguments, "--password-script=printenv HOLDFAST_PASSWORD"), err
	}},
}

// prepareCommand takes the secrets out of a stonith command. The call has to be closed, even after an error.
func prepareCommand(ctx context.Context, device spec.FenceDevice) (c *call, err error) {
	c = &call{device: device}
	text, isScript := device.Script()
	if !isScript {
		text = shellquote.Join(device.Command...)
		device.Command = []string{"/bin/sh", "-c", text}
	}
	for _, flag := range secretFlags {
		pattern := flag.pattern.Compiled()
		for at := pattern.FindStringSubmatchIndex(text); at != nil; at = pattern.FindStringSubmatchIndex(text) {
			group := func(n int) string { return text[at[2*n]:at[2*n+1]] }
			secret, err := secretIn(group(4))
			if err != nil {
				return c, err
			}
			tool := &call{device: spec.FenceDevice{Agent: group(3), Timeout: device.Timeout}, options: toolPaths(text)}
			c.cleanups, c.secrets = append(c.cleanups, func() error { tool.close(); return nil }), append(c.secrets, secret)
			arguments, err := flag.replace(ctx, tool, secret)
			if err != nil {
				return c, err
			}
			text = text[:at[3]] + c.assign(tool.env) + " " + group(2) + shellquote.Join(arguments...) + text[at[10]:]
			c.device.Command = []string{device.Command[0], "-c", text}
		}
	}
	if exposure := c.device.Exposure(); exposure != "" {
		return c, errors.New("it is not run: " + exposure)
	}
	// The shell's own command line would show what the script gives to a program privately.
	if script, isScript := c.device.Script(); isScript {
		c.env = append(c.env, "HOLDFAST_COMMAND="+script)
		c.device.Command = []string{device.Command[0], "-c", `eval "unset HOLDFAST_COMMAND; $HOLDFAST_COMMAND"`}
	}
	return c, nil
}

// secretIn gives the value of a word of the shell: plain or quoted text, or $(cat FILE).
func secretIn(word string) (string, error) {
	if path, found := strings.CutPrefix(strings.TrimPrefix(word, `"`), "$(cat "); found {
		return readSecret(strings.TrimRight(path, `)"`))
	}
	words, err := shellquote.Split(word)
	return strings.Join(words, " "), err
}

var toolPath = lazyregexp.New(`--(\w+)-path[\s=]+(/[\w./-]+)`)

// toolPaths are the options by which a command tells a fence agent where its tools are.
func toolPaths(text string) map[string]string {
	paths := map[string]string{}
	for _, found := range toolPath.FindAllStringSubmatch(text, -1) {
		paths[found[1]+"_path"] = found[2]
	}
	return paths
}

// assign returns shell text that sets variables for one program alone, and shows none of their values.
func (c *call) assign(variables []string) (text string) {
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		holder := fmt.Sprint("HOLDFAST_SECRET_", len(c.env))
		c.env, text = append(c.env, holder+"="+value), fmt.Sprintf(`%s %s="$%s"`, text, name, holder)
	}
	return text
}

func runStonith(ctx context.Context, device spec.FenceDevice) error {
	c, err := prepareCommand(ctx, device)
	defer c.close()
	if err != nil {
		return err
	}
	ended, err := execute(ctx, c.device.Command, c.env, "", device.Timeout)
	ended.secrets = c.secrets
	return cmp.Or(err, ended.failure())
}

// checkStonith can tell only that the command would be run.
func checkStonith(ctx context.Context, device spec.FenceDevice) error {
	c, err := prepareCommand(ctx, device)
	defer c.close()
	_, missing := findProgram(device.Command[0])
	return cmp.Or(missing, err)
}
