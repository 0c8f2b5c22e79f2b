#!/bin/sh
# Derives the chart's CRDs from config/crds, and the plain manifests from the chart.
# Usage: deploy/generate.sh [FOLDER], where FOLDER takes the place of deploy/ for the output.
set -eu
deploy=$(cd "$(dirname "$0")" && pwd)
out=${1:-$deploy}

mkdir -p "$out/chart/files/crds"
rm -f "$out"/chart/files/crds/*.yaml
cp "$deploy"/../config/crds/*.yaml "$out/chart/files/crds/"

rendered=$(helm template wakegate "$deploy/chart" --namespace wakegate --kube-version 1.30.0 \
    --set image.repository=wakegate --set crds.install=false)
{
    cat <<'HEAD'
# Generated from deploy/chart by `make manifests`. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: wakegate
  labels:
    pod-security.kubernetes.io/enforce: restricted
HEAD
    # Helm's own labels would be untrue here, and its versions differ in the blank lines they keep.
    printf '%s\n' "$rendered" |
        grep -v -e '^# Source: ' -e 'helm.sh/chart: ' -e 'app.kubernetes.io/managed-by: ' -e '^ *$'
} >"$out/manifests.yaml"
