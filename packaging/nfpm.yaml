# scripts/dist.sh runs nfpm in the directory that the tarball is made of.
name: holdfast
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The holdfast project
homepage: https://github.com/holdfast-ha/holdfast
description: |-
  High-availability cluster manager
  Keeps a service (addresses, disks, file systems, shares, programs) running on
  the right node of a Linux cluster, and never on two.
recommends: [consul]
suggests: [fence-agents]
umask: 0o022
contents:
  - {src: usr/bin/*, dst: /usr/bin/}
  - {src: usr/lib/systemd/system/holdfast.service, dst: /usr/lib/systemd/system/holdfast.service}
  - {src: usr/share/bash-completion/completions/holdfast, dst: /usr/share/bash-completion/completions/holdfast}
  - {src: usr/share/fish/vendor_completions.d/holdfast.fish, dst: /usr/share/fish/vendor_completions.d/holdfast.fish}
  - {src: usr/share/zsh/site-functions/_holdfast, dst: /usr/share/zsh/site-functions/_holdfast, packager: rpm}
  - {src: usr/share/zsh/site-functions/_holdfast, dst: /usr/share/zsh/vendor-completions/_holdfast, packager: deb}
  - {src: usr/share/man/man8/holdfast.8.gz, dst: /usr/share/man/man8/holdfast.8.gz}
  - {src: usr/share/doc/holdfast, dst: /usr/share/doc/holdfast, type: tree}
  - {dst: /etc/holdfast, type: dir, file_info: {mode: 0o755}}
  - {src: etc/holdfast/agent.conf, dst: /etc/holdfast/agent.conf, type: config|noreplace}
scripts:
  postinstall: ../scripts/postinstall
  preremove: ../scripts/preremove
