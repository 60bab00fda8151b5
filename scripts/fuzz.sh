# shellcheck shell=bash
# Fuzzing with libFuzzer. A target's corpus is one file, with an input a line in hexadecimal.

fuzz_options=(
  -Db_sanitize='address,undefined' -Db_lundef=false -Db_ndebug=false -Doptimization=1
  -Dcpp_args='-gline-tables-only -fsanitize=fuzzer-no-link -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
)
fuzz_corpus=tests/fuzz/corpus
# Few enough for ./run test to replay in seconds.
fuzz_inputs_kept=50

# fuzzer NAME LIBFUZZER-ARGUMENT...
fuzzer() {
  MANAQ_FUZZ_TARGET=$1 UBSAN_OPTIONS=${UBSAN_OPTIONS:-print_stacktrace=1} \
    build-fuzz/tests/fuzz/fuzzer -max_len=512 -len_control=0 -timeout=30 "${@:2}"
}

# unpack_corpus NAME FOLDER
unpack_corpus() {
  local line number=0
  mkdir -p "$2"
  while read -r line; do
    number=$((number + 1))
    basenc --base16 --decode <<<"$line" >"$2/line-$number"
  done <"$fuzz_corpus/$1.txt"
}

# keep_corpus NAME FOLDER: thins the inputs out to those that reach new code, and samples those.
keep_corpus() {
  local least inputs i
  least=$(mktemp -d)
  fuzzer "$1" -set_cover_merge=1 -use_counters=0 "$least" "$2" 2>/dev/null
  inputs=("$least"/*)
  # A few may reach all of a small parser, and the replay wants ten.
  ((${#inputs[@]} >= 10)) || inputs+=("$2"/*)
  for ((i = 0; i < ${#inputs[@]} && i < fuzz_inputs_kept; ++i)); do
    basenc --base16 --wrap=0 "${inputs[i]}"
    echo
  done | sort -u >"$fuzz_corpus/$1.txt"
  rm -r "$least"
}

# fuzz_one NAME SECONDS
fuzz_one() {
  local work=build-fuzz/runs/$1
  unpack_corpus "$1" "$work/corpus"
  say "fuzzing $1 for $2 s; the log is $work/log"
  if fuzzer "$1" -max_total_time="$2" -artifact_prefix="$work/" "$work/corpus" 2>"$work/log"; then
    echo "$1: no fault in $(grep -o '[0-9]* runs in .*' "$work/log")"
    return
  fi
  grep -v '^#[0-9]*\s\(NEW\|REDUCE\|pulse\)' "$work/log" | tail -n 80 >&2
  echo "$1: FAULT. To repeat it: MANAQ_FUZZ_TARGET=$1 build-fuzz/tests/fuzz/fuzzer" \
    "$(sed -n 's/.*Test unit written to //p' "$work/log")"
  return 1
}

# fuzz [--seconds N] [--keep] [NAME...]
fuzz() {
  local seconds=600 keep=false names=() name status=0
  local known=("$fuzz_corpus"/*.txt)
  mapfile -t known < <(basename --suffix=.txt "${known[@]}")
  while (($# > 0)); do
    case $1 in
      --seconds)
        [[ ${2-} =~ ^[1-9][0-9]*$ ]] || refuse_usage '--seconds takes a whole number above 0'
        seconds=$2
        shift
        ;;
      --keep) keep=true ;;
      *)
        [[ -f $fuzz_corpus/$1.txt ]] || refuse_usage "there is no fuzzer '$1'; there are ${known[*]}"
        names+=("$1")
        ;;
    esac
    shift
  done
  ((${#names[@]} > 0)) || names=("${known[@]}")

  # shellcheck disable=SC2154  # The lists are in packages.sh.
  require_packages "${build_packages[@]}" "${test_libraries[@]}" "${fuzz_tools[@]}"
  CXX=clang++-19 configure build-fuzz "${fuzz_options[@]}"
  compile build-fuzz tests/fuzz/fuzzer
  for name in "${names[@]}"; do
    if ! fuzz_one "$name" "$seconds"; then
      status=1
    elif $keep; then
      keep_corpus "$name" "build-fuzz/runs/$name/corpus"
    fi
  done
  return "$status"
}
