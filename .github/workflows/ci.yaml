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

  cross:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - run: make cross

  test:
    name: test on kind, without the three tests that need the lab's own nodes
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    env:
      # Hosted runners have cgroup v2, on which the lab cannot run its own nodes.
      LAB_KIND_CLUSTER: cofferdam
      # These four cannot run on kind, and with CI=true would fail rather than skip. Only .ci/run has them.
      # Two need labs of their own, one needs bindfs on a node, and one mounts this machine's PostgreSQL into a pod.
      TEST_FLAGS: -skip 'TestProvisionSnapshotCloneExpandLoseAndRefill|TestALostCluster|TestRestoringToAVolumeThatImposesOwners|TestWithSnapshots/PostgreSQL'
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-go@v6
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
      - run: sudo apt-get update && sudo apt-get install -y bindfs btrfs-progs busybox-static socat xfsprogs
      - run: go install sigs.k8s.io/kind@v0.30.0
      - run: kind create cluster --name "$LAB_KIND_CLUSTER" --config .github/kind.yaml --wait 3m
      # Root, because the tests restore owners and device nodes.
      - run: sudo --preserve-env env "PATH=$PATH" make test demo
