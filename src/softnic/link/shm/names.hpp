#pragma once

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/config.hpp"
#include "softnic/link/shm/process_socket.hpp"

namespace manaq::softnic {

// The names of one user's local link. Each is a listening socket, so one process at a time has it,
// and it is free again however that ends. They are abstract, or files in the folder that
// `port.socket` names. All calls throw Error.
class Names : Immovable {
 public:
  // It must not outlive its Names.
  class Held : Immovable {
   public:
    Held(ProcessSocket socket, std::string file) noexcept;
    ~Held();

    [[nodiscard]] const ProcessSocket& socket() const noexcept { return socket_; }

   private:
    ProcessSocket socket_;
    std::string file_;  // empty for an abstract name
    pid_t process_;
  };

  struct Call {
    enum class Answer : std::uint8_t {
      connected,  // to a process of this user
      busy,       // too many calls wait
      nobody,     // or another user, who counts for nothing
    };

    Answer answer;
    ProcessSocket socket = {};
    pid_t process = 0;  // 0 if it cannot be told, as from another PID namespace
  };

  explicit Names(const PortConfig& config);

  [[nodiscard]] const std::string& link() const noexcept { return link_; }
  // Null if someone has it.
  [[nodiscard]] std::unique_ptr<Held> take(std::string_view name) const;
  [[nodiscard]] Call call(std::string_view name) const;
  // For a name that could not be taken. It allows for a holder that does not listen yet.
  [[nodiscard]] Call call_holder(std::string_view name) const;

 private:
  [[nodiscard]] Descriptor lock_folder() const noexcept;

  std::string link_;
  Descriptor folder_;
  std::string prefix_;
};

}  // namespace manaq::softnic
