#include "driver/objects/memory_keys.hpp"

#include <algorithm>
#include <bit>
#include <numeric>
#include <utility>

#include "base/fail.hpp"
#include "driver/queues/page_list.hpp"

namespace manaq::driver {
namespace {

[[noreturn]] void fail_unsupported(const char* action, const char* cause) {
  throw Error(std::errc::operation_not_supported,
              {.action = action, .cause = cause, .remedy = "register a MemoryRegion instead"});
}

ControlPlane::KeyKind window_kind(const ProtectionDomain& domain, ibv_mw_type type) {
  constexpr const char* kAction = "create a memory window";
  if (domain.device().limits().max_mw == 0)
    fail_unsupported(kAction, "the device binds no windows");
  if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2)
    fail_invalid({.action = kAction, .cause = "its type is neither 1 nor 2"});
  using enum ControlPlane::KeyKind;
  return type == IBV_MW_TYPE_1 ? window_type_1 : window_type_2;
}

std::uint32_t checked_pages(const ProtectionDomain& domain, std::uint32_t pages) {
  constexpr const char* kAction = "create a fast region";
  const std::uint32_t limit = domain.device().limits().max_fast_reg_pages;
  if (limit == 0) fail_unsupported(kAction, "the device has no fast registration");
  if (pages == 0 || pages > limit) {
    fail_invalid({.action = kAction,
                  .cause = fmt::format("{} pages are not between 1 and {}", pages, limit)});
  }
  return pages;
}

// Sattolo's shuffle.
std::array<std::uint8_t, 256> random_cycle(const Random& source) {
  using Half = std::array<std::uint16_t, 128>;
  const auto random = std::bit_cast<std::array<std::uint16_t, 256>>(
      std::array{source.next<Half>(), source.next<Half>()});
  std::array<std::uint8_t, 256> successors{};
  std::iota(successors.begin(), successors.end(), 0);
  for (std::size_t i = successors.size() - 1; i != 0; --i)
    std::swap(successors[i], successors[random[i] % i]);
  return successors;
}

[[noreturn]] void refuse_pieces(const std::string& cause) {
  fail_invalid({.action = "prepare a fast registration", .cause = cause});
}

}  // namespace

ChangingKey::ChangingKey(std::shared_ptr<ProtectionDomain> domain, ControlPlane::KeyKind kind,
                         std::uint32_t pages)
    : domain_(std::move(domain)),
      share_(domain_->device().quotas().mrs),
      successors_(random_cycle(domain_->device().control().random())),
      key_(domain_->device().control().create_key(domain_->created(), kind, pages)),
      remote_{.rkey = key_->rkey} {}

SendRequest ChangingKey::next(ibv_wr_opcode opcode, std::uint64_t address,
                              const ibv_sge& sge) noexcept {
  const std::uint32_t variant = hw::KeyVariant::of(remote_.rkey);
  remote_ = {address, remote_.rkey - variant + successors_[variant]};
  sge_ = sge;
  return {.sges = {&sge_, 1}, .opcode = opcode, .remote = remote_};
}

MemoryWindow::MemoryWindow(const std::shared_ptr<ProtectionDomain>& domain, ibv_mw_type type)
    : ChangingKey(domain, window_kind(*domain, type), 0) {}

SendRequest MemoryWindow::binding(const ibv_sge& part, unsigned access) noexcept {
  SendRequest request =
      next(IBV_WR_BIND_MW, (access & IBV_ACCESS_ZERO_BASED) != 0 ? 0 : part.addr, part);
  request.access = access;
  return request;
}

FastRegion::FastRegion(const std::shared_ptr<ProtectionDomain>& domain, std::uint32_t max_pages)
    : FastRegionMemory{domain, {domain->device().control().dma(), kPageBytes}},
      ChangingKey(domain, ControlPlane::KeyKind::fast_region, checked_pages(*domain, max_pages)),
      max_pages_(max_pages),
      list_{.addr = page_list.bus_address(page_list.bytes()),
            .length = 0,
            .lkey = domain->bus_address_key()} {}

std::uint64_t FastRegion::check(const MemoryRegion& memory, std::span<const ibv_sge> pieces,
                                unsigned access) const {
  if (&memory.domain() != owner.get()) refuse_pieces("the memory is in another domain");
  if ((access & ~memory.access() & IBV_ACCESS_LOCAL_WRITE) != 0)
    refuse_pieces("the memory was registered without IBV_ACCESS_LOCAL_WRITE");
  if ((access & IBV_ACCESS_MW_BIND) != 0) refuse_pieces("no window can be bound to a fast region");
  std::uint64_t bytes = 0;
  for (const ibv_sge& piece : pieces) {
    const std::uint64_t offset = piece.addr - memory.iova();
    if (piece.length == 0 || offset > memory.bytes().size() ||
        piece.length > memory.bytes().size() - offset)
      refuse_pieces(fmt::format("piece {} is empty, or not in the region", &piece - pieces.data()));
    if (bytes != 0 && (piece.addr | (pieces[0].addr + bytes)) % kPageBytes != 0) {
      refuse_pieces(fmt::format("piece {} and the one before it do not meet at the edges of pages",
                                &piece - pieces.data()));
    }
    bytes += piece.length;
  }
  check_registration(owner->device().limits(), bytes, access);
  const std::uint64_t pages =
      round_up(pieces[0].addr % kPageBytes + bytes, kPageBytes) / kPageBytes;
  if (pages > max_pages_)
    refuse_pieces(fmt::format("it takes {} pages, and the region has {}", pages, max_pages_));
  return bytes;
}

SendRequest FastRegion::registration(const std::shared_ptr<MemoryRegion>& memory,
                                     std::span<const ibv_sge> pieces, unsigned access) {
  const std::uint64_t bytes = check(*memory, pieces, access);
  queues::PageList list(page_list.bytes());
  for (const ibv_sge& piece : pieces) {
    const auto part = memory->bytes().subspan(piece.addr - memory->iova(), piece.length);
    memory->memory().for_each_run(part, [&](const bus::Extent& run) {
      for (auto page = round_down(run.address, kPageBytes); page < run.address + run.bytes;
           page += kPageBytes)
        list.add(page);
    });
  }
  list_.length = list.finish(pieces[0].addr, bytes, access);
  if (std::ranges::find(pinned, memory) == pinned.end()) pinned.push_back(memory);
  return next(kWrRegisterMemory, pieces[0].addr, list_);
}

}  // namespace manaq::driver
