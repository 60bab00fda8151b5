# shellcheck shell=bash disable=SC2154  # Shares variables with common.sh and packages.sh.
# The format and lint checks.

cpp_files=() tidy_files=() python_files=() shell_files=() failed_checks=()

project_files() {
  find . -type d \( -path './build*' -o -name '.?*' ! -name .ci \) -prune -o -type f -printf '%P\n' |
    sort
}

# choose_files FOLDER [FILE...]: sorts the files, named from FOLDER, by language. None means all.
choose_files() {
  local folder=$1 files=() file
  shift
  for file; do
    [[ $file == /* ]] || file=$folder/$file
    [[ -f $file ]] || fail "cannot check $file: it is not a file" 'name files, or none for all' 2
    files+=("$(realpath --relative-to=. "$file")")
  done
  (($# > 0)) || mapfile -t files < <(project_files)

  for file in "${files[@]}"; do
    case $file in
      *.cpp | *.hpp | *.c | *.h)
        cpp_files+=("$file")
        if (($# > 0)); then tidy_files+=("$file"); fi
        ;;
      *.py) python_files+=("$file") ;;
      *.sh | run | .ci/run) shell_files+=("$file") ;;
      *) (($# == 0)) || say "nothing checks $file" ;;
    esac
  done
}

# A folder at a time: each is its own import root, and two may hold modules of one name.
check_types() {
  local folder file status=0 group
  while read -r folder; do
    group=()
    for file; do
      if [[ $(dirname "$file") == "$folder" ]]; then group+=("$file"); fi
    done
    mypy --strict --no-error-summary "${group[@]}" || status=1
  done < <(dirname "$@" | sort -u)
  return "$status"
}

# check NAME COMMAND...: a failure is noted, so that one run shows every finding.
check() {
  say "checking $1"
  "${@:2}" || failed_checks+=("$1")
}

lint_files() {
  if ((${#shell_files[@]} > 0)); then
    check shellcheck shellcheck --external-sources "${shell_files[@]}"
  fi
  if ((${#python_files[@]} > 0)); then
    find_ruff
    check ruff "${ruff[@]}" check --quiet "${python_files[@]}"
    check ruff-format "${ruff[@]}" format --quiet --diff "${python_files[@]}"
    check mypy check_types "${python_files[@]}"
  fi
  if ((${#cpp_files[@]} > 0)); then
    check clang-format clang-format-19 --dry-run --Werror "${cpp_files[@]}"
    check layering python3 scripts/check_layers.py "${cpp_files[@]}"
    configure build-lint # a folder of its own, so that a build may go on meanwhile
    check clang-tidy python3 scripts/tidy.py build-lint "$cache_home/tidy" "${tidy_files[@]}"
  fi
  ((${#failed_checks[@]} == 0)) ||
    fail "lint failed: ${failed_checks[*]}" 'mend what is listed above; ./run format mends the format'
  echo 'lint passed'
}

format_files() {
  if ((${#cpp_files[@]} > 0)); then clang-format-19 -i "${cpp_files[@]}"; fi
  if ((${#python_files[@]} > 0)); then
    find_ruff
    "${ruff[@]}" format --quiet "${python_files[@]}"
  fi
}
