# shellcheck shell=bash disable=SC2034,SC2154  # Shares variables with ./run and common.sh.
# The Debian packages that each job needs.

# libdpdk-dev brings the memif, ring, null and af_packet drivers, whose names change with the ABI.
build_packages=(
  meson ninja-build ccache pkg-config g++
  libdpdk-dev libibverbs-dev libspdlog-dev libfmt-dev libisal-dev
  libcli11-dev libedit-dev libtomlplusplus-dev nlohmann-json3-dev librdmacm-dev help2man
  liburing-dev uuid-dev libssl-dev
)
test_libraries=(libgtest-dev libgmock-dev librapidcheck-dev python3-scapy python3-prometheus-client)
# Unmodified programs, for the verbs drop-in.
verbs_programs=(
  ibverbs-utils rdmacm-utils perftest qperf libfabric-bin openmpi-bin python3-mpi4py python3-pyverbs
  fio
)
# The one that has dpdk-telemetry.py.
telemetry_client=dpdk
if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then telemetry_client=dpdk-dev; fi
test_tools=(
  cmake mold "$telemetry_client" iproute2 nftables "${verbs_programs[@]}" tgt libiscsi-bin tshark strace
  valgrind libnbd-bin qemu-utils
)
bench_libraries=(libbenchmark-dev)
bench_tools=(perftest valgrind sockperf ucx-utils fio qemu-utils iproute2 nftables)
# The guests' own packages are unpacked into a cache, not installed. From make on, for a kernel.
lab_tools=("${verbs_programs[@]}" iproute2 debian-archive-keyring make xz-utils flex bison bc libelf-dev)
package_tools=(dpkg-dev)
arm64_tools=(g++-aarch64-linux-gnu)
# LLVM brings the symbolizer, which names the places of a fault.
fuzz_tools=(clang-19 libclang-rt-19-dev llvm-19)
format_tools=(clang-format-19)
lint_tools=(clang-19 libclang-rt-19-dev clang-tidy-19 shellcheck mypy)

# Prints those of its arguments that are not installed, one a line.
missing_packages() {
  local package
  for package; do
    dpkg-query --show --showformat='${db:Status-Status}\n' "$package" 2>/dev/null |
      grep -x installed >/dev/null || echo "$package"
  done
}

require_packages() {
  if ! have dpkg-query || ! have apt-get; then
    say "this system has no apt; going on as if it had the equivalents of: $*"
    return
  fi
  # Another ./run may be installing the same ones.
  { flock 9 && install_missing "$@" 9<&-; } 9<"${BASH_SOURCE[0]}"
}

install_missing() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0

  say "installing the missing packages: ${missing[*]}"
  local remedy="as root, run: apt-get update && apt-get install ${missing[*]}"
  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  if ((EUID != 0)); then
    if ! have sudo || ! sudo true; then
      fail 'cannot install packages: this user is not root and cannot use sudo' "$remedy"
    fi
    apt=(sudo "${apt[@]}")
  fi
  # One unreachable source fails the update, and need not hold any of these packages.
  "${apt[@]}" update >&2 || say 'apt-get update failed; trying the lists that are here'
  "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >&2 ||
    fail 'cannot install packages: apt-get failed, as it says above' "$remedy"
  [[ " ${missing[*]} " != *' tgt '* ]] || retire_service tgt
}

# Debian starts a package's daemon, also at each boot. The tests run one of their own.
retire_service() {
  local as_root=()
  ((EUID == 0)) || as_root=(sudo)
  { "${as_root[@]}" invoke-rc.d "$1" stop && "${as_root[@]}" update-rc.d "$1" disable; } >&2 ||
    say "the service $1 may be running; the tests do not need it"
}

# Sets the array `ruff` to a command that runs it. Debian 12 has no package of it.
find_ruff() {
  local home=$cache_home/ruff
  if have ruff; then
    ruff=(ruff)
    return
  fi
  if [[ ! -x $home/bin/ruff ]] && have micromamba; then
    say "installing ruff in $home"
    micromamba create --yes --quiet --prefix "$home" -c conda-forge ruff >&2 ||
      say 'micromamba could not install ruff'
  fi
  if [[ -x $home/bin/ruff ]]; then
    ruff=("$home/bin/ruff")
  elif have pipx; then
    ruff=(pipx run ruff)
  else
    fail 'cannot check Python: ruff is not on PATH, and Debian 12 has no package of it' \
      'install ruff, or else pipx or micromamba, with which ./run fetches it'
  fi
}
