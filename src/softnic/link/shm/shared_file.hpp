#pragma once

#include <cstddef>
#include <cstdint>

#include "base/descriptor.hpp"
#include "bus/pages.hpp"

namespace manaq::softnic {

// Memory for another process. It is sealed, so that nobody can shrink it under a mapping, and a
// forked child does not get it.
struct SharedFile {
  enum class Access : std::uint8_t { read, read_write };

  // Zeroed. `others` is what all may do but this mapping. Throws Error.
  [[nodiscard]] static SharedFile create(const char* name, std::size_t bytes, Access others);
  // Throws Error, with `protocol_error` unless the file is one of those, of that size.
  [[nodiscard]] static bus::Pages map(const Descriptor& file, std::size_t bytes, Access access);

  Descriptor file;
  bus::Pages pages;
};

}  // namespace manaq::softnic
