#!/bin/bash
# Asks akash-ext whether to bid, then runs your own price script with the same stdin.
# Needs bash and curl. If akash-ext is down, slow or unclear, the provider bids as before.
#
# Name your script in AKASH_EXT_PRICE_SCRIPT. Or, since the provider's chart mounts only one
# script, append yours (it must be bash) to this one:
#
#   cat screened-price-script.sh price_script.sh > screened.sh

akash_ext_url=${AKASH_EXT_URL:-http://akash-ext.akash-ext.svc:8470}

IFS= read -r -d '' akash_ext_order

# `read` keeps the time as well, since curl can overrun its limit while a name is being resolved.
IFS= read -r -d '' -t 1 akash_ext_answer < <(
  exec 2>/dev/null
  printf '%s' "$akash_ext_order" | curl --disable --silent --max-time 1 --noproxy '*' \
    --header "X-Akash-Owner: ${AKASH_OWNER-}" --header 'Content-Type: application/json' \
    --header 'Expect:' --data-binary @- --write-out '%{http_code}' "${akash_ext_url%/}/bid"
)

# A proxy or a firewall may say 403 too, so the body must be ours.
if [[ $akash_ext_answer == 'akash-ext: '*$'\n403' ]]; then
  printf '%s' "${akash_ext_answer%403}" >&2
  exit 1
fi

exec < <(printf '%s' "$akash_ext_order" 2>/dev/null)
if [[ -n ${AKASH_EXT_PRICE_SCRIPT-} ]]; then
  exec "$AKASH_EXT_PRICE_SCRIPT" "$@"
fi
if [[ $(<"$0") == *'# Your price script follows.' ]]; then
  echo 'akash-ext: no price script: append yours to the wrapper, or set AKASH_EXT_PRICE_SCRIPT' >&2
  exit 2
fi
# Your price script follows.
