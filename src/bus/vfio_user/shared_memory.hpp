#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "bus/vfio_user/shared_file.hpp"

namespace manaq::bus::vfio_user {

// The files that one connection shares with its server: its own, and those of earlier connections
// whose pages it maps. A file is with one server at a time, since withdrawing it from one would cut
// another off from its pages. Any thread may use it.
class SharedMemory : Immovable {
 public:
  struct Place {
    std::shared_ptr<SharedFile> file;
    std::uint64_t offset;
  };

  ~SharedMemory() { pass_on(); }

  [[nodiscard]] Pages allocate(std::size_t bytes);
  // None unless the pages are all of one allocation, in a file that this has or can take over.
  [[nodiscard]] std::optional<Place> find(std::span<const std::byte> pages);

  // One of these ends the sharing. If the server does no more DMA, the files are left to later
  // connections. If it may, their pages become private memory.
  void pass_on() noexcept;
  void withdraw() noexcept;

 private:
  bool is_withdrawn_ = false;
  std::shared_ptr<SharedFile> own_ = std::make_shared<SharedFile>();
  std::vector<std::shared_ptr<SharedFile>> files_{own_};  // empty once the sharing has ended
};

}  // namespace manaq::bus::vfio_user
