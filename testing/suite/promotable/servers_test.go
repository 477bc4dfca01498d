package promotable

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/holdfast-ha/holdfast/testing/lab"
	"github.com/holdfast-ha/holdfast/testing/sandbox"
)

func TestServersSurviveASwitchoverACrashAndAPowerLoss(t *testing.T) {
	t.Parallel()
	t.Run("adopted redis", func(t *testing.T) { redis(t, true) })
	if sandbox.Slow() {
		t.Run("redis", func(t *testing.T) { redis(t, false) })
		t.Run("mysql", func(t *testing.T) { mariaDB(t, "mysql", "") })
		t.Run("mariadb", func(t *testing.T) { mariaDB(t, "mariadb", `node_list="n1 n2 n3"`) })
		t.Run("pgsqlms", func(t *testing.T) { pgsqlms(t, false) })
		t.Run("adopted pgsqlms", func(t *testing.T) { pgsqlms(t, true) })
	}
}

// adopt starts a primary and two replicas by hand, as Pacemaker leaves them. holdfast must take them over without a restart.
func adopt(t *testing.T, l *lab.Lab, file, pidFile string, start func(n, primary *lab.Node)) {
	primary, pids := l.Node("n3"), map[*lab.Node]string{}
	primary.AddAddress(floatingIP + "/24")
	for _, n := range l.Nodes() {
		start(n, primary)
		l.Wait("the server to start", func() bool {
			pids[n] = n.Run("head", "-1", pidFile).Stdout
			return pids[n] != ""
		})
	}
	l.Holdfast("apply", "--adopt", l.WriteFile("db.conf", file))
	l.WaitUp("db", primary)
	waitHealthy(l, primary, l.Except(primary)...)
	for n, pid := range pids {
		assert.Equal(t, pid, n.Run("head", "-1", pidFile).Stdout, n.Name)
	}
}

func redis(t *testing.T, adopted bool) {
	sandbox.NeedRoot(t, "Redis's user")
	l := newLab(t, agents+"heartbeat/redis", "redis-server")
	for _, n := range l.Nodes() {
		n.Sh(fmt.Sprintf(`install -d -o redis %[1]s
			printf '%%s\n' 'dir %[1]s' 'protected-mode no' 'repl-diskless-sync-delay 0' >%[1]s/redis.conf`, dataDir))
	}
	const pidFile = "/run/redis/redis-server.pid"
	if file := serviceFile("redis", "config="+dataDir+"/redis.conf"); adopted {
		adopt(t, l, file, pidFile, func(n, primary *lab.Node) {
			command := fmt.Sprintf("redis-server %s/redis.conf --daemonize yes --unixsocket /run/redis/redis.sock --pidfile %s", dataDir, pidFile)
			if n != primary {
				command += " --replicaof " + primary.Name + " 6379"
			}
			n.Sh("install -d -o redis /run/redis; runuser -u redis -- " + command)
		})
		refusesASyncOverTheReplicas(t, l)
	} else {
		l.Apply("db", file)
	}
	ask := func(host string, args ...string) lab.Result {
		return l.Client().Run("timeout", append([]string{"10", "redis-cli", "-e", "-h", host}, args...)...)
	}
	server{
		pidFile:     pidFile,
		write:       func(word string) error { return ask(floatingIP, "zadd", "words", "0", word).Err() },
		read:        func(n *lab.Node) lab.Result { return ask(n.IP, "zrange", "words", "0", "-1") },
		takesWrites: func(n *lab.Node) bool { return strings.HasPrefix(ask(n.IP, "role").Stdout, "master") },
	}.survive(t, l)
}

func refusesASyncOverTheReplicas(t *testing.T, l *lab.Lab) {
	sandbox.NeedProgram(t, "rsync")
	l.Apply("files", "[DEFAULT]\nnodes = n1 n2 n3\n[sync#1]\nsrc = "+dataDir+"\ndst = "+lab.Local+"\n")
	l.Holdfast("start", "files", "--to", "n2")
	refused := l.Node("n2").CLI("sync", "files")
	assert.Contains(t, refused.Stdout+refused.Stderr, "where db keeps its data")
	l.Holdfast("stop", "files")
}

// copyData gives the other nodes what the first has made.
func copyData(l *lab.Lab) {
	first := l.Nodes()[0]
	first.Must("tar", "-C", lab.Local, "-cSf", l.Dir+"/db.tar", "db")
	for _, n := range l.Except(first) {
		n.Must("tar", "-C", lab.Local, "-xf", l.Dir+"/db.tar")
	}
}

func mariaDB(t *testing.T, agent, params string) {
	sandbox.NeedRoot(t, "MariaDB's user")
	l := newLab(t, agents+"heartbeat/"+agent, "mariadbd", "bc")
	for i, n := range l.Nodes() {
		n.Sh(fmt.Sprintf(`printf '%%s\n' [mysqld] server_id=%d log_bin=binary relay_log=relay skip_name_resolve \
			innodb_log_file_size=4M innodb_buffer_pool_size=16M innodb_use_native_aio=0 >%s/my.cnf`, i+1, lab.Local))
	}
	l.Nodes()[0].Sh(fmt.Sprintf(`set -e; install -d -o mysql %[1]s
		printf '%%s\n' 'flush privileges;' 'create database app;' 'create table app.words (word char(1));' \
			"grant all on *.* to cluster@localhost identified by 'secret', cluster@'%%' identified by 'secret';" \
			"grant select, insert on app.* to app@'%%';" 'insert into mysql.gtid_slave_pos values (0, 1, 1, 1);' >/run/users.sql
		mariadb-install-db --defaults-file=%[2]s/my.cnf --skip-log-bin --user=mysql --datadir=%[1]s --skip-test-db --extra-file=/run/users.sql
		`, dataDir, lab.Local))
	copyData(l)
	l.Apply("db", serviceFile(agent, fmt.Sprintf("binary=/usr/sbin/mariadbd config=%s/my.cnf datadir=%s log=%[2]s/errors pid=%[2]s/pid "+
		"replication_user=cluster test_user=cluster %s", lab.Local, dataDir, params))+
		"environment = OCF_RESKEY_replication_passwd=secret OCF_RESKEY_test_passwd=secret\n")
	ask := func(host, sql string) lab.Result {
		return l.Client().Run("mariadb", "--no-defaults", "--connect-timeout=5", "-NB", "-uapp", "-h"+host, "-e", sql, "app")
	}
	server{
		pidFile:   dataDir + "/pid",
		electsOne: agent == "mariadb",
		// The table has no key, so that an event which is replayed twice would show.
		write: func(word string) error {
			return ask(floatingIP, fmt.Sprintf("insert into words select '%s' from dual where '%[1]s' not in (select word from words)", word)).Err()
		},
		read:        func(n *lab.Node) lab.Result { return ask(n.IP, "select word from words order by word") },
		takesWrites: func(n *lab.Node) bool { return strings.TrimSpace(ask(n.IP, "select @@read_only").Stdout) == "0" },
	}.survive(t, l)
}

func pgsqlms(t *testing.T, adopted bool) {
	sandbox.NeedRoot(t, "PostgreSQL's user")
	installed, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	if len(installed) == 0 {
		sandbox.Lack(t, "PostgreSQL")
	}
	bin := filepath.Dir(installed[0])
	l := newLab(t, agents+"heartbeat/pgsqlms")
	// As the agent's manual asks, replicas follow the service's address, and no node replicates from itself.
	configure := func(n *lab.Node, dir string) {
		n.Sh(fmt.Sprintf(`cd %[1]s
			printf '%%s\n' "listen_addresses = '*'" "unix_socket_directories = '/dev/shm'" "shared_buffers = 8MB" "wal_keep_size = 64MB" \
				"wal_retrieve_retry_interval = 500ms" "wal_receiver_status_interval = 1s" \
				"primary_conninfo = 'host=%[2]s connect_timeout=2 application_name=%[3]s'" >postgresql.conf
			printf '%%s\n' 'local all all trust' 'host replication all %[2]s/32 reject' 'host replication all %[4]s/32 reject' \
				'host all,replication all 10.77.0.0/24 trust' >pg_hba.conf`, dir, floatingIP, n.Name, n.IP))
	}
	l.Nodes()[0].Sh(fmt.Sprintf(`set -e; install -d -o postgres %[1]s
		runuser -u postgres -- %[2]s/initdb --no-sync --no-locale --wal-segsize=1 %[1]s
		echo 'create table words (word text primary key)' | runuser -u postgres -- %[2]s/postgres --single -D %[1]s`, dataDir, bin))
	copyData(l)
	for _, n := range l.Nodes() {
		configure(n, dataDir)
	}
	const pidFile = dataDir + "/postmaster.pid"
	if file := serviceFile("pgsqlms", fmt.Sprintf("bindir=%s pgdata=%s pghost=/dev/shm", bin, dataDir)); adopted {
		adopt(t, l, file, pidFile, func(n, primary *lab.Node) {
			if n != primary {
				n.Must("runuser", "-u", "postgres", "touch", dataDir+"/standby.signal")
			}
			n.Sh(fmt.Sprintf("runuser -u postgres -- %s/pg_ctl -D %s -l %[2]s/log start", bin, dataDir))
		})
	} else {
		l.Apply("db", file)
	}
	ask := func(host, sql string) lab.Result {
		return l.Client().Run(bin+"/psql", "-XqAt", "user=postgres connect_timeout=5 host="+host, "-c", sql)
	}
	server{
		pidFile: pidFile,
		write: func(word string) error {
			return ask(floatingIP, "insert into words values ('"+word+"') on conflict do nothing").Err()
		},
		read: func(n *lab.Node) lab.Result { return ask(n.IP, "select word from words order by word") },
		takesWrites: func(n *lab.Node) bool {
			return strings.TrimSpace(ask(n.IP, "select pg_is_in_recovery()").Stdout) == "f"
		},
		repair: func(n *lab.Node) {
			l.WaitOK("the status to ask for a rebuild", func() error {
				if said := n.CLI("status", "db").Stdout; !strings.Contains(said, "it crashed as the primary") {
					return errors.New(said)
				}
				return nil
			})
			n.Sh(fmt.Sprintf(`install -d -m 700 -o postgres %[1]s.new
				runuser -u postgres -- %[2]s/pg_basebackup --no-sync --checkpoint=fast -h %[3]s -D %[1]s.new`, dataDir, bin, floatingIP))
			configure(n, dataDir+".new")
			n.Sh(fmt.Sprintf("mv %[1]s %[1]s.old; mv %[1]s.new %[1]s", dataDir))
		},
	}.survive(t, l)
}
