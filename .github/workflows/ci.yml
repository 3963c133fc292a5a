# Untried on GitHub: see docs/testing.md.
name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    container:
      image: rust:1.95-bookworm
      # Tests kill jobs, whose orphans must be reaped, and make namespaces in which they mount.
      options: --init --shm-size 1g --privileged
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
