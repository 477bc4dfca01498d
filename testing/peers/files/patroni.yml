scope: bench
name: {{.Node}}
restapi:
  listen: {{.IP}}:8008
  connect_address: {{.IP}}:8008
consul:
  host: 127.0.0.1:8500
  # Only the session's own time to live ends it.
  checks: []
watchdog:
  mode: "off"
bootstrap:
  # The shortest timing that Patroni accepts.
  dcs:
    ttl: 20
    loop_wait: 2
    retry_timeout: 3
    synchronous_mode: true
    postgresql:
      use_pg_rewind: true
  initdb:
    - data-checksums
    - encoding: UTF8
    - locale: C.UTF-8
postgresql:
  listen: 0.0.0.0:5432
  connect_address: {{.IP}}:5432
  data_dir: {{.DataDir}}
  bin_dir: {{.BinDir}}
  pgpass: /dev/shm/pgpass
  authentication:
    superuser: {username: postgres}
    replication: {username: replicator}
  parameters:
    unix_socket_directories: /dev/shm
  basebackup:
    checkpoint: fast
  pg_hba:
    - local all,replication all trust
    - host all,replication all samenet trust
