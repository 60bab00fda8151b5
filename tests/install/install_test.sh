#!/usr/bin/env bash
# Installs a build folder, and uses the copy as a user would. Usage: install_test.sh BUILD SOURCE
set -euo pipefail
build=$1 source=$2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"
fail() {
  echo "failed: $*"
  exit 1
}

meson install -C "$build" --no-rebuild --quiet --destdir "$scratch/root"
pc=$(find "$scratch/root" -name manaq.pc)
libdir=$(dirname "$(dirname "$pc")")
prefix=$scratch/root$(sed -n 's/^prefix=//p' "$pc")
sed -i "s|^prefix=.*|prefix=$prefix|" "$libdir"/pkgconfig/*.pc
export PKG_CONFIG_PATH=$libdir/pkgconfig LD_LIBRARY_PATH=$libdir

for program in "$prefix"/bin/*; do
  grep -q -e 'version' "$prefix/share/man/man1/$(basename "$program").1" || fail "no manual of $program"
done
[[ -f $prefix/share/doc/manaq/CONTRIBUTING.md ]] || fail 'the README links to a missing CONTRIBUTING.md'
"$prefix/bin/manaq-perf" send-lat -n 100 --verify --json | grep -q '"verified":true' ||
  fail 'the installed manaq-perf has moved no verified traffic'

find "$prefix/include" -name '*.hpp' -print0 |
  xargs -0 -n 8 -P 2 c++ -std=c++20 -fsyntax-only -I"$prefix/include" -x c++-header ||
  fail 'a header does not compile alone'
for compiler in 'cc -x c -std=c11' 'c++ -x c++ -std=c++17'; do
  # shellcheck disable=SC2046  # The flags are several words.
  $compiler -pedantic-errors -Wall -Wextra -Wshadow -Wconversion -Werror -fsyntax-only \
    $(pkg-config --cflags manaq) - <<<'#include <manaq/manaq.h>' || fail "$compiler refuses manaq.h"
done

# Before 1.0, a program must not load the library of another minor release.
version=$(pkg-config --modversion manaq)
[[ $version == 0.* ]] && abi=${version%.*} || abi=${version%%.*}
soname=$(objdump -p "$libdir/libmanaq.so" | awk '$1 == "SONAME" { print $2 }')
[[ $soname == "libmanaq.so.$abi" ]] || fail "release $version has the soname $soname"
grep -q "^## From .* to $version\$" "$prefix/share/doc/manaq/CHANGELOG.md" ||
  fail "the changelog does not lead to $version"

exported=$(nm -DC --defined-only "$libdir/libmanaq.so" | cut -c20-)
if grep -E '^manaq::(async|bus|driver|eal|hw|log|net|queues|settings|softnic|wire)::' <<<"$exported"; then
  fail 'the shared library exports these insides'
fi
# An unoptimised program also needs what the optimiser would leave out, such as a vtable.
(cd "$prefix/include" && find manaq -name '*.hpp' -printf '#include <%p>\n') >headers.cpp
# shellcheck disable=SC2046  # The flags are several words.
c++ -std=c++20 -fkeep-inline-functions -fPIC -shared -Wl,-z,defs headers.cpp -o headers.so \
  $(pkg-config --cflags --libs manaq) || fail 'the shared library hides what the headers use'
# The programs use nearly all of the API.
mapfile -t users < <(find "$build/apps" "$build/examples" -name '*.o')
wanted=$(nm -C --undefined-only "${users[@]}" | cut -c20- | sort -u)
offered=$(nm -Cg --defined-only "$libdir/libmanaq.a" 2>/dev/null | grep 'manaq::' | cut -c20- | sort -u)
hidden=$(comm -12 <(echo "$wanted") <(echo "$offered") | comm -23 - <(cut -d@ -f1 <<<"$exported" | sort -u))
[[ -z $hidden ]] || fail "the shared library hides what programs use: $hidden"
for function in $(cc -E -I"$prefix/include" "$prefix/include/manaq/manaq.h" 2>/dev/null |
  grep -oP '\bmanaq_\w+(?=\()'); do
  grep -qx "$function@@MANAQ_C_1" <<<"$exported" || fail "$function is not exported with its version"
  grep -qw "$function" "$prefix/share/man/man7/manaq.7" || fail "manaq(7) does not name $function"
done

mkdir project
cp "$source/examples/one_sided.cpp" "$source"/tests/install/project/* project/
mv project/meson.build.in project/meson.build
meson setup with-meson project >/dev/null
ninja -C with-meson >/dev/null
cmake -S project -B with-cmake -G Ninja >/dev/null
ninja -C with-cmake >/dev/null
# shellcheck disable=SC2046  # The flags are several words.
c++ with-cmake/CMakeFiles/one_sided.dir/*.o -o static $(pkg-config --libs manaq-static)
for program in with-meson/one_sided with-cmake/one_sided ./static; do
  [[ $("$program" --set port.kind=none) == 'written, then read' ]] || fail "$program"
done

# With no link, it gets as far as looking for its server.
for package in manaq manaq-static; do
  # shellcheck disable=SC2046  # The flags are several words.
  cc -std=c11 -pedantic-errors $(pkg-config --cflags manaq) "$source/examples/c_echo_client.c" \
    -o from-c $(pkg-config --libs "$package")
  said=$(./from-c --set port.kind=none --set device.addresses=192.0.2.1 2>&1) || true
  [[ $said == 'there is no listener on 192.0.2.1:7471' ]] || fail "a C program with $package: $said"
done
