#pragma once

#include <sys/stat.h>

#include <string>

#include "common/descriptor.hpp"

namespace manaq::nbd {

// A listening Unix socket for its owner alone, whose name goes away with this object.
class SocketFile {
 public:
  // Replaces a socket on which nobody listens, and nothing else. Throws Error.
  explicit SocketFile(std::string path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  [[nodiscard]] int get() const noexcept { return socket_.get(); }

 private:
  std::string path_;
  app::Descriptor socket_;
  struct stat made_ = {};
};

}  // namespace manaq::nbd
