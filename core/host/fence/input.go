package fence

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
	"github.com/holdfast-ha/holdfast/sdk/valuefile"
)

const maxSecretSize = 4 << 10

var (
	optionName = lazyregexp.New(`^[A-Za-z0-9][A-Za-z0-9_-]*$`)
	// reservedOptions would have an agent exit with status 0 without cutting the power.
	reservedOptions = []string{"action", "option", "help", "version"}
)

// prepare gathers the agent's options. The call has to be closed, even after an error.
func (a agent) prepare(ctx context.Context) (c *call, err error) {
	c = &call{device: a.device, options: map[string]string{"nodename": a.target}}
	maps.Copy(c.options, a.device.Options)
	for _, name := range slices.Sorted(maps.Keys(a.device.SecretFiles)) {
		if c.options[name], err = readSecret(a.device.SecretFiles[name]); err != nil {
			return c, fmt.Errorf("the secret for %s: %w", name, err)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		switch value := c.options[name]; {
		case !optionName.MatchString(name):
			return c, fmt.Errorf("%q is not the name of an option", name)
		case slices.Contains(reservedOptions, strings.ToLower(name)):
			return c, fmt.Errorf("the option %s would change what the agent does; remove it", name)
		case strings.ContainsAny(value, "\r\n\x00"):
			return c, fmt.Errorf("the option %s must be one line of text", name)
		case a.device.SecretFiles[name] != "" || spec.IsSecret(name, value):
			c.secrets = append(c.secrets, value)
		}
	}
	if fault := a.device.Fault(); fault != "" {
		return c, errors.New(fault)
	}
	if c.metadata, err = describe(ctx, a.device); err != nil {
		return c, err
	}
	if err := c.metadata.vet(a.device); err != nil {
		return c, err
	}
	return c, c.shield(ctx)
}

// input is what the agent reads.
func (c *call) input(what action) string {
	// An agent that is given no action reboots, so even a part of the input has it.
	var lines strings.Builder
	fmt.Fprintf(&lines, "action=%s\n", what)
	for _, name := range slices.Sorted(maps.Keys(c.options)) {
		fmt.Fprintf(&lines, "%s=%s\n", name, c.options[name])
	}
	return lines.String()
}

// readSecret returns a file's one line, without what editors add around it.
func readSecret(path string) (string, error) {
	file, err := os.OpenFile(path, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return "", valuefile.Explain(path, err)
	}
	defer file.Close()
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return "", errors.Join(fmt.Errorf("%s is not a regular file", path), err)
	}
	content, err := io.ReadAll(io.LimitReader(file, maxSecretSize+1))
	switch secret := strings.TrimSpace(strings.TrimPrefix(string(content), "\ufeff")); {
	case err != nil:
		return "", err
	case len(content) > maxSecretSize:
		return "", fmt.Errorf("%s is larger than %d KiB", path, maxSecretSize>>10)
	case secret == "":
		return "", fmt.Errorf("%s is empty", path)
	case strings.ContainsRune(secret, 0):
		return "", fmt.Errorf("%s holds a NUL byte; is it UTF-16?", path)
	case strings.ContainsAny(secret, "\r\n"):
		return "", fmt.Errorf("%s holds more than one line", path)
	default:
		return secret, nil
	}
}

// scrub hides secrets in an agent's output. An agent may print one quoted or
// escaped, so the stretches that quoting leaves alone are hidden too.
func scrub(text string, secrets []string) string {
	const minStretch = 3
	hidden := slices.Clone(secrets)
	for _, secret := range secrets {
		for stretch := range strings.FieldsFuncSeq(secret, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`'"\`, c) }) {
			if len(stretch) >= minStretch {
				hidden = append(hidden, stretch)
			}
		}
	}
	slices.SortFunc(hidden, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range hidden {
		text = strings.ReplaceAll(text, secret, "***")
	}
	return text
}
