#include "bus/vfio/group.hpp"

#include <fcntl.h>
#include <linux/vfio.h>
#include <sys/ioctl.h>

#include <cerrno>

#include "base/fail.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {
namespace {

Descriptor open_node(const std::string& node) {
  const std::string action = "open " + node;
  if (Descriptor file(open(node.c_str(), O_RDWR | O_CLOEXEC)); file) return file;
  if (errno == EACCES || errno == EPERM) {
    fail_in_kernel(action, "run as root; in a container, pass that device in");
  }
  if (errno != EBUSY) fail_in_kernel(action);
  throw Error(std::errc::device_or_resource_busy,
              {.action = action,
               .cause = "the device is in use, by this process or another",
               .remedy = fmt::format("close it there; `fuser -v {}` names the process", node)});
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

}  // namespace

Group::Group(const IommuGroup& group)
    : container_(open_node("/dev/vfio/vfio")), group_(open_node(group.node())) {
  const int container = container_.get();
  if (ioctl(group_.get(), VFIO_GROUP_SET_CONTAINER, &container) != 0) {
    fail_in_kernel("take over " + group.node(),
                   "see that no other driver holds a device of that IOMMU group");
  }
  choose_iommu(container, group);
}

Descriptor Group::open_device(const std::string& address) const {
  Descriptor device(ioctl(group_.get(), VFIO_GROUP_GET_DEVICE_FD, address.c_str()));
  if (!device) fail_in_kernel("open the PCI function " + address);
  return device;
}

}  // namespace manaq::bus::vfio
