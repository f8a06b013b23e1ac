# A tag such as v0.3.0 publishes the image and the chart to the repository's own GitHub packages,
# and the wheel, the chart and the bills of materials as a GitHub release. All of it is signed.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

jobs:
  names:
    runs-on: ubuntu-24.04
    outputs:
      version: ${{ steps.names.outputs.version }}
      image: ${{ steps.names.outputs.image }}
    steps:
      - uses: actions/checkout@v5
      - id: names
        name: Check the tag against the package's version
        run: |
          version=$(PYTHONPATH=exporter python3 -c 'import nccl_exporter as e; print(e.__version__)')
          if [ "v$version" != "$GITHUB_REF_NAME" ]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but the package's version is $version"
            exit 1
          fi
          echo "version=$version" >> "$GITHUB_OUTPUT"
          echo "image=ghcr.io/${GITHUB_REPOSITORY,,}" >> "$GITHUB_OUTPUT"

  wheel:
    needs: names
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: pipx run build
      # Syft knows a list of Python packages by this name.
      - run: cp requirements.lock dist/ && mkdir locked && cp requirements.lock locked/requirements.txt
      - uses: anchore/sbom-action@v0
        with:
          path: locked
          format: spdx-json
          output-file: dist/requirements.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v4
        with:
          name: dist-wheel
          path: dist

  # Each architecture is built on its own kind of machine, so that its image can be run.
  image:
    needs: [names, wheel]
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        variant: [cuda, cpu]
        arch: [amd64, arm64]
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
          - {variant: cuda, suffix: ""}
          - {variant: cpu, suffix: -cpu}
    env:
      IMAGE: ${{ needs.names.outputs.image }}:${{ needs.names.outputs.version }}${{ matrix.suffix }}-${{ matrix.arch }}
      VARIANT: ${{ matrix.variant }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - name: Make room for CUDA
        if: matrix.variant == 'cuda'
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - name: Build
        run: |
          docker build --tag "$IMAGE" --build-arg "VARIANT=$VARIANT" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
      - name: Measure with it
        run: docker run --rm --read-only "$IMAGE" bench p2p --backend gloo --nproc 2 --size 1MiB
      - name: Check that it has NCCL, and RDMA libraries with Data Direct
        if: matrix.variant == 'cuda'
        run: |
          docker run --rm --interactive --entrypoint python "$IMAGE" - <<'END'
          import ctypes, torch
          ctypes.CDLL("libibverbs.so.1")
          ctypes.CDLL("libmlx5.so.1").mlx5dv_get_data_direct_sysfs_path
          print(torch.cuda.nccl.version())
          END
      - uses: anchore/sbom-action@v0
        with:
          image: ${{ env.IMAGE }}
          format: spdx-json
          output-file: image-${{ matrix.variant }}-${{ matrix.arch }}.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.variant }}-${{ matrix.arch }}
          path: image-*.spdx.json
      - name: Publish
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          docker push "$IMAGE"

  publish:
    needs: [names, image]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
      # Sigstore signs with the workflow's own identity.
      id-token: write
    env:
      IMAGE: ${{ needs.names.outputs.image }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v5
      - uses: sigstore/cosign-installer@v3
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - name: Package the chart
        run: |
          helm/package "$VERSION" "$IMAGE" \
            "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/docs/runbooks.md" dist
      - name: Give both architectures one tag
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          for tag in "$IMAGE:$VERSION" "$IMAGE:$VERSION-cpu"; do
            docker buildx imagetools create --tag "$tag" "$tag-amd64" "$tag-arm64"
          done
      - name: Publish the chart
        env:
          TOKEN: ${{ github.token }}
        run: |
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<< "$TOKEN"
          helm push "dist/nccl-exporter-$VERSION.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
      - name: Sign
        run: |
          chart="ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts/nccl-exporter"
          for tag in "$IMAGE:$VERSION" "$IMAGE:$VERSION-cpu" "$chart:$VERSION"; do
            digest=$(docker buildx imagetools inspect --raw "$tag" | sha256sum | cut -d ' ' -f 1)
            cosign sign --yes --recursive "${tag%:*}@sha256:$digest"
          done
          cd dist
          sha256sum -- * > ../SHA256SUMS && mv ../SHA256SUMS .
          cosign sign-blob --yes --bundle SHA256SUMS.sigstore.json SHA256SUMS
      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/*
