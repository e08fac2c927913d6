# Publishes the image and the chart to this repository's packages, and the binaries to a GitHub release.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  install:
    uses: ./.github/workflows/install.yml

  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v4
      - id: names
        name: Check that the tag is the crate's and the chart's version
        run: |
          version=${GITHUB_REF_NAME#v}
          hack/release.sh check "$version"
          echo "version=$version" >>"$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_OUTPUT"

  binary:
    needs: [ci, install, names]
    strategy:
      matrix:
        include:
          - {runner: ubuntu-22.04, platform: linux-amd64}
          - {runner: ubuntu-22.04-arm, platform: linux-arm64}
          - {runner: macos-15, platform: darwin-arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: ./.github/actions/rust
      - run: cargo build --release --locked --package ekspool
      - run: tar -czf "ekspool-$GITHUB_REF_NAME-${{ matrix.platform }}.tar.gz" LICENSE -C target/release ekspool
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.platform }}
          path: ekspool-*.tar.gz

  image:
    needs: [ci, install, names]
    permissions:
      contents: read
      packages: write
    strategy:
      # Native runners: the AWS SDK would take hours under emulation.
      matrix:
        include:
          - {runner: ubuntu-24.04, arch: amd64}
          - {runner: ubuntu-24.04-arm, arch: arm64}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          push: true
          tags: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}-${{ matrix.arch }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}

  publish:
    needs: [names, binary, image]
    permissions:
      contents: write
      packages: write
    runs-on: ubuntu-24.04
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
      - uses: actions/download-artifact@v4
        with:
          pattern: "{linux,darwin}-*"
          path: dist
          merge-multiple: true
      - name: Join the images
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$IMAGE:$VERSION" "$IMAGE:$VERSION-amd64" "$IMAGE:$VERSION-arm64"
      - name: Push the chart, and render the manifest
        run: |
          sed -i "s|repository: ekspool/ekspool|repository: $IMAGE|" config/chart/values.yaml
          helm package config/chart --destination dist
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "dist/ekspool-$VERSION.tgz" "oci://$IMAGE/charts"
          hack/release.sh manifest "$IMAGE" >dist/install.yaml
      - name: Create the release
        working-directory: dist
        run: |
          sha256sum -- * >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --generate-notes --verify-tag ./* ../SHA256SUMS
