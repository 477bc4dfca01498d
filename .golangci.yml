version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - errorlint
    - forbidigo
    - gocritic
    - lll
    - misspell
    - nilerr
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usetesting
    - wastedassign
  settings:
    # Imports go one way: cmd -> agent -> api -> engine -> port -> config -> model.
    # Each rule refuses all of core but the folders that it allows.
    depguard:
      rules:
        model:
          files: ["${base-path}/core/model/**", "!$test"]
          list-mode: lax
          deny: &layers
            - pkg: github.com/holdfast-ha/holdfast/core
              desc: imports go one way; see docs/architecture.md
          allow:
            - github.com/holdfast-ha/holdfast/core/model
        config:
          files: ["${base-path}/core/config/**", "!$test"]
          list-mode: lax
          deny: *layers
          allow:
            - github.com/holdfast-ha/holdfast/core/config
            - github.com/holdfast-ha/holdfast/core/model
        port:
          files: ["${base-path}/core/port/**", "!$test"]
          list-mode: lax
          deny: *layers
          allow:
            - github.com/holdfast-ha/holdfast/core/config
            - github.com/holdfast-ha/holdfast/core/model
        engine:
          files: ["${base-path}/core/engine/**", "!$test"]
          list-mode: lax
          deny: *layers
          allow:
            - github.com/holdfast-ha/holdfast/core/engine
            - github.com/holdfast-ha/holdfast/core/port
            - github.com/holdfast-ha/holdfast/core/config
            - github.com/holdfast-ha/holdfast/core/model
        world:
          files: ["${base-path}/core/host/**", "${base-path}/core/consul/**", "${base-path}/core/peer/**", "!$test"]
          list-mode: lax
          deny: *layers
          allow:
            - github.com/holdfast-ha/holdfast/core/host
            - github.com/holdfast-ha/holdfast/core/consul
            - github.com/holdfast-ha/holdfast/core/peer
            - github.com/holdfast-ha/holdfast/core/port
            - github.com/holdfast-ha/holdfast/core/config
            - github.com/holdfast-ha/holdfast/core/model
        importer:
          files: ["${base-path}/core/importer/**", "!$test"]
          list-mode: lax
          deny: *layers
          allow:
            - github.com/holdfast-ha/holdfast/core/importer
            - github.com/holdfast-ha/holdfast/core/config
            - github.com/holdfast-ha/holdfast/core/model
        api:
          files: ["${base-path}/core/api/**", "!$test"]
          deny:
            - pkg: github.com/holdfast-ha/holdfast/core/agent
              desc: imports go one way; see docs/architecture.md
        drivers:
          files: ["${base-path}/plugins/**", "${base-path}/sdk/**", "${base-path}/cmd/holdfast-driver-*/**"]
          deny:
            - pkg: github.com/holdfast-ha/holdfast/core
              desc: a driver knows only the sdk
        decisions:
          files: ["${base-path}/core/engine/**", "!$test"]
          list-mode: lax
          allow: [net/netip]
          deny:
            - {pkg: os, desc: &simulated "the simulator runs this code, so it reaches the world only through core/port"}
            - {pkg: net, desc: *simulated}
            - {pkg: syscall, desc: *simulated}
            - {pkg: golang.org/x/sys, desc: *simulated}
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|Tick|NewTimer|NewTicker)|boottime\.Now|sleep\.For)$
          msg: the engine is given the time, so that the simulator can run it
    lll:
      line-length: 140
      tab-width: 1
    misspell:
      ignore-rules:
        - exportfs
  exclusions:
    presets:
      - std-error-handling
    rules:
      - {linters: [forbidigo], path-except: ^core/engine/}
      - {linters: [forbidigo], path: _test\.go$}
formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/holdfast-ha/holdfast
