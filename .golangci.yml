version: "2"

run:
  tests: true
  build-tags: [velero, thirdparty, upgrade]

linters:
  default: none
  enable:
    - bodyclose
    - depguard
    - errcheck
    - errorlint
    - forbidigo
    - gocritic
    - govet
    - ineffassign
    - misspell
    - revive
    - staticcheck
    - unconvert
    - unused
  settings:
    forbidigo:
      analyze-types: true
      forbid:
        - pattern: ^testing\.(T|B|F|TB)\.Skip(f|Now)?$
          msg: use testenv.Unavailable, which fails under CI=true
    # Imports point down: cli, server, service, controller, setup, velero, localvolume, engine, objects, data, storage, kube.
    # Tests may reach up for their fixtures.
    depguard:
      rules:
        below-cli:
          list-mode: lax
          files: ['**/internal/{server,service,controller,setup,velero,localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/cli
        below-server:
          list-mode: lax
          files: ['**/internal/{service,controller,setup,velero,localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/server
        below-service:
          list-mode: lax
          files: ['**/internal/{controller,setup,velero,localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/service
        below-controller:
          list-mode: lax
          files: ['**/internal/{setup,velero,localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/controller
        below-setup:
          list-mode: lax
          files: ['**/internal/{velero,localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/setup
        below-velero:
          list-mode: lax
          files: ['**/internal/{localvolume,engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/velero
        below-localvolume:
          list-mode: lax
          files: ['**/internal/{engine,objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/localvolume
        below-engine:
          list-mode: lax
          files: ['**/internal/{objects,data,storage,kube}/**', '!$test', '!**/*test/*.go']
          allow: [cofferdam.dev/cofferdam/internal/engine/catalog] # pure rules, over the API's types alone
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/engine
        below-objects:
          list-mode: lax
          files: ['**/internal/{data,storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/objects
        below-data:
          list-mode: lax
          files: ['**/internal/{storage,kube}/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/data
        below-storage:
          list-mode: lax
          files: ['**/internal/kube/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/storage
        client-without-operator:
          list-mode: lax
          files: ['**/internal/service/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/controller
        catalog-without-io:
          list-mode: lax
          files: ['**/internal/engine/catalog/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: cofferdam.dev/cofferdam/internal/engine
            - pkg: cofferdam.dev/cofferdam/internal/objects
            - pkg: cofferdam.dev/cofferdam/internal/data
            - pkg: cofferdam.dev/cofferdam/internal/storage
            - pkg: cofferdam.dev/cofferdam/internal/kube
        cobra-in-cli:
          list-mode: lax
          files: ['**/internal/**', '!**/internal/cli/**']
          deny:
            - pkg: github.com/spf13/cobra
        kopia-in-storage:
          list-mode: lax
          files: ['**/internal/**', '!**/internal/storage/**', '!$test', '!**/*test/*.go']
          deny:
            - pkg: github.com/kopia/kopia

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
