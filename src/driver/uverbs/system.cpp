#include "driver/uverbs/system.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>
#include <unistd.h>

namespace manaq::driver::uverbs {

Descriptor System::open(const std::filesystem::path& node, int flags) {
  return Descriptor(::open(node.c_str(), O_RDWR | O_CLOEXEC | flags));
}

bool System::ioctl(int file, ib_uverbs_ioctl_hdr& header) {
  return ::ioctl(file, RDMA_VERBS_IOCTL, &header) == 0;
}

bool System::write(int file, std::span<const std::byte> command) {
  return ::write(file, command.data(), command.size()) >= 0;
}

}  // namespace manaq::driver::uverbs
