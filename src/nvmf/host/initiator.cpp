#include <utility>

#include "manaq/nvmf_initiator.hpp"
#include "nvmf/host/session.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf {

std::string default_host_nqn(const Device& device) { return default_host_nqn(device.mac()); }

std::string default_host_nqn(const MacAddress& mac) {
  return "nqn.2014-08.org.nvmexpress:uuid:" + uuid_for(mac.to_string()).to_string();
}

Task<Initiator> Initiator::connect(Worker& worker, Endpoint target, std::string nqn,
                                   InitiatorOptions options) {
  const auto session = std::make_shared<host::Session>(
      worker, host::Terms(worker.device(), target, std::move(nqn), options));
  co_await host::Session::open(session);
  co_return Initiator(session);
}

Initiator& Initiator::operator=(Initiator&& other) noexcept {
  if (this != &other) {
    const Initiator old(std::exchange(session_, std::move(other.session_)));
  }
  return *this;
}

Initiator::~Initiator() {
  if (session_ != nullptr) session_->abort();
}

const SubsystemInfo& Initiator::subsystem() const noexcept { return session_->info(); }

const NamespaceInfo& Initiator::find(std::uint32_t namespace_id) const {
  return session_->find(namespace_id);
}

Task<> Initiator::read(std::uint32_t namespace_id, std::uint64_t offset, Buffer into) {
  const host::Order order{Opcode::read, false, namespace_id, offset, into.size()};
  return session_->perform(order, std::move(into));
}

Task<> Initiator::write(std::uint32_t namespace_id, std::uint64_t offset, Buffer from,
                        WriteOptions options) {
  const host::Order order{Opcode::write, options.fua, namespace_id, offset, from.size()};
  return session_->perform(order, std::move(from));
}

Task<> Initiator::write_zeroes(std::uint32_t namespace_id, std::uint64_t offset,
                               std::uint64_t bytes, WriteOptions options) {
  return session_->perform({Opcode::write_zeroes, options.fua, namespace_id, offset, bytes}, {});
}

Task<> Initiator::deallocate(std::uint32_t namespace_id, std::uint64_t offset,
                             std::uint64_t bytes) {
  return session_->perform({Opcode::manage_dataset, false, namespace_id, offset, bytes}, {});
}

Task<> Initiator::flush(std::uint32_t namespace_id) { return session_->flush(namespace_id); }

Task<> Initiator::disconnect() { return host::Session::disconnect(session_); }

std::uint64_t Initiator::reconnects() const noexcept { return session_->reconnects(); }

}  // namespace manaq::nvmf
