#pragma once

#include <optional>

#include "base/immovable.hpp"
#include "softnic/server/client.hpp"
#include "softnic/server/client_memory.hpp"
#include "softnic/server/link_service.hpp"
#include "softnic/server/pci_function.hpp"

namespace manaq::softnic {

// One client's use of the function. When it ends, nothing of the client is left.
//
// A request that is denied gets an error in reply. A client that breaks the protocol makes these
// throw Error, and the session must then end.
class Session : Immovable {
 public:
  Session(PciFunction& pci, vfio_user::Connection connection, const vfio_user::Message& greeting);
  ~Session();

  // Carries out some of the commands that have come.
  void serve();

  [[nodiscard]] const Client& client() const noexcept { return client_; }

 private:
  void execute(vfio_user::Message& command);
  void dispatch(vfio_user::Message& command);
  void set_irqs(vfio_user::Message& command);
  void read_region(const vfio_user::Message& command);
  void write_region(const vfio_user::Message& command);
  void write_regions(const vfio_user::Message& command);
  void reply(const vfio_user::Message& command, const vfio_user::Payload& payload = {}) const;

  PciFunction& pci_;
  Client client_;
  ClientMemory memory_;
  std::optional<LinkService> link_;  // on the UDP link
};

}  // namespace manaq::softnic
