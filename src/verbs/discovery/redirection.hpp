#pragma once

#include <cstdint>
#include <string>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"

namespace manaq::verbs::sysfs {

// What a call does with its path.
enum class Use : std::uint8_t { inspects, lists, reads, writes };

// Where one call of the program's goes. Any path but the device's is left as it is, with no lock
// and no allocation, so the call stays safe in a signal handler.
//
// Opening the device takes an address and starts threads, which a shell or `mpirun` that only looks
// around should be spared. So only a live file's contents and a live folder open it.
class Redirection : Immovable {
 public:
  // `folder` is that of a relative path, as for `openat`.
  Redirection(int folder, const char* path, Use use) noexcept;
  // Keeps `errno`.
  ~Redirection();

  // If not 0, the call must fail with it.
  [[nodiscard]] int error() const noexcept { return error_; }
  [[nodiscard]] bool is_changed() const noexcept { return !instead_.empty(); }
  // A live file is reached through a link in /proc.
  [[nodiscard]] bool is_live() const noexcept { return bool(live_file_); }
  [[nodiscard]] const char* path() const noexcept {
    return is_changed() ? instead_.c_str() : given_;
  }

 private:
  void lead_into_tree(const std::string& path, Use use);

  const char* given_;
  std::string instead_;
  Descriptor live_file_;
  int error_ = 0;
};

}  // namespace manaq::verbs::sysfs
