package ocf

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/program"
)

var (
	parameterForm = regexp.MustCompile(`^[A-Za-z0-9_][\w.-]*$`)
	instanceForm  = regexp.MustCompile(`^\w[\w.:-]*$`)
	secretName    = regexp.MustCompile(`(?i)(passw(or)?d|secret|token)$`)

	// The stock agents take any other word, even "Yes", for false.
	trueWords  = []string{"yes", "true", "1", "YES", "TRUE", "True", "ja", "on", "ON"}
	falseWords = []string{"no", "false", "0", "off", "nein"}

	// alwaysPromotable agents do nothing useful until a cluster manager promotes them.
	alwaysPromotable = []string{"Stateful", "conntrackd", "drbd", "galera", "mariadb", "mpathpersist", "rabbitmq-server-ha", "sg_persist"}
	// optionallyPromotable agents offer promotion, but work without it.
	optionallyPromotable = []string{"SAPInstance", "db2", "mysql", "pgsql", "redis"}
)

// parameters are the values of `params`, by name.
type parameters map[string]string

func readParameters(v *sdk.Validation, r sdk.Resource) parameters {
	given := parameters{}
	for i, word := range r.Words("params") {
		name, value, assigned := strings.Cut(word, "=")
		_, repeated := given[name]
		switch {
		case !assigned || !parameterForm.MatchString(name) || strings.ContainsRune(value, 0):
			// The word may be half of a password.
			v.Errorf("params", "word %d is not NAME=value; put no space around the =, and quote a value that has spaces", i+1)
			continue
		case repeated:
			v.Errorf("params", "%s is given twice", name)
		case secretName.MatchString(name) && value != "":
			v.Warnf("params", "%s can be read by all who can read the service's file; set %s%[1]s in secrets_environment", name, parameterPrefix)
		}
		given[name] = value
	}
	return given
}

// fromEnvironment lists the parameters that are set as variables.
func fromEnvironment(r sdk.Resource) (names []string) {
	for _, word := range slices.Concat(r.Words("environment"), r.Words("configs_environment"), r.Words("secrets_environment")) {
		variable, _, _ := strings.Cut(word, "=")
		if name, found := strings.CutPrefix(variable, parameterPrefix); found {
			names = append(names, name)
		}
	}
	return names
}

func (d *driver) Validate(ctx context.Context, r sdk.Resource, onNode bool) (v sdk.Validation) {
	program.Validate(&v, r, onNode)
	given := readParameters(&v, r)
	if r.Has("instance") && !instanceForm.MatchString(r.String("instance")) {
		v.Errorf("instance", "may hold only letters, digits and _ . : -")
	}
	a, valid := agentOf(r)
	if !valid {
		v.Errorf("agent", "%.80q is not NAME, PROVIDER:NAME or an absolute path", r.String("agent"))
		return v
	}
	addClaims(&v, a, given, onNode)
	if dir := given["directory"]; r.Group() == "fs" && filepath.IsAbs(dir) {
		v.OrderKey = filepath.Clean(dir)
	}
	v.DataDir, v.DataPaths = dataDir(a, given), databaseDirs(a, given, onNode)
	switch mode := given["rep_mode"]; {
	case r.Bool("promotable"):
		validatePromotable(&v, r, a)
		if onNode {
			d.inspect(ctx, &v, r, a, given)
		}
	case slices.Contains(alwaysPromotable, a.name):
		v.Errorf("agent", "%s is a promotable agent, which keeps a copy running on each node; set promotable = true", a.name)
	case a.name == "pgsql" && (mode == "sync" || mode == "async"):
		v.Errorf("params", "rep_mode=%s makes pgsql a promotable agent; set promotable = true", mode)
	case onNode:
		d.inspect(ctx, &v, r, a, given)
	}
	if onNode {
		v.Cuts = []sdk.Cut{{ProcessGroup: r.Places.ProcessGroup}}
	}
	return v
}

func validatePromotable(v *sdk.Validation, r sdk.Resource, a agent) {
	v.Replication = sdk.Scored
	switch {
	case r.Bool("unpromoted"):
		v.Errorf("unpromoted", "cannot be set with promotable")
	case a.name == "galera":
		v.Errorf("agent", "galera is promoted on several nodes at once, and holdfast promotes one")
	case r.Container != "":
		v.Errorf("promotable", "a promotable agent cannot run in a container, which lacks the stand-ins for Pacemaker's commands")
	case r.Has("user") && r.String("user") != "root" && r.String("user") != "0":
		v.Errorf("user", "a promotable agent runs as root; most have a parameter for the user of their server")
	}
}

func (d *driver) inspect(ctx context.Context, v *sdk.Validation, r sdk.Resource, a agent, given parameters) {
	m, err := d.catalog.describe(ctx, r, a)
	switch {
	case errors.Is(err, fs.ErrNotExist) && filepath.IsAbs(r.String("agent")):
		program.ValidateProgram(v, r, "agent", a.path) // it may be on the service's own disk
		return
	case errors.Is(err, fs.ErrNotExist):
		others, _ := filepath.Glob(filepath.Join(agentDir, a.provider, "*"))
		for i := range others {
			others[i] = filepath.Base(others[i])
		}
		v.Errorf("agent", "%s is not installed on this node%s", a.path, suggestion(a.name, others))
		return
	case err != nil:
		v.Errorf("agent", "%v", err)
		return
	}
	switch promotable, offered := r.Bool("promotable"), m.offers(string(actionPromote)); {
	case promotable && (!offered || !m.offers(string(actionDemote))):
		v.Errorf("promotable", "%s has no promote and demote actions", a.name)
	case !promotable && offered && !r.Bool("unpromoted") && !slices.Contains(optionallyPromotable, a.name):
		v.Errorf("agent", "%s is a promotable agent; set promotable = true or, if it also works unpromoted, unpromoted = true", a.name)
	}
	if m.realCommand != "" {
		report := v.Warnf
		if r.Bool("promotable") {
			report = v.Errorf
		}
		report("agent", "%s runs %s by that path, where holdfast cannot stand in for Pacemaker", a.name, m.realCommand)
	}
	checkParameters(v, a, m, given, fromEnvironment(r))
}

func checkParameters(v *sdk.Validation, a agent, m metadata, given parameters, variables []string) {
	var declared []string
	for _, p := range m.Parameters {
		declared = append(declared, p.Name)
		switch value := given[p.Name]; {
		case value != "":
			p.check(v, value)
		case slices.Contains(trueWords, p.Required) && p.Content.Default == "" && !slices.Contains(variables, p.Name):
			v.Errorf("params", "%s requires the parameter %s", a.name, p.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given)) {
		report := v.Errorf
		if given[name] == "" { // forms of other cluster managers leave such behind
			report = v.Warnf
		}
		if !slices.Contains(declared, name) && name != "trace_ra" { // the shell library's own
			report("params", "%s has no parameter %s%s", a.name, name, suggestion(name, declared))
		}
	}
}

// check quotes no value, which may be a password.
func (p parameter) check(v *sdk.Validation, value string) {
	if p.Deprecated != nil {
		v.Warnf("params", "%s is deprecated", p.Name)
	}
	// Stock agents declare integers whose default is "20s", and booleans that also take "safe".
	switch p.Content.Type {
	case "integer":
		if !isInteger(value) && (p.Content.Default == "" || isInteger(p.Content.Default)) {
			v.Errorf("params", "%s must be a whole number", p.Name)
		}
	case "boolean":
		if !slices.Contains(trueWords, value) && !slices.Contains(falseWords, strings.ToLower(value)) && value != p.Content.Default {
			v.Warnf("params", "%s is declared to be true or false, and most agents take any other word for false", p.Name)
		}
	case "select":
		var options []string
		for _, option := range p.Content.Options {
			options = append(options, option.Value)
		}
		if len(options) > 0 && !slices.Contains(options, value) {
			v.Errorf("params", "%s must be one of: %s", p.Name, strings.Join(options, ", "))
		}
	}
}

func isInteger(text string) bool {
	_, err := strconv.ParseInt(text, 10, 64)
	return err == nil
}

func suggestion(name string, known []string) string {
	const maxSlips = 2
	nearest, least := "", maxSlips+1
	for _, candidate := range known {
		if slips := levenshtein.ComputeDistance(strings.ToLower(name), strings.ToLower(candidate)); slips < least {
			nearest, least = "; did you mean "+candidate+"?", slips
		}
	}
	return nearest
}
