#!/usr/bin/env bash
# Cargo runs the workspace's own crates through this under `./dev fuzz`. Dependencies stay as `cargo test` built them.
set -euo pipefail
coverage=(-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares})
case ${CARGO_CRATE_NAME:-} in
  # A build script is linked without libFuzzer, and nobody fuzzes generated code.
  '' | build_script_* | capmesh_proto) exec "$@" ;;
  capmesh_fuzz) exec "$@" --cfg fuzzing ;;
  *) exec "$@" "${coverage[@]}" -Cdebuginfo=0 -Clink-arg={"$CAPMESH_LIBFUZZER",-lstdc++,-lm,-lc} ;;
esac
