#pragma once

#include <cstdint>

#include "nvmf/nbd/disk.hpp"
#include "nvmf/nbd/stream.hpp"

namespace manaq::nbd {

// What a client has been told. It holds for as long as the connection lasts.
struct Export {
  std::uint64_t size = 0;
  bool is_read_only = false;
};

// The fixed newstyle handshake, for one export whose name is empty. Throws Stream::Ended.
Task<Export> negotiate(Stream& stream, const Disk& disk);

}  // namespace manaq::nbd
