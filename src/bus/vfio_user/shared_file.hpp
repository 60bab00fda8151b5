#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "bus/address_allocator.hpp"
#include "bus/pages.hpp"

namespace manaq::bus::vfio_user {

// Memory that the server can map: parts of one file, which grows and is sealed against shrinking.
// Any thread may use it. Its pages share in owning it.
class SharedFile : public std::enable_shared_from_this<SharedFile>, Immovable {
 public:
  SharedFile();

  [[nodiscard]] Pages allocate(std::size_t bytes);
  // Where the pages lie in the file, if they are all of one allocation.
  [[nodiscard]] std::optional<std::uint64_t> offset_of(std::span<const std::byte> pages);
  [[nodiscard]] const Descriptor& descriptor() const noexcept { return file_; }

  // Puts all allocations out of the server's reach. They keep their addresses and their contents.
  void withdraw() noexcept;

 private:
  class Part;

  void grow_to(std::uint64_t bytes);

  Descriptor file_;
  AddressAllocator offsets_;
  std::mutex mutex_;
  std::uint64_t file_bytes_ = 0;
  std::map<std::byte*, Extent, std::greater<>> parts_;
};

}  // namespace manaq::bus::vfio_user
