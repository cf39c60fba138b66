name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # The system that Lockstep is tested on.
      image: debian:12
      # Tests kill workers, whose orphans need an init, and workers talk through /dev/shm.
      options: --init --shm-size 2g
    steps:
      - name: Install the system's tools
        run: |
          apt-get update -qq
          apt-get install -qq -y --no-install-recommends ca-certificates curl g++ git procps python3-venv
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - name: Build, test and lint
        run: .ci/run
      - name: Keep the logs of a failure
        if: failure()
        uses: actions/upload-artifact@v7
        with:
          name: meson-logs
          path: build/meson-logs
