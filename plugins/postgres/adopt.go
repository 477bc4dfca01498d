package postgres

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"
)

// unusedSuffix marks a file of an adopted data directory that has made way for the one which the server used.
const unusedSuffix = ".unused"

// adoptedFile is there from an adoption until a new copy takes the data directory's place.
const adoptedFile = "adopted"

func (s *server) adopted(found dataDir) bool {
	return found.kind != blank && exists(s.inHome(adoptedFile))
}

// takeOver stops a foreign server and makes its data holdfast's.
func (s *server) takeOver(ctx context.Context, rec record) error {
	if other := s.readRun(); other.Group != s.group.Path() && alive(other.Process) {
		theirs, _ := s.readRecord() // it only gives the name
		return fmt.Errorf("the service %s runs its server in %s; give this one another data_dir, or delete that one", theirs.Service, s.data)
	}
	if err := s.gatherConfig(); err != nil {
		return err
	}
	if err := s.stopStray(ctx); err != nil {
		return err
	}
	if _, err := s.writeHome(file{name: adoptedFile, durable: true}); err != nil {
		return err
	}
	return s.saveRecord(rec)
}

// gatherConfig brings settings that are kept elsewhere, as Debian's are, into the data directory, with which they reach the other nodes.
func (s *server) gatherConfig() error {
	var files map[string][]byte
	s.asUser(func() { files = s.outsideConfig() })
	// postgresql.conf comes last, as it may name the others.
	for _, name := range []string{rulesFile, mapsFile, configFile} {
		content, found := files[name]
		if !found {
			continue
		}
		if old, err := readWithin(s.data, name); err == nil && !exists(s.inData(name+unusedSuffix)) {
			if err := s.writeData(name+unusedSuffix, old); err != nil {
				return err
			}
		}
		if err := s.writeData(name, content); err != nil {
			return err
		}
	}
	return nil
}

// outsideConfig returns, by their names in the data directory, the files that the last server took from elsewhere.
func (s *server) outsideConfig() map[string][]byte {
	options, _ := os.ReadFile(s.inData("postmaster.opts")) // it may never have run
	dir, given := parseOptions(string(options))
	if !filepath.IsAbs(dir) {
		dir = s.data
	}
	path := cmp.Or(given["config_file"], filepath.Join(dir, configFile))
	if filepath.Base(filepath.Dir(path)) == filepath.Base(s.home) {
		return nil // holdfast has run it before
	}
	all := settings{}
	all.read(path, 0)
	maps.Copy(all, given)
	effective := maps.Clone(all)
	effective.read(s.inData(alteredFile), 0)
	files := map[string][]byte{}
	for setting, name := range map[string]string{"hba_file": rulesFile, "ident_file": mapsFile} {
		from := beside(dir, cmp.Or(given[setting], effective[setting], name))
		if content, err := os.ReadFile(from); err == nil && !sameFile(from, s.inData(name)) {
			files[name] = content
		}
	}
	dropped := func(name, _ string) bool { return reserved(name) || name == "stats_temp_directory" }
	maps.DeleteFunc(all, dropped)
	maps.DeleteFunc(given, dropped)
	if own, err := os.ReadFile(s.inData(configFile)); err != nil || exists(path) && !sameFile(path, s.inData(configFile)) {
		files[configFile] = []byte(all.String())
	} else if len(given) > 0 {
		files[configFile] = append(own, "\n"+given.String()...)
	}
	return files
}

// parseOptions returns the directory and the settings on the command line that postmaster.opts records.
func parseOptions(line string) (dir string, given settings) {
	given = settings{}
	_, line, _ = strings.Cut(strings.TrimSuffix(strings.TrimSpace(line), `"`), ` "`)
	previous := ""
	for word := range strings.SplitSeq(line, `" "`) {
		flag, value := previous, word
		if previous != "-D" && previous != "-c" {
			flag, value = word[:min(2, len(word))], word[min(2, len(word)):]
		}
		if name, setting, found := strings.Cut(value, "="); flag == "-D" {
			dir = value
		} else if found && (flag == "-c" || flag == "--") {
			given[strings.ReplaceAll(strings.ToLower(name), "-", "_")] = setting
		}
		previous = word
	}
	return dir, given
}

func sameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

// asUser reads files with the rights of the server's user, who could name any in its settings.
func (s *server) asUser(read func()) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	gid, _ := unix.SetfsgidRetGid(s.gid) // these calls have no errors
	uid, _ := unix.SetfsuidRetUid(s.uid)
	read()
	_, _ = unix.SetfsuidRetUid(uid)
	_, _ = unix.SetfsgidRetGid(gid)
}
