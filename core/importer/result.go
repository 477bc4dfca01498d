package importer

import (
	"slices"
	"strings"

	"github.com/holdfast-ha/holdfast/core/config"
	"github.com/holdfast-ha/holdfast/core/model/spec"
)

// The names of the files beside the services', under the output directory.
const (
	ReportName  = "report.txt"
	ClusterFile = "cluster/" + spec.ClusterFileName
)

// Result is a finished translation.
type Result struct {
	Format   string    `json:"format"`
	Services []Summary `json:"services"`
	Files    []File    `json:"files"`
	Notes    []Note    `json:"notes"`
}

// Summary tells of one service.
type Summary struct {
	Name     string `json:"name"`
	File     string `json:"file"`
	From     Place  `json:"from"`
	Disabled bool   `json:"disabled"`
}

// File is a file to write.
type File struct {
	// Path is under the output directory.
	Path   string `json:"path"`
	Secret bool   `json:"secret,omitempty"`
	// Load, for a secret or a config value, is the command that takes the file as its input.
	Load string `json:"load,omitempty"`

	text string
}

// Text is the file's content.
func (f File) Text() string { return f.text }

// Validator checks cluster.conf and service files together.
type Validator func([]File) config.Problems

// Finish makes the files. A service that does not validate is disabled, with the reason in the report.
func (im *Import) Finish(validate Validator) (*Result, error) {
	for _, s := range im.services {
		s.setRelations()
		s.loseUnwritable()
		s.reserveDisks()
		s.warnOfUnfenced()
	}
	for _, section := range im.cluster {
		for _, key := range section.unwritable {
			im.Refuse(section.At, "%s cannot hold the value for %s", spec.ClusterFileName, key)
		}
	}
	im.disableDependents()
	if im.err != nil {
		return nil, im.err
	}
	im.reportProblems(validate(im.configuration()))
	im.disableDependents()
	result := &Result{Format: im.Format, Services: []Summary{},
		Files: slices.Concat(im.configuration(), im.values), Notes: append([]Note{}, im.sortedNotes()...)}
	for _, s := range im.services {
		result.Services = append(result.Services, Summary{s.Name, s.fileName(), s.At, s.disabled()})
	}
	result.Files = append(result.Files, File{Path: ReportName, text: result.reportText()})
	return result, im.err
}

func (s *Service) fileName() string { return s.Name + ".conf" }

func (s *Service) loseUnwritable() {
	for _, key := range s.unwritable {
		s.Disable(s.At, "no service file can hold its value for %s", key)
	}
	for _, r := range s.Resources {
		for _, key := range r.unwritable {
			r.Disable("no service file can hold its value for " + key + ", which is too long, or has a control character or a sum in $( )")
		}
	}
}

// disableDependents disables the services that cannot start without a disabled one.
func (im *Import) disableDependents() {
	type dependant struct {
		*Service
		at Place
	}
	dependants := map[*Service][]dependant{}
	var lost []*Service
	for _, s := range im.services {
		for _, r := range s.relations {
			if r.kind == Parents || r.kind == HardAffinity || r.kind == ReplicaOf || r.kind == Subgroups {
				dependants[r.other] = append(dependants[r.other], dependant{s, r.at})
			}
		}
		if s.disabled() {
			lost = append(lost, s)
		}
	}
	for ; len(lost) > 0; lost = lost[1:] {
		for _, d := range dependants[lost[0]] {
			if !d.disabled() {
				d.Disable(d.at, "it cannot start without %s, which is disabled", lost[0].Name)
				lost = append(lost, d.Service)
			}
		}
	}
}

// reportProblems puts the validator's problems in the report, and disables the services that have errors.
func (im *Import) reportProblems(problems config.Problems) {
	byFile := map[string]*Service{}
	for _, s := range im.services {
		byFile[s.fileName()] = s
	}
	users := map[string][]*Resource{}
	for _, section := range im.cluster {
		users[section.header()] = section.users
	}
	for _, p := range problems {
		switch s := byFile[p.File]; {
		case s != nil:
			i := slices.IndexFunc(s.Resources, func(r *Resource) bool { return r.header() == p.Section })
			if i < 0 {
				s.reportProblems(s.At, p)
			} else if r := s.Resources[i]; !r.CheckOnly || !p.Warning || p.Keyword != "start" {
				s.reportProblems(r.At, p)
			}
		case users[p.Section] != nil:
			for _, r := range users[p.Section] {
				r.service.reportProblems(r.At, p)
			}
		default:
			im.Note(ToDo, Place{p.File, p.Line}, "%s", finding(p))
		}
	}
}

func (s *Service) reportProblems(at Place, p config.Problem) {
	switch {
	case strings.Contains(p.Message, "driver is installed"):
		// The nodes may have a driver that this machine lacks.
		s.Note(ToDo, at, "run `holdfast validate` where the drivers are: %s", finding(p))
	case p.Warning:
		s.Note(Differs, at, "%s", finding(p))
	default:
		s.Disable(at, "%s", finding(p))
	}
}

func finding(p config.Problem) string {
	p.File, p.Line, p.Warning = "", 0, false
	return strings.TrimPrefix(p.String(), ": ")
}

// configuration is cluster.conf, if there is anything to put in it, and the service files.
func (im *Import) configuration() []File {
	var files []File
	if len(im.cluster) > 0 || im.ClusterName != "" {
		var text strings.Builder
		writeComments(&text,
			[]string{"Imported from " + im.Format + ". Applying this file replaces the cluster's present " + spec.ClusterFileName + "."})
		if im.ClusterName != "" {
			text.WriteString("\n[cluster]\nname = " + slug(im.ClusterName, "default") + "\n")
		}
		for _, section := range im.cluster {
			section.writeTo(&text)
		}
		files = append(files, File{Path: ClusterFile, text: text.String()})
	}
	for _, s := range im.services {
		files = append(files, File{Path: s.fileName(), text: s.text()})
	}
	return files
}
