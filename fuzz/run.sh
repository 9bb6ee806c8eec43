#!/usr/bin/env bash
# usage: run.sh DIR [TARGET [SECONDS]]
# Fuzzes one target or all of them, and keeps what it learns in DIR. CAPMESH_LIBFUZZER names libFuzzer.a.
set -euo pipefail
dir=$1 wanted=${2:-all} seconds=${3:-60}
die() { printf 'dev: %s\n' "$*" >&2; exit 1; }

declare -A crate_of
while IFS=: read -r file function; do
  crate_of[${function#fn fuzz_}]=$(cut -d/ -f2 <<<"$file")
done < <(grep -ro --include=properties.rs 'fn fuzz_[a-z_]*' services libs)
mapfile -t targets < <(printf '%s\n' "${!crate_of[@]}" | sort)
if [[ $wanted != all ]]; then
  [[ -v crate_of[$wanted] ]] || die "there is no target \`$wanted\`; write all, or one of: ${targets[*]}"
  targets=("$wanted")
fi
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "the seconds for each target are a whole number above 0"

failed=()
for target in "${targets[@]}"; do
  # With these two, which have no library to build, the dependencies have the features that they have in `./dev test`.
  binary=$(RUSTC_WORKSPACE_WRAPPER=$PWD/fuzz/rustc.sh cargo test --locked --no-run --lib -p capmesh -p capmesh-tests \
    -p "capmesh-${crate_of[$target]}" --message-format json-render-diagnostics | jq -r '.executable // empty')
  test=$("$binary" --list | sed -n "s/\(.*::fuzz_$target\): test$/\1/p")
  [[ -n $test ]] || die "fuzz_$target is not a test of capmesh-${crate_of[$target]}"
  mkdir -p "$dir/$target"
  # If unpacking has a fault, the fuzzer's archives must not be able to write anywhere else.
  if CAPMESH_FUZZ_DIR=$dir/$target CAPMESH_FUZZ_FLAGS="-max_total_time=$seconds -timeout=20 -max_len=8192" \
    bwrap --ro-bind / / --dev /dev --proc /proc --bind "$dir/$target"{,} --setenv TMPDIR /dev/shm --unshare-all \
    --die-with-parent env --block-signal=ALRM "$binary" --exact "$test" --nocapture >"$dir/$target/log" 2>&1; then
    printf '%s: %s\n' "$target" "$(grep -a '^#.*DONE' "$dir/$target/log")"
  else
    grep -av '^#[0-9]' "$dir/$target/log" | tail -40
    printf '%s: failed. Its log and its failures are in %s\n' "$target" "$dir/$target"
    failed+=("$target")
  fi
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
