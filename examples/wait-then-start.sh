#!/bin/sh
# Run a command once the cluster's GPUs are allocatable:
#
#   wait-then-start.sh helm upgrade --install inventory-operator akash/akash-inventory-operator -n akash-services
#
# WAIT_SECONDS=300   how long to wait
# START_ANYWAY=1     run the command even if the wait fails
# AKASH_EXT_CONFIG and KUBECONFIG work as they do for akash-ext itself.
set -u

if [ "$#" -eq 0 ]; then
    echo "usage: $0 COMMAND [ARGUMENT...]" >&2
    exit 2
fi

# The command's stdin and stdout stay its own.
akash-ext wait-gpus --timeout "${WAIT_SECONDS:-300}" </dev/null >&2
status=$?

# From 128 on it was a signal: someone wants this to stop.
if [ "$status" -ge 128 ] || { [ "$status" -ne 0 ] && [ "${START_ANYWAY:-0}" != 1 ]; }; then
    echo "$0: not starting $1" >&2
    exit "$status"
fi
exec "$@"
