#include <utility>

#include "manaq/nvmf_initiator.hpp"
#include "nvmf/host/path.hpp"
#include "nvmf/host/session.hpp"
#include "nvmf/names.hpp"

namespace manaq::nvmf {

std::string default_host_nqn(const Device& device) { return default_host_nqn(device.mac()); }

std::string default_host_nqn(const MacAddress& mac) {
  return "nqn.2014-08.org.nvmexpress:uuid:" + uuid_for(mac.to_string()).to_string();
}

Task<Initiator> Initiator::connect(Worker& worker, Endpoint target, std::string nqn,
                                   InitiatorOptions options) {
  return connect_to(worker, {target}, std::move(nqn), std::move(options));
}

Task<Initiator> Initiator::connect(Worker& worker, std::span<const Endpoint> paths, std::string nqn,
                                   InitiatorOptions options) {
  return connect_to(worker, {paths.begin(), paths.end()}, std::move(nqn), std::move(options));
}

Task<Initiator> Initiator::connect_to(Worker& worker, std::vector<Endpoint> paths, std::string nqn,
                                      InitiatorOptions options) {
  const auto group =
      std::make_shared<host::Group>(host::Terms(worker.device(), paths, std::move(nqn), options));
  const auto session = std::make_shared<host::Session>(worker, group);
  host::Session::start(session);
  Initiator initiator(session);
  for (std::size_t path = 0; path < paths.size(); ++path)
    worker.spawn(host::Path::run(std::make_shared<host::Path>(worker, group, path)));
  co_await session->await_paths();
  co_return initiator;
}

Task<Initiator> Initiator::join(Worker& worker, InitiatorGroup group) {
  const auto session = std::make_shared<host::Session>(worker, group.group_);
  host::Session::start(session);
  Initiator initiator(session);
  co_await session->await_paths();
  co_return initiator;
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

InitiatorGroup Initiator::group() const { return InitiatorGroup(session_->group()); }

std::vector<PathInfo> Initiator::paths() const { return session_->paths(); }

const SubsystemInfo& Initiator::subsystem() const noexcept {
  return session_->namespaces().subsystem();
}

const NamespaceInfo& Initiator::find(std::uint32_t namespace_id) const {
  return session_->namespaces().find(namespace_id);
}

Task<std::vector<NamespaceChange>> Initiator::next_changes() {
  return host::Session::next_changes(session_);
}

void Initiator::adopt(const NamespaceChange& change) { session_->adopt(change); }

Task<> Initiator::read(std::uint32_t namespace_id, std::uint64_t offset, Buffer into) {
  return session_->perform({Opcode::read, false, namespace_id, offset}, std::move(into));
}

Task<> Initiator::write(std::uint32_t namespace_id, std::uint64_t offset, Buffer from,
                        WriteOptions options) {
  return session_->perform({Opcode::write, options.fua, namespace_id, offset}, std::move(from));
}

Task<> Initiator::readv(std::uint32_t namespace_id, std::uint64_t offset,
                        std::span<const Segment> into) {
  return session_->perform({Opcode::read, false, namespace_id, offset}, Buffer(), into);
}

Task<> Initiator::writev(std::uint32_t namespace_id, std::uint64_t offset,
                         std::span<const Segment> from, WriteOptions options) {
  return session_->perform({Opcode::write, options.fua, namespace_id, offset}, Buffer(), from);
}

Task<> Initiator::write_zeroes(std::uint32_t namespace_id, std::uint64_t offset,
                               std::uint64_t bytes, WriteOptions options) {
  return session_->perform({Opcode::write_zeroes, options.fua, namespace_id, offset, bytes});
}

Task<> Initiator::deallocate(std::uint32_t namespace_id, std::uint64_t offset,
                             std::uint64_t bytes) {
  return session_->perform({Opcode::manage_dataset, false, namespace_id, offset, bytes});
}

Task<> Initiator::flush(std::uint32_t namespace_id) { return session_->flush(namespace_id); }

std::uint64_t Initiator::lost_caches(std::uint32_t namespace_id) const {
  return session_->namespaces().space_of(namespace_id).ledger->losses();
}

Task<> Initiator::disconnect() { return host::Session::disconnect(session_); }

std::uint64_t Initiator::reconnects() const noexcept { return session_->reconnects(); }

}  // namespace manaq::nvmf
