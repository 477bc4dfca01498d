package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/model/spec"
	"github.com/holdfast-ha/holdfast/sdk/keyword"
	"github.com/holdfast-ha/holdfast/sdk/lazyregexp"
)

func (e *evaluator) snapshots() spec.Snapshots {
	s := spec.Snapshots{MaxPause: e.filled(e.file.defaults, "snapshot_pause").duration()}
	exclude := e.read(e.file.defaults, "snapshot_exclude")
	words, _ := keyword.ParseWords(exclude.text) // read has checked it
	for _, word := range words {
		switch named := e.byName[strings.ToLower(word)]; {
		case filepath.IsAbs(word):
			s.Exclude = append(s.Exclude, filepath.Clean(word))
		case named != nil && named.kind == resourceKind:
			s.Exclude = append(s.Exclude, named.section)
		default:
			e.found.errorf(exclude.at,
				"%q is neither a resource of the service nor an absolute path%s", word, suggestion(word, e.sectionNames()))
		}
	}
	return s
}

var (
	remoteRepository = lazyregexp.New(`^[a-z][a-z0-9]*:\S`)
	passwordInURL    = lazyregexp.New(`//[^/@]*:[^/]*@`)
	variableName     = lazyregexp.New(`^[a-z_][a-z0-9_]*$`)
)

// Store evaluates one for a node. An only store needs no name.
func (c *ClusterFile) Store(facts Facts, node, name string) (spec.Store, error) {
	fc := c.newContext(facts)
	s, err := fc.findStore(name)
	if err != nil {
		return spec.Store{}, err
	}
	store := fc.on(node).store(s)
	return store, fc.found.Sorted().Err()
}

func (fc *fileContext) findStore(name string) (*section, error) {
	stores := fc.ofKind(storeKind)
	var names []string
	for _, s := range stores {
		if s.index == name || name == "" && len(stores) == 1 {
			return s, nil
		}
		names = append(names, s.index)
	}
	switch {
	case len(stores) == 0:
		return nil, fmt.Errorf("%s has no [store#%s]; add one, with a repository and a password_file",
			spec.ClusterFileName, cmp.Or(name, "NAME"))
	case name == "":
		return nil, errors.New("give --store, with one of " + listNames(names))
	}
	return nil, fmt.Errorf("%s has no [store#%s], only %s", spec.ClusterFileName, name, listNames(names))
}

func (e *evaluator) store(s *section) spec.Store {
	repository := e.required(s, "repository")
	switch {
	case repository.failed:
	case strings.ContainsAny(repository.text, "\n\x00") ||
		!filepath.IsAbs(repository.text) && !remoteRepository.MatchString(repository.text):
		e.found.errorf(repository.at, "must be an absolute path, or a location such as sftp:HOST:/PATH")
	case !filepath.IsAbs(repository.text) && passwordInURL.MatchString(repository.text):
		e.found.errorf(repository.at, "anyone who can read the configuration would see the password in it; "+
			"leave that out, store the whole location as a secret, and set secret_file.restic_repository to its name")
	}
	store := spec.Store{Name: s.index, Repository: repository.text,
		PasswordFile: e.secretFile(e.required(s, "password_file")), Timeout: e.positive(e.filled(s, "timeout"))}
	for _, name := range slices.Sorted(maps.Keys(s.keys)) {
		variable, secret := strings.CutPrefix(name, "secret_file.")
		if !secret {
			continue
		}
		switch v := e.read(s, name); {
		case !variableName.MatchString(variable):
			e.found.errorf(v.at, "%q is not the name of a variable", variable)
		case v.text != "":
			if store.SecretFiles == nil {
				store.SecretFiles = map[string]string{}
			}
			store.SecretFiles[strings.ToUpper(variable)] = e.secretFile(v)
		}
	}
	return store
}

func (e *evaluator) restore(in *spec.Instance) *spec.Restore {
	v := e.read(e.file.defaults, "restore_from").lowered()
	words := v.list()
	if len(words) == 0 {
		return nil
	}
	if len(words) != 3 {
		e.found.errorf(v.at, "takes three words: the store, the service that the snapshot is of, and the snapshot's id")
		return nil
	}
	service, pathErr := spec.ParsePath(words[1])
	id, idErr := spec.ParseSnapshotID(words[2])
	cluster := e.clusterContext()
	s, storeErr := cluster.findStore(words[0])
	if storeErr != nil && e.clusterUnknown() {
		e.found.warnf(v.at, "[store#%s] cannot be checked without %s", words[0], spec.ClusterFileName)
		storeErr = nil
	}
	if err := cmp.Or(pathErr, idErr, storeErr); err != nil {
		e.found.errorf(v.at, "%v", err)
		return nil
	}
	if !e.found.Failed() && !slices.ContainsFunc(in.Resources, func(r spec.Resource) bool { return r.DataDir != "" || r.Disabled }) {
		e.found.warnf(v.at, "has no effect: the service has no file system or directory that provisioning makes")
	}
	if s == nil {
		return nil
	}
	store := inCluster(e, func(there *evaluator) spec.Store { return there.store(s) })
	return &spec.Restore{Store: store, Service: service, Snapshot: id}
}
