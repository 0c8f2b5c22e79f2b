#!/usr/bin/env bash
# Runs the http-cache-tests suite against wakegate and nginx, and prints both scores.
# Usage: run.sh WAKEGATE_BINARY WORK_FOLDER. Needs node, npm, nginx, curl, ip and unshare.
set -euo pipefail
PATH=$PATH:/usr/sbin:/sbin

binary=$(realpath "$1")
mkdir -p "$2"
work=$(realpath "$2")
here=$(dirname "$(realpath "$0")")

if [[ ${3:-} != isolated ]]; then
  cd "$work"
  if [[ ! -d node_modules/node-fetch ]]; then
    # Unpacked, not installed: the suite depends on a whole copy of npm that it never uses.
    tar -xzf "$(npm pack --silent http-cache-tests@0.4.5)"
    npm install --silent --ignore-scripts --no-save --prefix . node-fetch@2.7.0
  fi
  # The suite's server listens on every interface, so it gets a network of its own.
  exec timeout 600 unshare --map-root-user --net "$here/run.sh" "$binary" "$work" isolated
fi

cd "$work"
ip link set lo up
trap 'jobs -p | xargs -r kill; wait' EXIT

export npm_config_protocol=http npm_config_port=8000 npm_config_pidfile=$work/server.pid
(cd package && exec node server/server.mjs) >server.log 2>&1 &
"$binary" interceptor --manifests "$here/route.yaml" --proxy-port 8001 --admin-port 9090 --shutdown-delay 0s \
  >wakegate.log 2>&1 &
nginx -e stderr -p "$work" -c "$here/nginx.conf" >nginx.log 2>&1 &

for url in http://127.0.0.1:8000/ http://127.0.0.1:9090/readyz http://127.0.0.1:8002/; do
  curl --silent --show-error --fail --noproxy '*' --retry 30 --retry-delay 1 --retry-all-errors "$url" >/dev/null 2>>curl.log
done

node "$here/score.mjs" run http://127.0.0.1:8001 >wakegate.json
node "$here/score.mjs" run http://127.0.0.1:8002 >nginx.json
nginx -v 2>&1
node "$here/score.mjs" table wakegate nginx
