name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ci-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        part: [offline, cluster, node]
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    # The tests start a Kubernetes node, which takes Debian 12 and namespaces of its own.
    container:
      image: rust:1.95-bookworm
      # containerd's overlay snapshots cannot live on the container's own overlay.
      options: --privileged --cgroupns=host --volume /tmp
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: .ci/run ${{ matrix.part }}

  image:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: docker build --tag webhook-await .
      - run: docker run --rm --read-only --cap-drop ALL webhook-await --version
