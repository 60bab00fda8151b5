# shellcheck shell=bash disable=SC2034,SC2154  # Shares variables with ./run and packages.sh.
# Configuring, building and testing with meson.

# Unoptimised, and with line tables only: the cheapest build that still names a fault's place.
sanitizer_options=(
  -Db_sanitize='address,undefined' -Db_lundef=false -Db_ndebug=false -Doptimization=0
  -Dcpp_args='-g1 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
)

thread_sanitizer_options=(
  -Db_sanitize=thread -Db_lundef=false -Db_ndebug=false -Doptimization=0 -Dcpp_args='-g1 -Wno-tsan'
)

# configure FOLDER [MESON-OPTION...]
configure() {
  local folder=$1 stamp=$1/configured-for wanted
  # Meson remembers that a library was missing, so it must look again when that changes.
  wanted=$(
    printf '%s\n' "$PWD" "$*"
    missing_packages "${test_libraries[@]}" "${test_tools[@]}" "${bench_libraries[@]}"
  )
  if [[ ! -f $folder/build.ninja ]]; then
    meson setup "$@"
  elif [[ -f $stamp && $(head -n 1 "$stamp") != "$PWD" ]]; then
    say "the checkout has moved; starting $folder/ afresh"
    meson setup --wipe "$@"
  elif [[ ! -f $stamp || $(<"$stamp") != "$wanted" ]]; then
    meson configure --clearcache "$folder"
    meson setup --reconfigure "$@"
  fi >&2
  echo "$wanted" >"$stamp"
  compile "$folder" --quiet build.ninja
}

# compile FOLDER TARGET...
compile() { ninja -j "$(nproc)" -C "$@" >&2; }

# Before meson 1.7, ninja's default target builds the tests too.
build_programs() {
  configure build
  local targets
  mapfile -t targets < <(python3 scripts/default_targets.py build)
  compile build "${targets[@]}"
}

# test_in FOLDER [MESON-OPTION...]: a failed test is left for count_tests.py to report.
test_in() {
  say "testing in $1/"
  configure "$@"
  compile "$1" meson-test-prereq
  rm -f "$1"/meson-logs/testlog.json "$1"/tests/*.results.json
  UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1} \
    meson test -C "$1" --no-rebuild --print-errorlogs || true
}

# The workers' tests, whose threads hand work to each other, under ThreadSanitizer.
test_threads() {
  local folder=build-threads
  say "testing in $folder/"
  configure "$folder" "${thread_sanitizer_options[@]}"
  compile "$folder" tests/async_tests
  rm -f "$folder"/meson-logs/testlog.json "$folder"/tests/*.results.json
  # Its shadow memory does not fit the most random of address layouts.
  TSAN_OPTIONS="halt_on_error=1 suppressions=$PWD/tests/async/races.txt" GTEST_FILTER='-Examples.*' \
    setarch --addr-no-randomize meson test -C "$folder" --no-rebuild --print-errorlogs --suite async || true
}
