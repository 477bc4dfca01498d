package config

import "github.com/holdfast-ha/holdfast/sdk/keyword"

// sharedValues makes what follows from a long text once, however many resources inherit that text.
// Its results must not be changed. The zero value is ready for use.
type sharedValues struct {
	texts    map[string]string
	normal   map[declaredText]string
	commands map[string][]string
}

type declaredText struct {
	declaration *Declaration
	text        string
}

// remember returns what was built for a key before, or builds it. A short text is not worth an entry.
func remember[K comparable, V any](known *map[K]V, key K, size int, build func() (V, error)) (V, error) {
	const worthSharing = 64
	if size < worthSharing {
		return build()
	}
	if earlier, has := (*known)[key]; has {
		return earlier, nil
	}
	built, err := build()
	if err == nil {
		if *known == nil {
			*known = map[K]V{}
		}
		(*known)[key] = built
	}
	return built, err
}

// text returns an earlier string that is equal, so that this one can be freed.
func (s *sharedValues) text(text string) string {
	text, _ = remember(&s.texts, text, len(text), func() (string, error) { return text, nil })
	return text
}

func (s *sharedValues) normalize(d *Declaration, text string) (string, error) {
	return remember(&s.normal, declaredText{d, text}, len(text), func() (string, error) { return d.Normalize(text) })
}

// command splits a value that [evaluator.read] has checked.
func (s *sharedValues) command(v value) []string {
	if v.text == "" {
		return nil
	}
	argv, _ := remember(&s.commands, v.text, len(v.text), func() ([]string, error) { return keyword.ParseCommand(v.text) })
	return argv
}
