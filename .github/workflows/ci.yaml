name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  lint:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: make lint

  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # Hosted runners have cgroup v2, on which the lab cannot run its own nodes.
      LAB_KIND_CLUSTER: cofferdam
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install -y btrfs-progs busybox-static socat xfsprogs
      - run: go install sigs.k8s.io/kind@v0.30.0
      - run: kind create cluster --name "$LAB_KIND_CLUSTER" --config .github/kind.yaml --wait 3m
      # Root, because the tests restore owners and device nodes.
      - run: sudo --preserve-env env "PATH=$PATH" make test demo
