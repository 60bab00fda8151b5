# shellcheck shell=bash disable=SC2034,SC2154  # Shares variables with ./run and packages.sh.
# Configuring, building and testing with meson.

# Meson finds ccache by itself.
export CCACHE_DIR=${CCACHE_DIR:-$cache_home/ccache} CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=include_file_ctime,include_file_mtime

# A file at a time, so that a change compiles only what it touches.
development_options=(-Dunity=off -Db_ndebug=false -Doptimization=0 -Dcpp_args=-g1)

# Unoptimised, and with line tables only: the cheapest build that still names a fault's place.
sanitizer_options=(
  -Db_sanitize='address,undefined' -Db_lundef=false -Db_ndebug=false -Doptimization=0
  -Dcpp_args='-g1 -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
)

thread_sanitizer_options=(
  -Db_sanitize=thread -Db_lundef=false -Db_ndebug=false -Doptimization=0 -Dcpp_args='-g1 -Wno-tsan'
)

# Those in which threads meet: the workers, the adapter and the drop-in.
threaded_suites=(async attach capi control events local port server verbs)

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

# Their objects are large, and mold links them several times as fast.
configure_unoptimised() {
  if have mold; then CXX_LD=mold configure "$@"; else configure "$@"; fi
}

# compile FOLDER TARGET...
compile() { ninja -j "$(nproc)" -C "$@" >&2; }

# Before meson 1.7, ninja's default target builds the tests too.
build_programs() {
  configure build
  local targets
  mapfile -t targets < <(python3 scripts/targets.py build)
  compile build "${targets[@]}"
}

# test_in FOLDER [SUITE...]: with no suite, all. A failed test is left for count_tests.py to report.
test_in() {
  local folder=$1 suites=("${@:2}") targets
  say "testing in $folder/"
  targets=$(python3 scripts/targets.py "$folder" --tests "${suites[@]}") || exit
  # shellcheck disable=SC2086  # A target a word.
  compile "$folder" build.ninja $targets
  rm -f "$folder"/meson-logs/testlog.json "$folder"/tests/*.results.json
  # ThreadSanitizer's shadow memory does not fit the most random of address layouts.
  local launcher=()
  [[ $folder != build-threads ]] || launcher=(setarch --addr-no-randomize)
  UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1} \
    TSAN_OPTIONS="halt_on_error=1 history_size=7 suppressions=$PWD/tests/races.txt" \
    "${launcher[@]}" meson test -C "$folder" --no-rebuild --print-errorlogs "${suites[@]/#/--suite=}" ||
    true
}

count_tests() { python3 scripts/count_tests.py --allowed-skips tests/allowed_skips.txt "$@"; }

test_everything() {
  configure build
  test_in build
  configure_unoptimised build-sanitize "${sanitizer_options[@]}"
  test_in build-sanitize
  configure_unoptimised build-threads "${thread_sanitizer_options[@]}"
  GTEST_FILTER='-Examples.*' test_in build-threads "${threaded_suites[@]}"
  count_tests build build-sanitize build-threads
}

# test_suite SUITE [FILTER]
test_suite() {
  configure_unoptimised build-dev "${development_options[@]}"
  GTEST_FILTER=$(gtest_filter "${2-}") test_in build-dev "$1"
  count_tests build-dev
}

# A plain word stands for any name that holds it.
gtest_filter() {
  if [[ $1 == *[*?:]* || $1 == -* ]]; then echo "$1"; else echo "*$1*"; fi
}
