#!/usr/bin/env bash
# Sends a mix of ordinary traffic through a binary, on loopback, so that it records which code runs.
# Usage: train.sh BINARY, or train.sh --check to see only that the programs are there.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
PATH=$PATH:/usr/sbin

for program in nginx nghttpd h2load curl openssl; do
  if ! command -v "$program" >/dev/null; then
    echo "$program is missing: on Debian, install nginx-light nghttp2-server nghttp2-client curl openssl" >&2
    exit 1
  fi
done
[ "$1" != --check ] || exit 0

binary=$(realpath "$1")
folder=$(mktemp -d)
trap 'jobs -p | xargs --no-run-if-empty kill; wait; rm -rf "$folder"' EXIT
cd "$folder"
# Also in the manifests and in nginx.conf.
address=127.77.0.1

head -c 600 /dev/zero >item
head -c 20000 /dev/zero >page
head -c 2000000 /dev/zero >video
printf '\0\0\0\0\2hi' >Call
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=shop.test \
  -addext subjectAltName=DNS:shop.test -addext basicConstraints=critical,CA:FALSE \
  -keyout tls.key -out tls.crt 2>/dev/null
cp tls.crt ca.crt

# A large table, and a route that has been quiet, each take code of their own.
apps=1000
cat "$here/routes.yaml" >routes.yaml
for app in $(seq $apps); do
  cat <<END
---
apiVersion: http.keda.sh/v1beta1
kind: InterceptorRoute
metadata: {name: app$app}
spec:
  target: {service: web, port: 80}
  rules: [{hosts: [app$app.test]}]
  scalingMetric: {concurrency: {targetValue: 100}}
END
done >>routes.yaml
cat >>routes.yaml <<END
---
apiVersion: v1
kind: Secret
metadata: {name: far}
data: {tls.crt: $(base64 -w0 tls.crt), tls.key: $(base64 -w0 tls.key), ca.crt: $(base64 -w0 ca.crt)}
END

nginx -e stderr -p "$folder" -c "$here/nginx.conf" &
nghttpd --no-tls --htdocs=. --trailer='grpc-status: 0' --address=$address 17301 &
KEDA_HTTP_PROXY_TLS_ENABLED=true KEDA_HTTP_PROXY_TLS_PORT=17443 WAKEGATE_TLS_TO_BACKENDS=false \
  KEDA_HTTP_PROXY_TLS_CERT_PATH=tls.crt KEDA_HTTP_PROXY_TLS_KEY_PATH=tls.key KEDA_HTTP_SHUTDOWN_DELAY=0s \
  "$binary" interceptor --manifests routes.yaml --remote-services --workers=1 --zap-log-level=error \
  --bind-address=$address --proxy-port=17080 --admin-port=17090 --metrics-port=0 &
interceptor=$!
KEDA_HTTP_SHUTDOWN_DELAY=0s "$binary" interceptor --manifests "$here/exports.yaml" --workers=1 --zap-log-level=error \
  --bind-address=$address --proxy-port=0 --admin-port=17590 --metrics-port=0 --peer-port=17543 --peer-tls-dir=. &
exporter=$!

get() { curl --silent --show-error --fail --noproxy '*' --max-time 10 --output /dev/null "$@"; }
for url in 17090/readyz 17590/readyz 17400/item 17501/item; do
  get --retry 30 --retry-all-errors --retry-delay 1 http://$address:$url 2>/dev/null
done

# Takes a URL, how many requests to send, and h2load's options.
load() {
  local url=$1 count=$2 port=17080 report
  [[ $url != https:* ]] || port=17443
  [[ ! $url =~ :([0-9]+)/ ]] || port=${BASH_REMATCH[1]}
  report=$(timeout 120 h2load --connect-to="$address:$port" --requests="$count" "${@:3}" "$url")
  if [[ $report != *" $count 2xx"* ]]; then
    printf '%s did not answer every request:\n%s\n' "$url" "$report" >&2
    exit 1
  fi
}

browser=(-H 'accept: text/html,*/*;q=0.8' -H 'accept-encoding: gzip, br' -H 'accept-language: en'
  -H 'cookie: session=0123456789abcdef; theme=dark' -H 'x-forwarded-for: 192.0.2.7' -H 'x-request-id: 42')
for options in '--h1 --clients=32' '--clients=4 --max-concurrent-streams=8'; do
  read -ra version <<<"$options"
  for scheme in http https; do
    load $scheme://shop.test/item 30000 "${version[@]}"
    load "$scheme://eu.shop.test/api/item?id=7" 20000 "${version[@]}" "${browser[@]}"
    load $scheme://shop.test/page 10000 "${version[@]}" "${browser[@]}"
    load $scheme://shop.test/upload 10000 "${version[@]}" --data=item
    load $scheme://shop.test/video 200 "${version[@]}"
    load $scheme://shop.test/upload 200 "${version[@]}" --data=video
    load $scheme://blog.test/page 10000 "${version[@]}"
    get --fail-early --connect-to ::$address:17080 "http://app[1-$apps].test/item"
    get http://$address:17090/metrics
    get http://$address:17090/queue
  done
done
load http://rpc.test/Call 40000 --clients=4 --max-concurrent-streams=8 --data=Call \
  -H 'content-type: application/grpc' -H 'te: trailers'
load http://shop.test/item 20000 --h1 --clients=32 -H 'connection: close'
load https://shop.test/item 1000 --h1 --clients=32 -H 'connection: close'
# An adopted Service as HTTP and as raw TCP, and then the same through a link between clusters.
for port in 17500 17501 17400 17401; do
  load http://far.test:$port/item 20000 --h1 --clients=32
  load http://far.test:$port/video 100 --h1 --clients=8
  load http://far.test:$port/item 3000 --h1 --clients=32 -H 'connection: close'
done

# The record is written as a process exits.
for process in $interceptor $exporter; do
  kill "$process"
  wait "$process"
done
