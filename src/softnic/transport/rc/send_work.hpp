#pragma once

#include <bit>
#include <cstdint>

#include "base/psn.hpp"
#include "hw/extensions.hpp"
#include "hw/faults.hpp"
#include "softnic/memory/keys.hpp"
#include "softnic/queues/rings.hpp"
#include "softnic/transport/tx_packet.hpp"
#include "wire/headers.hpp"

namespace manaq::softnic {

// The start of a send WQE.
struct SendPlace {
  std::uint32_t position = 0;
  Psn psn;
};

// A send WQE of an RC queue pair, checked.
struct SendWork {
  hw::SendWqe wqe;  // with the fence of verbs where generation 0 has it
  WqeExtent extent;
  hw::Opcode opcode;
  std::uint32_t length;
  std::uint32_t packets;

  [[nodiscard]] bool is_atomic() const noexcept { return opcode >= hw::extension::kCompareSwap; }
  // Whether it has a scatter list in the read queue.
  [[nodiscard]] bool is_rd_atomic() const noexcept { return opcode >= hw::Opcode::read; }
  [[nodiscard]] bool is_direct() const noexcept {
    return hw::wqe::DirectList::of(wqe.header.shape) != 0;
  }
  [[nodiscard]] bool is_fenced() const noexcept { return hw::send::Fence::of(wqe.control) != 0; }
  [[nodiscard]] bool is_write() const noexcept { return opcode >= hw::Opcode::write; }
  [[nodiscard]] bool has_immediate() const noexcept {
    return opcode == hw::Opcode::send_imm || opcode == hw::Opcode::write_imm;
  }
  [[nodiscard]] bool solicits() const noexcept {
    return hw::send::Solicited::of(wqe.control) != 0 && opcode != hw::Opcode::write;
  }

  // Of a packet of a SEND or a WRITE.
  [[nodiscard]] wire::Opcode data_opcode(bool first, bool last) const noexcept {
    if (last && opcode == hw::Opcode::send_invalidate)
      return first ? wire::send_only_invalidate : wire::send_last_invalidate;
    return wire::data_opcode(is_write() ? wire::write_first : wire::send_first, first, last,
                             has_immediate());
  }
  [[nodiscard]] wire::Opcode request_opcode() const noexcept {
    if (!is_atomic()) return wire::read_request;
    return opcode == hw::extension::kFetchAdd ? wire::fetch_add : wire::compare_swap;
  }

  // The immediate, or the key to invalidate.
  [[nodiscard]] rte_be32_t trailer() const noexcept {
    if (!is_write()) return swap32(wqe.operands[0]);
    return swap32(extension().immediate);
  }
  // Only of an extra-large OOB.
  [[nodiscard]] hw::SendWqeExtension extension() const noexcept {
    return load<hw::SendWqeExtension>(extent.list.ring->at(extent.list.position - hw::kSgeBytes));
  }
  [[nodiscard]] std::uint64_t remote_address() const noexcept {
    return std::rotl(load<std::uint64_t>(bytes_of(wqe.operands).data()), 32);
  }
  [[nodiscard]] wire::Reth reth(std::uint32_t offset, std::uint32_t bytes) const noexcept {
    // Linux's rxe remembers an empty READ under key 0, and knows its repeat by that.
    return {swap64(remote_address() + offset), bytes != 0 ? swap32(wqe.operands[2]) : 0,
            swap32(bytes)};
  }
  [[nodiscard]] wire::AtomicEth atomic_eth() const noexcept {
    const auto operands = std::bit_cast<hw::extension::AtomicOperands>(extent.list[0]);
    return {swap64(remote_address()), swap32(wqe.operands[2]), swap64(operands.swap_or_add),
            swap64(operands.compare)};
  }

  [[nodiscard]] AccessError check_payload(const Memory& memory) const noexcept {
    return is_direct() ? AccessError::none : memory.check(extent.list, hw::local_read);
  }
  [[nodiscard]] AccessError fill(TxPacket& tx, const Memory& memory,
                                 std::uint32_t offset) const noexcept {
    if (!is_direct()) return tx.fill(memory, extent.list, hw::local_read, offset);
    extent.list.read_direct(offset, tx.payload);
    return AccessError::none;
  }
};

}  // namespace manaq::softnic
