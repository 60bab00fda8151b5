# shellcheck shell=bash
# The Debian package.

# Builds in a folder of its own, because the prefix is compiled in. Prints the package's path.
build_package() {
  local folder=build-package version architecture depends
  local root=$PWD/$folder/debian/manaq
  configure "$folder" --prefix=/usr --libdir="lib/$(dpkg-architecture -qDEB_HOST_MULTIARCH)" \
    -Dtests=disabled
  compile "$folder"
  rm -rf "$folder/debian"
  umask 022 # dpkg-deb refuses a private folder, and every user must be able to read the files.
  meson install -C "$folder" --no-rebuild --quiet --strip --destdir "$root"
  mv "$root/usr/share/doc/manaq/LICENSE" "$root/usr/share/doc/manaq/copyright"
  gzip -9n "$root"/usr/share/man/man*/*

  version=$(awk '/^Version:/ { print $2 }' "$root"/usr/lib/*/pkgconfig/manaq.pc)
  architecture=$(dpkg --print-architecture)
  echo 'Source: manaq' >"$folder/debian/control"
  mkdir "$root/DEBIAN"
  depends=$(cd "$folder" && dpkg-shlibdeps --warnings=0 -O "$root"/usr/bin/* "$root"/usr/lib/*/*.so)
  # The EAL loads these drivers by itself, so no program names them.
  local drivers
  drivers=$(dpkg-query --show --showformat='${Depends}' libdpdk-dev |
    grep -oE 'librte-(mempool-ring|net-memif|net-af-packet)[0-9]+' | paste -sd,)

  echo 'activate-noawait ldconfig' >"$root/DEBIAN/triggers"
  (cd "$root" && find usr -type f -exec md5sum {} + | sort -k2 >DEBIAN/md5sums)
  # As with Debian's own tools, the maintainer is whoever builds it.
  cat >"$root/DEBIAN/control" <<END
Package: manaq
Version: $version
Architecture: $architecture
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@$(uname -n)}>
Section: net
Priority: optional
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: $drivers, ${depends#shlibs:Depends=}
Recommends: libibverbs-dev
Description: poll-mode RDMA driver for MANA, with a software adapter
 The library, its headers and its programs. It has not run on MANA hardware.
END
  local package=$PWD/$folder/manaq_${version}_$architecture.deb
  dpkg-deb --root-owner-group --build "$root" "$package" >&2
  echo "$package"
}
