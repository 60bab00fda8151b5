#pragma once

#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <string_view>

#include "base/immovable.hpp"
#include "fuzz/input.hpp"

namespace manaq::fuzz {

// One parser, and the state behind it. It keeps only what is slow to set up from input to input.
class Target : Immovable {
 public:
  virtual ~Target() = default;
  // Throws if an invariant does not hold. The EAL must be running.
  virtual void run(Input& input) = 0;
};

using Factory = std::unique_ptr<Target> (*)();
// By name, which is also that of the target's file in corpus/.
const std::map<std::string, Factory>& targets();

// Not an Error, so that nothing takes it for a refusal.
inline void ensure(bool holds, std::string_view invariant) {
  if (!holds) throw std::logic_error("this does not hold: " + std::string(invariant));
}

// What the driver and the adapter tell each other.
enum class Message : std::uint8_t { command, response, wqe, entry };

std::unique_ptr<Target> frames();
std::unique_ptr<Target> ring();
std::unique_ptr<Target> hellos();
std::unique_ptr<Target> served_link();
std::unique_ptr<Target> udp_datagrams();
std::unique_ptr<Target> kernel_replies();
std::unique_ptr<Target> neighbours();
std::unique_ptr<Target> interface(Message damaged);
std::unique_ptr<Target> vfio_user();
std::unique_ptr<Target> vfio_user_replies();
std::unique_ptr<Target> connection_manager();
std::unique_ptr<Target> nvme();
std::unique_ptr<Target> dhchap();
std::unique_ptr<Target> nbd_requests();
std::unique_ptr<Target> smc_messages();
std::unique_ptr<Target> smc_syns();
std::unique_ptr<Target> shell();
std::unique_ptr<Target> attach();

}  // namespace manaq::fuzz
