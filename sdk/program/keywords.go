package program

import (
	"fmt"
	"math"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/holdfast-ha/holdfast/sdk"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/procgroup/prelude"
)

var limits = []struct {
	keyword  string
	resource int
	help     string
	example  string
}{
	{"limit_as", unix.RLIMIT_AS, "The address space of each process", "4g"},
	{"limit_core", unix.RLIMIT_CORE, "The size of a core dump", "0"},
	{"limit_cpu", unix.RLIMIT_CPU, "The processor time of each process", "1h"},
	{"limit_data", unix.RLIMIT_DATA, "The data segment of each process", "2g"},
	{"limit_fsize", unix.RLIMIT_FSIZE, "The size of any file written, the log included", "10g"},
	{"limit_memlock", unix.RLIMIT_MEMLOCK, "The memory that each process may lock", "64m"},
	{"limit_nofile", unix.RLIMIT_NOFILE, "The number of open files of each process", "65536"},
	{"limit_nproc", unix.RLIMIT_NPROC, "The number of threads of the user", "4096"},
	{"limit_rss", unix.RLIMIT_RSS, "The resident memory, which Linux records but does not enforce", "1g"},
	{"limit_stack", unix.RLIMIT_STACK, "The stack of each process", "16m"},
	{"limit_vmem", unix.RLIMIT_AS, "Like limit_as, the lower of the two counting", "4g"},
}

// Keywords declares the keywords that a [Command] obeys.
func Keywords() []keyword.Keyword {
	keywords := []keyword.Keyword{
		{
			Name: "user", Example: "www-data",
			Help: "The user that commands run as, with that user's groups: a name or a number. By default, the agent's.",
		},
		{Name: "group", Example: "www-data", Help: "The primary group of commands: a name or a number. By default, the user's."},
		{Name: "cwd", Example: "/srv/web", Help: "The directory that commands start in. By default, /."},
		{Name: "umask", Example: "027", Help: "The file mode mask of commands, in octal. By default, 022."},
		{
			Name: "environment", Kind: keyword.Words, Example: `PORT=8080 TITLE="My site"`,
			Help: "Variables for commands, as NAME=value words. Nothing is inherited from the agent.",
		},
		{
			Name: "configs_environment", Kind: keyword.Words, Example: "LEVEL=web/level",
			Help: "Variables from config maps: NAME=object/key takes what `holdfast configmap set` has stored, and NAME=/path reads that file.",
		},
		{
			Name: "secrets_environment", Kind: keyword.Words, Example: "PASSWORD=db/password",
			Help: "Like configs_environment, for what `holdfast secret set` has stored. The values are masked in statuses and events.",
		},
		{
			Name: "log_size", Kind: keyword.Size, Default: "8m", Live: true,
			Help: "The size at which the older half of the commands' output is dropped. At least 64k.",
		},
		{
			Name: "hide_output", Kind: keyword.Bool, Live: true,
			Help: "Keep a failed program's last lines out of `status` and `events`, which any reader may see. They are otherwise shown, masked.",
		},
	}
	for _, limit := range limits {
		keywords = append(keywords, keyword.Keyword{
			Name: limit.keyword, Example: limit.example, Help: limit.help + ". Sets the soft and the hard limit; may be `unlimited`.",
		})
	}
	return keywords
}

// keywordError is a fault that belongs to one keyword.
type keywordError struct {
	keyword string
	cause   error
}

func (e keywordError) Error() string { return e.keyword + ": " + e.cause.Error() }
func (e keywordError) Unwrap() error { return e.cause }

// faults collects what is wrong with a resource, to report it all at once.
type faults []error

func (f *faults) addf(keyword, format string, args ...any) {
	*f = append(*f, keywordError{keyword, fmt.Errorf(format, args...)})
}

func readSteps(r sdk.Resource, found *faults) prelude.Steps {
	var steps prelude.Steps
	if r.Has("umask") {
		mask, err := strconv.ParseUint(r.String("umask"), 8, 9)
		if err != nil {
			found.addf("umask", "%q is not an octal mask such as 022", r.String("umask"))
		}
		steps.Umask = new(int(mask))
	}
	lowest := map[int]uint64{}
	for _, limit := range limits {
		if !r.Has(limit.keyword) {
			continue
		}
		value, err := parseLimit(limit.resource, r.String(limit.keyword))
		if err != nil {
			found.addf(limit.keyword, "%w", err)
		}
		if earlier, set := lowest[limit.resource]; !set || value < earlier {
			lowest[limit.resource] = value
			steps.Limits = append(steps.Limits, prelude.Limit{Name: limit.keyword, Resource: limit.resource, Value: value})
		}
	}
	return steps
}

func parseLimit(resource int, text string) (uint64, error) {
	if strings.EqualFold(text, "unlimited") || text == "-1" {
		return unix.RLIM_INFINITY, nil
	}
	if resource == unix.RLIMIT_CPU {
		d, err := keyword.ParseDuration(text)
		return uint64(math.Ceil(d.Seconds())), err
	}
	size, err := keyword.ParseSize(text)
	return uint64(size), err
}
