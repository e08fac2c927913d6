# Runs the image on kind against the AWS simulator. It needs no AWS account and no secret.
name: install

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

concurrency:
  group: install-${{ github.ref }}
  cancel-in-progress: true

jobs:
  kind:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/rust
      - uses: helm/kind-action@v1
        with:
          install_only: true
      - run: make install-test CLUSTER=kind
