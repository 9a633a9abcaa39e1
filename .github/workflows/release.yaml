# A tag vX.Y.Z publishes the image, the chart, and a release with binaries and checksums.
#
# The repository variable REGISTRY names the registry's host. The secrets REGISTRY_USER and REGISTRY_PASSWORD
# log in to it; without them the workflow's own token does, which suits GitHub's registry.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    env:
      ARCH: ${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the image, and the binary with every feature
        run: |
          version=${GITHUB_REF_NAME#v}
          docker build --tag "webhook-await:$ARCH" --build-arg "VERSION=$version" --build-arg "REVISION=$GITHUB_SHA" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          # The tag must be the version in Cargo.toml.
          test "$(docker run --rm "webhook-await:$ARCH" --version)" = "webhook-await $version"
          mkdir dist
          docker save --output "dist/image-$ARCH.tar" "webhook-await:$ARCH"
          docker build --tag binary --build-arg CARGO_OPTIONS= .
          docker cp "$(docker create binary):/webhook-await" .
          tar -czf "dist/webhook-await-$version-linux-$ARCH.tar.gz" webhook-await LICENSE
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: dist

  publish:
    needs: build
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    permissions:
      contents: write
      packages: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - name: Log in
        env:
          USERNAME: ${{ secrets.REGISTRY_USER || github.actor }}
          PASSWORD: ${{ secrets.REGISTRY_PASSWORD || github.token }}
        run: |
          : "${REGISTRY:?set the repository variable REGISTRY}"
          docker login "$REGISTRY" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
          helm registry login "$REGISTRY" --username "$USERNAME" --password-stdin <<<"$PASSWORD"
      - name: Push the image
        run: |
          image=$REGISTRY/${GITHUB_REPOSITORY,,}:${GITHUB_REF_NAME#v}
          for arch in amd64 arm64; do
            docker load --input "dist/image-$arch.tar"
            docker tag "webhook-await:$arch" "$image-$arch"
            docker push "$image-$arch"
          done
          docker buildx imagetools create --tag "$image" "$image-amd64" "$image-arm64"
      - name: Push the chart, with that image as its default
        run: |
          version=${GITHUB_REF_NAME#v}
          sed -i "s|^  registry: .*|  registry: $REGISTRY|; s|^  repository: .*|  repository: ${GITHUB_REPOSITORY,,}|" \
            helm-hook/values.yaml
          sed -i "s|^  defaultRegistry: .*|  defaultRegistry: $REGISTRY|" helm-hook/Chart.yaml
          helm package helm-hook --version "$version" --app-version "$version" --destination dist
          helm push "dist/helm-hook-$version.tgz" "oci://$REGISTRY/${GITHUB_REPOSITORY,,}"
      - name: Create the release
        env:
          GH_TOKEN: ${{ github.token }}
        working-directory: dist
        run: |
          sha256sum -- *.tar.gz *.tgz >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes ./*.tar.gz ./*.tgz SHA256SUMS
