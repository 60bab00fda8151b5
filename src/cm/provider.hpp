#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

// What stands behind a Manager, whose header says what each call does.
class Provider : Immovable {
 public:
  virtual ~Provider() = default;

  [[nodiscard]] virtual Id listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                                  IpVersions versions) = 0;
  [[nodiscard]] virtual Id resolve(const IpAddress& local, const IpAddress& peer) = 0;
  [[nodiscard]] virtual Id connect(Path path, const Offer& offer) = 0;
  [[nodiscard]] virtual std::optional<IpAddress> find_listener(const Endpoint& where,
                                                               PortSpace space) const = 0;
  [[nodiscard]] virtual ibv_qp_attr attributes(Id id) = 0;
  [[nodiscard]] virtual Endpoint local(Id id) = 0;
  virtual void accept(Id id, const Offer& offer) = 0;
  virtual void reject(Id id, std::span<const std::byte> data, Reason reason) = 0;
  virtual void establish(Id id) = 0;
  virtual void disconnect(Id id) = 0;
  virtual void release(Id id) = 0;

  [[nodiscard]] virtual std::optional<Event> poll(Instant now) = 0;
  [[nodiscard]] virtual std::optional<Instant> arm() noexcept = 0;
  [[nodiscard]] virtual bool busy() const noexcept = 0;
  [[nodiscard]] virtual bool sending() const noexcept = 0;
  [[nodiscard]] virtual Counters counters() const = 0;
};

}  // namespace manaq::cm
