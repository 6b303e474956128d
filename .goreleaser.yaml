# `make release-snapshot` builds all of this into dist/, and publishes nothing.
version: 2
project_name: cofferdam

before:
  hooks:
    - rm -rf bin/chart
    - helm package deploy/chart --version {{ .Version }} --app-version v{{ .Version }} --destination bin/chart

builds:
  - &build
    id: cofferdam
    binary: cofferdam
    main: ./cmd/cofferdam
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X cofferdam.dev/cofferdam/internal/cli.version=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64, windows_amd64]
  - <<: *build
    id: plugin
    binary: kubectl-cofferdam

archives:
  - &archive
    id: cofferdam
    ids: [cofferdam]
    name_template: "{{ .Binary }}_{{ .Version }}_{{ .Os }}_{{ .Arch }}"
    formats: [tar.gz]
    format_overrides:
      - goos: windows
        formats: [zip]
    files:
      - LICENSE
      - README.md
      - CHANGELOG.md
      # `cofferdam image` finds the Linux builds here. A Linux archive needs only that of the other architecture.
      - src: '{{ if ne (print .Os .Arch) "linuxamd64" }}dist/cofferdam_linux_amd64*/cofferdam{{ else }}dist/none*{{ end }}'
        dst: linux-amd64
        strip_parent: true
      - src: '{{ if ne (print .Os .Arch) "linuxarm64" }}dist/cofferdam_linux_arm64*/cofferdam{{ else }}dist/none*{{ end }}'
        dst: linux-arm64
        strip_parent: true
  - <<: *archive
    id: plugin
    ids: [plugin]

sboms:
  - artifacts: archive
    env: [SYFT_CHECK_FOR_APP_UPDATE=false]

checksum:
  name_template: checksums.txt
  extra_files:
    - glob: bin/chart/*.tgz

snapshot:
  version_template: "{{ incpatch .Version }}-snapshot.g{{ .ShortCommit }}"

# CHANGELOG.md is written for users; a list of commits is not.
changelog:
  disable: true

release:
  draft: true
  extra_files:
    - glob: bin/chart/*.tgz
