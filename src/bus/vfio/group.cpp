#include "bus/vfio/group.hpp"

#include <fcntl.h>
#include <linux/vfio.h>
#include <rte_vfio.h>
#include <sys/ioctl.h>

#include <cerrno>
#include <mutex>

#include "base/fail.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {
namespace {

// DPDK's table of containers has no lock.
std::unique_lock<std::mutex> lock_dpdk() {
  static std::mutex mutex;
  return std::unique_lock(mutex);
}

// DPDK tells only its log why it cannot open a node, so this asks the kernel first.
void require_openable(const std::string& node) {
  const std::string action = "open " + node;
  if (Descriptor(open(node.c_str(), O_RDWR | O_CLOEXEC))) return;
  if (errno == EACCES || errno == EPERM) {
    fail_in_kernel(action, "run as root; in a container, pass that device in");
  }
  if (errno != EBUSY) fail_in_kernel(action);
  throw Error(std::errc::device_or_resource_busy,
              {.action = action,
               .cause = "the device is in use, by this process or another",
               .remedy = fmt::format("close it there; `fuser -v {}` names the process", node)});
}

// A program that this one starts must not keep the device in use.
int keep_from_children(int fd, const std::string& node) {
  if (fd >= 0 && fcntl(fd, F_SETFD, FD_CLOEXEC) == 0) return fd;
  throw Error(std::errc::io_error,
              {.action = "open " + node,
               .cause = "DPDK fails to, as its log says",
               .remedy = "see that the module vfio_iommu_type1 is loaded, if there is an IOMMU"});
}

void choose_iommu(int container, const IommuGroup& group) {
  const std::string action = "set up DMA for " + group.node();
  const unsigned long type = group.has_iommu ? VFIO_TYPE1v2_IOMMU : VFIO_NOIOMMU_IOMMU;
  if (ioctl(container, VFIO_SET_IOMMU, type) == 0) return;
  if (!group.has_iommu) fail_in_kernel(action);
  if (errno == EPERM) {
    fail_in_kernel(action,
                   "turn on the IOMMU's interrupt remapping, or set "
                   "vfio_iommu_type1.allow_unsafe_interrupts=1");
  }
  fail_in_kernel(action, "as root, run `modprobe vfio_iommu_type1`; and see what `dmesg` says");
}

int create_container() {
  const std::string node = "/dev/vfio/vfio";
  const auto lock = lock_dpdk();
  require_openable(node);
  return keep_from_children(rte_vfio_container_create(), node);
}

}  // namespace

Group::Container::Container() : fd_(create_container()) {}

Group::Container::~Container() {
  const auto lock = lock_dpdk();
  rte_vfio_container_destroy(fd_);
}

int Group::Container::bind(const IommuGroup& group) const {
  const auto lock = lock_dpdk();
  require_openable(group.node());
  return keep_from_children(rte_vfio_container_group_bind(fd_, group.number), group.node());
}

Group::Group(const IommuGroup& group) : group_(container_.bind(group)) {
  const int container = container_.get();
  if (ioctl(group_, VFIO_GROUP_SET_CONTAINER, &container) != 0) {
    fail_in_kernel("take over " + group.node(),
                   "see that no other driver holds a device of that IOMMU group");
  }
  choose_iommu(container, group);
}

Descriptor Group::open_device(const std::string& address) const {
  Descriptor device(ioctl(group_, VFIO_GROUP_GET_DEVICE_FD, address.c_str()));
  if (!device) fail_in_kernel("open the PCI function " + address);
  return device;
}

}  // namespace manaq::bus::vfio
