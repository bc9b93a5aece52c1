#!/bin/sh
# For cron, which mails whatever a job prints: silent while all is well, else the whole report.
# Arguments go to `akash-ext check`, and its exit status is passed on.
#
#   MAILTO=ops@example.com
#   AKASH_EXT=/opt/akash-ext/bin/akash-ext
#   */15 * * * * /opt/akash-ext/cron-check.sh --config /etc/akash-ext/config.toml

report=$("${AKASH_EXT:-akash-ext}" check "$@" 2>&1)
status=$?

case $status in
    0) exit 0 ;;
    1) echo "akash-ext found a problem." ;;
    3) echo "akash-ext could not see everything." ;;
    *) echo "akash-ext could not run." ;;
esac
printf '\n%s\n' "$report"
exit $status
