package sync

import (
	"fmt"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/sdk"
)

var (
	defaultOptions = []string{"-HAXpogDtrlv", "--stats", "--delete", "--force"}

	// reservedOptions would bypass the channel, or pass for a good sync without making a copy.
	reservedOptions = strings.Fields(`-e -M -n -V --rsh --rsync-path --remote-option --daemon --server --sender --config --port --address
		--dry-run --list-only --read-batch --only-write-batch --remove-source-files --remove-sent-files --version --help`)
	// inPlaceOptions would write to a receiver's files before the copy is whole. They are left out.
	inPlaceOptions = strings.Fields("--inplace --append --append-verify")
	// filterOptions choose which files are copied.
	filterOptions = strings.Fields("-f -F -C -x --one-file-system --filter --exclude --exclude-from --cvs-exclude --files-from")
	// valuedOptions may have their value in the next word.
	valuedOptions = strings.Fields(`-f -B -T -@ --filter --exclude --exclude-from --include --include-from --files-from --backup-dir --suffix
		--chmod --chown --usermap --groupmap --block-size --max-delete --max-size --min-size --partial-dir --temp-dir --timeout
		--modify-window --compare-dest --copy-dest --link-dest --compress-level --compress-choice --checksum-choice --skip-compress
		--bwlimit --log-file --out-format --info --iconv`)
)

// checkOptions also refuses a stray word, which rsync would take for a source.
func checkOptions(words []string) error {
	for i := 0; i < len(words); i++ {
		names, needsValue := optionsIn(words[i])
		if len(names) == 0 {
			return fmt.Errorf("%q is not an option; write a value as --name=value", words[i])
		}
		for _, name := range names {
			if slices.Contains(reservedOptions, name) {
				return fmt.Errorf("%s cannot be used: holdfast makes the connection, and every run must leave a full copy on both sides", name)
			}
		}
		if needsValue {
			if i++; i == len(words) {
				return fmt.Errorf("%s needs a value", words[i-1])
			}
		}
	}
	return nil
}

func optionsIn(word string) (names []string, needsValue bool) {
	if word == "--" || !strings.HasPrefix(word, "-") {
		return nil, false
	}
	if strings.HasPrefix(word, "--") {
		name, _, attached := strings.Cut(word, "=")
		return []string{name}, !attached && slices.Contains(valuedOptions, name)
	}
	for i, letter := range word[1:] {
		if names = append(names, "-"+string(letter)); slices.Contains(valuedOptions, "-"+string(letter)) {
			return names, i == len(word)-2
		}
	}
	return names, false
}

// hasOption reports whether the user gives one of an option's names.
func hasOption(r sdk.Resource, wanted ...string) bool {
	words := r.Words("options")
	for i := 0; i < len(words); i++ {
		names, needsValue := optionsIn(words[i])
		if slices.ContainsFunc(names, func(name string) bool { return slices.Contains(wanted, name) }) {
			return true
		}
		if needsValue {
			i++
		}
	}
	return false
}

// optionsOf takes the paths of the mounts whose contents are to be skipped.
func optionsOf(r sdk.Resource, skipped []string) []string {
	// By whole seconds, the last sync of a move would miss a file rewritten just after the one before.
	options := []string{"--modify-window=-1", "--exclude=" + workPrefix + "*"}
	for _, path := range skipped {
		options = append(options, "--exclude=/"+literal(path, true)+"/*")
	}
	if !r.Bool("reset_options") {
		options = append(options, defaultOptions...)
	}
	if r.Has("bwlimit") {
		options = append(options, "--bwlimit="+r.String("bwlimit"))
	}
	return append(options, slices.DeleteFunc(r.Words("options"), func(word string) bool { return slices.Contains(inPlaceOptions, word) })...)
}
