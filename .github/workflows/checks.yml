name: checks

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  nox:
    name: ${{ matrix.tasks }} on ${{ matrix.os }}, Python ${{ matrix.python }}
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, python: "3.11", tasks: lint types wheels oldest mcjit, strict: "1" }
          - { os: ubuntu-24.04, python: "3.13", tasks: tests, strict: "1" }
          - { os: ubuntu-24.04, python: "3.13", tasks: newest, strict: "1" }
          - { os: ubuntu-24.04-arm, python: "3.12", tasks: core }
          - { os: macos-15, python: "3.12", tasks: core }
          - { os: windows-2025, python: "3.12", tasks: windows }
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      - name: Install emulators and allow user namespaces
        if: runner.os == 'Linux'
        run: |
          sudo bash .ci/install-tools
          sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Install the trainers' OpenMP runtime
        if: runner.os == 'macOS'
        run: brew install libomp
      - name: Install micromamba, which fetches the newest Pythons
        if: matrix.tasks == 'newest'
        uses: mamba-org/setup-micromamba@v2
      - run: python -m pip install nox uv
      - run: nox --sessions ${{ matrix.tasks }}
        env:
          TREECOMP_TESTS_STRICT: ${{ matrix.strict }}
