#!/bin/busybox sh
# shellcheck shell=dash
# A guest's first process. It moves into the shared tree, and hands over to serve.sh.
[ -r /proc/cmdline ] || [ $$ != 1 ] || /bin/busybox mount -t proc proc /proc
/bin/busybox grep -qw manaq_lab_guest /proc/cmdline || exit 1
set -e
/bin/busybox --install -s /bin

for module in /*.ko; do
  [ ! -f "$module" ] || insmod "$module"
done
share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
system_folders() {
  mount -t devtmpfs dev dev
  mount -t proc proc proc
  mount -t sysfs sys sys
}

share root /root ro,cache=loose
cd /root
share jobs jobs cache=mmap
# DPDK refuses plug-ins below a folder that anyone may write.
for folder in tmp run host; do mount -t tmpfs -o mode=755 "$folder" "$folder"; done
system_folders
ln -s /proc/self/fd dev/fd

# Programs that need the host's libraries run under `chroot /host`.
cd host
mkdir -p usr build dev proc sys var/run
share usr usr ro,cache=loose
share build build ro,cache=loose
for folder in bin sbin lib lib64; do ln -s "usr/$folder" "$folder"; done
system_folders

export PATH=/usr/sbin:/usr/bin
exec switch_root /root /usr/bin/bash /jobs/serve.sh
