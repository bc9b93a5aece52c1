# Pushes the image and the chart when a tag such as v0.2.0 is pushed.
# NEVER RUN: only actionlint has checked it.
# It needs the variables REGISTRY (host and path) and REGISTRY_USER, and the secret REGISTRY_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  release:
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check that the tag is the version
        run: |
          : "${REGISTRY:?set the variable REGISTRY}"
          version=${GITHUB_REF_NAME#v}
          grep -Fx "version = \"$version\"" pyproject.toml
          grep -Fx "version: $version" deploy/akash-ext/Chart.yaml
          grep -Fx "appVersion: \"$version\"" deploy/akash-ext/Chart.yaml
          echo "VERSION=$version" >> "$GITHUB_ENV"

      - name: Test
        run: .ci/run

      - name: Build the image, and the chart that names it
        run: |
          docker build -f deploy/Dockerfile -t "$REGISTRY/akash-ext:$VERSION" .
          docker run --rm "$REGISTRY/akash-ext:$VERSION" demo
          sed -i "s|^  repository: \"\"$|  repository: $REGISTRY/akash-ext|" deploy/akash-ext/values.yaml
          helm template deploy/akash-ext > /dev/null
          helm package deploy/akash-ext

      - name: Push both
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          host=${REGISTRY%%/*}
          docker login "$host" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_TOKEN"
          helm registry login "$host" --username "$REGISTRY_USER" --password-stdin <<< "$REGISTRY_TOKEN"
          docker push "$REGISTRY/akash-ext:$VERSION"
          helm push "akash-ext-$VERSION.tgz" "oci://$REGISTRY/charts"
