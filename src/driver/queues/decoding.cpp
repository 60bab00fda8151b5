#include "driver/queues/decoding.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <string_view>

#include "driver/queues/status.hpp"
#include "hw/extensions.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {
namespace {

using inspect::Fields;

std::string in_hex(std::uint64_t value) { return fmt::format("{:#x}", value); }

std::string opcode_name(hw::Opcode opcode) {
  using enum hw::Opcode;
  if (opcode == hw::extension::kCompareSwap) return "compare_swap";
  if (opcode == hw::extension::kFetchAdd) return "fetch_add";
  if (opcode == hw::extension::kBindWindow) return "bind_window";
  switch (opcode) {
    case ud_send: return "ud_send";
    case ud_send_imm: return "ud_send_imm";
    case send: return "send";
    case send_imm: return "send_imm";
    case send_invalidate: return "send_invalidate";
    case write: return "write";
    case write_imm: return "write_imm";
    case read: return "read";
    case register_memory: return "register_memory";
    case invalidate: return "invalidate";
  }
  return in_hex(raw(opcode));
}

std::string cqe_type_name(hw::CqeType type) {
  using enum hw::CqeType;
  switch (type) {
    case nothing: return "nothing";
    case ud: return "ud";
    case ud_imm: return "ud_imm";
    case send: return "send";
    case send_imm: return "send_imm";
    case send_invalidate: return "send_invalidate";
    case write_imm: return "write_imm";
    case acknowledged: return "acknowledged";
    case memory_done: return "memory_done";
    case error: return "error";
  }
  return in_hex(raw(type));
}

std::string flag_names(const hw::SendWqe& wqe) {
  std::vector<std::string_view> names;
  const auto add = [&](std::uint32_t bit, std::string_view name) {
    if (bit != 0) names.push_back(name);
  };
  add(hw::send::Signalled::of(wqe.control), "signalled");
  add(hw::send::Solicited::of(wqe.control), "solicited");
  add(hw::send::Fence::of(wqe.control) | hw::wqe::Fence::of(wqe.header.shape), "fence");
  add(hw::wqe::DirectList::of(wqe.header.shape), "inline");
  add(hw::wqe::Generation::of(wqe.header.padding), "fixed");
  return names.empty() ? "none" : fmt::to_string(fmt::join(names, ","));
}

// The slots that carry something, of those that lie within the WQE.
struct SlotRange {
  SlotRange(const hw::WqeHeader& header, std::uint32_t start, std::uint32_t end) noexcept
      : position(start + hw::list_offset(static_cast<hw::OobSize>(hw::wqe::Oob::of(header.shape)))),
        count(std::min({hw::wqe::Slots::of(header.shape) - hw::wqe::PadSlots::of(header.padding),
                        (end - position) / hw::kSgeBytes, hw::kMaxSendWqeBytes / hw::kSgeBytes})) {}

  std::uint32_t position;
  std::uint32_t count;
};

void add_sges(Fields& fields, const WqeRing& ring, SlotRange slots) {
  for (std::uint32_t i = 0; i < slots.count; ++i) {
    const auto sge = ring.at<hw::Sge>(slots.position + i * hw::kSgeBytes);
    const std::string name = fmt::format("sge{}", i);
    if (sge.address == hw::kDummySge.address && sge.length == 0) {
      fields.push_back({name, "dummy"});
      continue;
    }
    fields.push_back({name + "_address", in_hex(sge.address)});
    fields.push_back({name + "_lkey", in_hex(sge.key)});
    fields.push_back({name + "_length", sge.length});
  }
}

void add_inline_data(Fields& fields, const WqeRing& ring, SlotRange slots, std::uint32_t last) {
  if (slots.count == 0) return;
  const std::uint32_t length = (slots.count - 1) * hw::kSgeBytes + std::min(last, hw::kSgeBytes);
  std::string digits;
  for (std::uint32_t i = 0; i < length; ++i)
    digits += fmt::format("{:02x}", ring.at<std::uint8_t>(slots.position + i));
  fields.push_back({"inline_length", length});
  fields.push_back({"inline_data", digits});
}

void add_operands(Fields& fields, hw::Opcode opcode, const WqeRing& ring, std::uint32_t start) {
  using enum hw::Opcode;
  const auto wqe = ring.at<hw::SendWqe>(start);
  const auto& operands = wqe.operands;
  if (opcode == register_memory || opcode == invalidate || opcode == hw::extension::kBindWindow) {
    fields.push_back({"number", hw::send::FirstPsn::of(wqe.control)});
    fields.push_back({"key", in_hex(operands[0])});
    return;
  }
  const bool datagram = opcode == ud_send || opcode == ud_send_imm;
  fields.push_back({"psn", hw::send::FirstPsn::of(wqe.control)});
  fields.push_back({datagram ? "dest_qpn" : "sequence", wqe.sequence});
  fields.push_back({"mtu", hw::wqe::DataUnit::of(wqe.header.shape)});
  if (datagram) {
    fields.push_back({"qkey", in_hex(operands[0])});
    if (opcode == ud_send_imm) fields.push_back({"imm", in_hex(operands[1])});
  } else if (opcode == send_imm || opcode == send_invalidate) {
    fields.push_back({opcode == send_imm ? "imm" : "rkey", in_hex(operands[0])});
  } else if (opcode != send) {
    fields.push_back({"remote_address", in_hex(std::uint64_t{operands[0]} << 32 | operands[1])});
    fields.push_back({"rkey", in_hex(operands[2])});
    fields.push_back({"length", operands[3]});
  }
  if (opcode == write_imm) {
    const auto extension = ring.at<hw::SendWqeExtension>(start + hw::kUnitBytes);
    fields.push_back({"imm", in_hex(extension.immediate)});
  }
}

void add_fault(Fields& fields, hw::Fault fault) {
  fields.push_back({"error", describe(failure(0, 0, fault))});
}

}  // namespace

Fields decode_send(const WqeRing& ring, std::uint32_t start, std::uint32_t end) {
  const auto wqe = ring.at<hw::SendWqe>(start);
  const auto opcode = static_cast<hw::Opcode>(hw::send::Operation::of(wqe.control));
  Fields fields{
      {"opcode", opcode_name(opcode)}, {"flags", flag_names(wqe)}, {"bytes", end - start}};
  add_operands(fields, opcode, ring, start);

  SlotRange slots(wqe.header, start, end);
  if ((opcode == hw::Opcode::ud_send || opcode == hw::Opcode::ud_send_imm) && slots.count != 0) {
    fields.push_back({"address_vector", in_hex(ring.at<hw::Sge>(slots.position).address)});
    slots.position += hw::kSgeBytes;
    --slots.count;
  }
  if (opcode == hw::extension::kCompareSwap || opcode == hw::extension::kFetchAdd) {
    const auto operands = ring.at<hw::extension::AtomicOperands>(slots.position);
    const bool adds = opcode == hw::extension::kFetchAdd;
    if (!adds) fields.push_back({"compare", operands.compare});
    fields.push_back({adds ? "add" : "swap", operands.swap_or_add});
  } else if (hw::wqe::DirectList::of(wqe.header.shape) != 0) {
    add_inline_data(fields, ring, slots, hw::wqe::LastBytes::of(wqe.header.padding));
  } else {
    add_sges(fields, ring, slots);
  }
  return fields;
}

Fields decode_receive(const WqeRing& ring, std::uint32_t start, std::uint32_t end) {
  Fields fields{{"bytes", end - start}};
  add_sges(fields, ring, SlotRange(ring.at<hw::WqeHeader>(start), start, end));
  return fields;
}

Fields decode_scatter_list(const WqeRing& ring, std::uint32_t start, std::uint32_t end) {
  Fields fields = decode_receive(ring, start, end);
  fields.insert(fields.begin() + 1, {"psn", ring.at<hw::RecvWqe>(start).read_psn});
  return fields;
}

Fields decode_cqe(const hw::Cqe& cqe) {
  using enum hw::CqeType;
  const auto type =
      static_cast<hw::CqeType>(hw::cqe::Type::of(cqe.kind & ~hw::extension::kSolicitedCqe));
  const bool of_sends = hw::cqe::IsSendQueue::of(cqe.tag) != 0;
  const std::uint32_t number = hw::cqe::Number::of(cqe.sequence);
  Fields fields{{"type", cqe_type_name(type)},
                {of_sends ? "send_queue" : "receive_queue", hw::cqe::Number::of(cqe.tag)},
                {"owner", hw::Owner::of(cqe.tag)}};
  if (type == acknowledged) {
    fields.push_back({"psn", number});
    fields.push_back({"syndrome", in_hex(hw::cqe::Syndrome::of(cqe.value))});
  } else if (type == memory_done) {
    fields.push_back({"number", number});
  } else if (type == error) {
    if (of_sends) fields.push_back({"psn", number});
    add_fault(fields, fault_of(cqe));
  } else if (type == ud && of_sends) {
    fields.push_back({"wqe_position", cqe.value});
    if (const std::uint32_t code = hw::cqe::UdError::of(cqe.kind); code != 0)
      add_fault(fields, static_cast<hw::Fault>(code));
  } else if (type != nothing) {
    fields.push_back({"wqe_position", cqe.position});
    fields.push_back({"length", cqe.value});
    if (type == ud || type == ud_imm) fields.push_back({"src_qpn", number});
    if (type != ud && type != send)
      fields.push_back({type == send_invalidate ? "rkey" : "imm", in_hex(cqe.immediate)});
  }
  return fields;
}

}  // namespace manaq::queues
