#!/usr/bin/env bash
# From nothing to the cluster tests, then tear down: run.sh PYTHON [PYTEST ARGUMENTS]
# With KEEP_CLUSTER=1 the cluster stays up, and the next such call loads the current code into it and runs its tests
# there, such as `-k test_sweep.py`. `cluster.sh down` ends it.
# Needs Debian, root and micromamba. Files go under $CLUSTER_ROOT, and its state/log outlasts the run.
set -euo pipefail
PYTHON=$(realpath --no-symlinks "$1")
cd "$(dirname "$0")/../.."
export CLUSTER_ROOT=${CLUSTER_ROOT:-${TMPDIR:-/tmp}/tokext-cluster}
CLUSTER=tests/cluster/cluster.sh IMAGE=$CLUSTER_ROOT/tokext.tar
timed() { local start=$SECONDS; "$@"; echo "== $((SECONDS - start)) s: $*"; }

timed $CLUSTER tools
timed "$PYTHON" tests/cluster/mkimage.py "$IMAGE" registry.invalid/tokext:1 python "$CLUSTER_ROOT/tools/deb/bin/busybox"
[ "${KEEP_CLUSTER:-}" ] && $CLUSTER is-up && kept=1 || timed $CLUSTER up
[ "${KEEP_CLUSTER:-}" ] || trap '$CLUSTER down' EXIT
timed $CLUSTER load "$IMAGE"
rm "$IMAGE"
[ "${kept:-}" ] || timed $CLUSTER exec bash tests/cluster/services.sh
timed $CLUSTER exec env "KUBECONFIG=$CLUSTER_ROOT/state/submitter.conf" \
  "$PYTHON" -m pytest tests/cluster -v --durations 0 --durations-min 1 "${@:2}"
