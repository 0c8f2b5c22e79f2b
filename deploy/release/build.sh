#!/usr/bin/env bash
# Builds the release binary twice: once to record which code runs, and once laid out by that record.
# Needs llvm-profdata, as from rustup's llvm-tools, and what train.sh needs.
# The result is guided/wakegate in the target folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

out=$(realpath -m "${CARGO_TARGET_DIR:-target}")/guided
host=$(rustc --print host-tuple)
profdata=$(rustc --print sysroot)/lib/rustlib/$host/bin/llvm-profdata
if [ ! -x "$profdata" ] && ! profdata=$(command -v llvm-profdata); then
  echo "llvm-profdata is missing: run \`rustup component add llvm-tools\`, or put that of rustc's LLVM on PATH" >&2
  exit 1
fi
deploy/release/train.sh --check

# Each new connection takes two of hyper's 8 KiB buffers, so a worker keeps up to 1 MiB of them at hand.
# HTTP/2 streams come in batches, each stream with a task, a future and header maps of up to 4 KiB.
export JEMALLOC_SYS_WITH_MALLOC_CONF='tcache_ncached_max:8192-8192:128|256-4096:128,tcache_gc_incr_bytes:4194304'

# Takes a name for the binary, and rustc's flags. Naming the target keeps those away from build scripts and macros.
build() {
  local IFS=$'\x1f'
  CARGO_ENCODED_RUSTFLAGS="${*:2}" cargo build --locked --release --bin wakegate --target "$host"
  cp --preserve=timestamps --remove-destination "$out/../$host/release/wakegate" "$out/$1"
}

mkdir -p "$out"
build instrumented -Cprofile-generate
if [ "$out/instrumented" -nt "$out/profile" ]; then
  rm -rf "$out/raw"
  LLVM_PROFILE_FILE=$out/raw/%p.profraw deploy/release/train.sh "$out/instrumented"
  "$profdata" merge --output "$out/profile" "$out/raw"
fi
build wakegate "-Cprofile-use=$out/profile"
