#!/usr/bin/env bash
# Builds the release binary twice: once to record which code runs, and once laid out by that record.
# Needs rustup's llvm-tools, and what train.sh needs. The result is guided/wakegate in the target folder.
set -euo pipefail
cd "$(dirname "$0")/../.."

out=$(realpath -m "${CARGO_TARGET_DIR:-target}")/guided
host=$(rustc --print host-tuple)
profdata=$(rustc --print sysroot)/lib/rustlib/$host/bin/llvm-profdata
if [ ! -x "$profdata" ]; then
  echo "llvm-profdata is missing: run \`rustup component add llvm-tools\`" >&2
  exit 1
fi
deploy/release/train.sh --check

# Naming the target keeps the flag away from build scripts and macros.
build() {
  CARGO_ENCODED_RUSTFLAGS=$1 cargo build --locked --release --bin wakegate --target "$host"
  cp --preserve=timestamps --remove-destination "$out/../$host/release/wakegate" "$out/$2"
}

mkdir -p "$out"
build -Cprofile-generate instrumented
if [ "$out/instrumented" -nt "$out/profile" ]; then
  rm -rf "$out/raw"
  LLVM_PROFILE_FILE=$out/raw/%p.profraw deploy/release/train.sh "$out/instrumented"
  "$profdata" merge --output "$out/profile" "$out/raw"
fi
build "-Cprofile-use=$out/profile" wakegate
