package ocf

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// defaultDatabaseDirs are where the stock agents keep a database unless a parameter says otherwise.
var defaultDatabaseDirs = map[string]string{
	"mysql": "/var/lib/mysql", "mariadb": "/var/lib/mysql", "pgsql": "/var/lib/pgsql/data", "pgsqlms": "/var/lib/pgsql/data",
}

var redisDir = regexp.MustCompile(`(?m)^\s*dir\s+"?([^"\s]+)`)

// databaseDirs is where an agent's server keeps its data, as far as the parameters tell.
func databaseDirs(a agent, given parameters, onNode bool) []string {
	dir := cmp.Or(given["datadir"], given["data_dir"], given["pgdata"], defaultDatabaseDirs[a.name])
	if a.name == "redis" && onNode {
		dir = redisDataDir(given["config"])
	}
	if !filepath.IsAbs(dir) {
		return nil
	}
	return []string{filepath.Clean(dir)}
}

// redisDataDir looks where the agent does.
func redisDataDir(config string) string {
	candidates := []string{"/etc/redis.conf", "/etc/redis/redis.conf"}
	if config != "" {
		candidates = []string{config}
	}
	if i := slices.IndexFunc(candidates, isFile); i >= 0 {
		text, _ := os.ReadFile(candidates[i]) // the agent reports one that cannot be read
		if found := redisDir.FindSubmatch(text); found != nil {
			return string(found[1])
		}
	}
	return "/var/lib/redis"
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// dataDir is where the Filesystem agent mounts a disk or binds a directory. Of other agents, it is not known.
func dataDir(a agent, given parameters) string {
	_, named := deviceName(given["device"])
	local := named || filepath.IsAbs(given["device"]) && !strings.HasPrefix(given["device"], "//") // which is an SMB share
	if a.name != "Filesystem" || !filepath.IsAbs(given["directory"]) || !local {
		return ""
	}
	return filepath.Clean(given["directory"])
}
