#include "cli/self_test/traffic.hpp"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cli/self_test/runner.hpp"

namespace manaq::cli {
namespace {

constexpr std::uint32_t kSmall = 61;
constexpr std::uint32_t kLarge = 100'003;  // many packets and pages, and no multiple of four
constexpr std::uint32_t kMargin = 67;      // around a message, and never to be touched
constexpr std::uint32_t kImmediate = 0x0102'0304;

using Sges = std::vector<ibv_sge>;

struct Message {
  ibv_wr_opcode opcode;
  std::uint32_t bytes;
  std::uint32_t requester_sges = 1;
  std::uint32_t responder_sges = 1;  // of a SEND
};

std::size_t room_for(std::uint32_t bytes) { return std::size_t{bytes} + kMargin + kMargin; }

// Cuts a message into pieces that lie in memory in reverse order. No bytes need no SGE.
Sges scatter(const End& end, std::uint32_t bytes, std::uint32_t count) {
  Sges sges;
  for (std::uint32_t left = bytes; left != 0; --count) {
    const std::uint32_t piece = (left + count - 1) / count;
    left -= piece;
    sges.push_back(end.memory.sge(kMargin + left, piece));
  }
  return sges;
}

// The offset in the end's memory of each byte of a message.
std::vector<std::size_t> offsets_of(const End& end, const Sges& sges) {
  std::vector<std::size_t> offsets;
  for (const ibv_sge& sge : sges) {
    const std::size_t start = sge.addr - end.memory.remote().address;
    for (std::size_t i = 0; i < sge.length; ++i) offsets.push_back(start + i);
  }
  return offsets;
}

void expect_immediate(const ibv_wc& received, bool wanted) {
  expect("IBV_WC_WITH_IMM", (received.wc_flags & IBV_WC_WITH_IMM) != 0 ? 1 : 0, wanted ? 1 : 0);
  if (wanted) expect("the immediate", be32toh(received.imm_data), kImmediate);
}

// One RC request, from its post to the comparison of both ends' memory.
void transfer(Loopback& link, const Message& message, std::uint32_t id) {
  const ibv_wr_opcode opcode = message.opcode;
  const bool read = opcode == IBV_WR_RDMA_READ;
  const bool send = opcode == IBV_WR_SEND || opcode == IBV_WR_SEND_WITH_IMM;
  const bool immediate = opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM;
  const Sges near = scatter(link.requester, message.bytes, message.requester_sges);
  const Sges far = scatter(link.responder, message.bytes, message.responder_sges);

  std::vector<std::byte> near_bytes = link.requester.fill(2 * id + 1);
  std::vector<std::byte> far_bytes = link.responder.fill(2 * id + 2);
  const auto near_offsets = offsets_of(link.requester, near);
  const auto far_offsets = offsets_of(link.responder, far);
  for (std::size_t i = 0; i < message.bytes; ++i) {
    std::byte& here = near_bytes[near_offsets[i]];
    std::byte& there = far_bytes[far_offsets[i]];
    here = there = read ? there : here;
  }

  if (send || immediate) link.responder.post(RecvRequest{id, send ? far : Sges{}});
  link.requester.post({.wr_id = id,
                       .sges = near,
                       .opcode = opcode,
                       .imm_data = htobe32(kImmediate),
                       .remote = link.responder.memory.remote(kMargin)});
  const ibv_wc_opcode one_sided = read ? IBV_WC_RDMA_READ : IBV_WC_RDMA_WRITE;
  expect("the requester's opcode", link.await(link.requester, id).opcode,
         send ? IBV_WC_SEND : one_sided);
  if (send || immediate) {
    const ibv_wc received = link.await(link.responder, id);
    expect("the responder's opcode", received.opcode,
           send ? IBV_WC_RECV : IBV_WC_RECV_RDMA_WITH_IMM);
    expect("byte_len", received.byte_len, message.bytes);
    expect_immediate(received, immediate);
  }
  link.requester.expect_memory(near_bytes);
  link.responder.expect_memory(far_bytes);
}

void transfer_once(const Fixture& fixture, const Message& message) {
  Loopback link(fixture, IBV_QPT_RC, room_for(message.bytes));
  transfer(link, message, 1);
}

// With the most SGEs, or with `count` if that is fewer.
Message scattered(const Limits& limits, ibv_wr_opcode opcode, std::uint32_t bytes,
                  std::uint32_t count = ~0U) {
  const std::uint32_t gather = std::min(count, limits.max_send_sge);
  const std::uint32_t spread = std::min(count, limits.max_recv_sge);
  return {.opcode = opcode,
          .bytes = bytes,
          .requester_sges = opcode == IBV_WR_RDMA_READ ? spread : gather,
          .responder_sges = opcode == IBV_WR_SEND ? spread : 1};
}

constexpr std::array<std::pair<const char*, ibv_wr_opcode>, 3> kOperations{
    {{"SEND", IBV_WR_SEND}, {"WRITE", IBV_WR_RDMA_WRITE}, {"READ", IBV_WR_RDMA_READ}}};

// Requests of changing sizes, so that some straddle the ends of the rings, for several laps.
void wrap_rings(const Fixture& fixture) {
  constexpr std::uint32_t kRequests = 3000;
  constexpr std::uint32_t kSizes = 7;
  Loopback link(fixture, IBV_QPT_RC, room_for(kSmall));
  for (std::uint32_t id = 0; id < kRequests; ++id) {
    const ibv_wr_opcode opcode = kOperations[id % kOperations.size()].second;
    try {
      transfer(link, scattered(fixture.device.limits(), opcode, kSmall, 1 + id % kSizes), id);
    } catch (const std::runtime_error& failure) {
      throw std::runtime_error(fmt::format("at request {}: {}", id, failure.what()));
    }
  }
}

// The SEND carries what the READ fetches only if it waits for it.
void fence(const Fixture& fixture) {
  Loopback link(fixture, IBV_QPT_RC, std::size_t{kLarge} + kSmall);
  link.requester.fill(1);
  std::vector<std::byte> wanted = link.responder.fill(2);
  std::copy_n(&wanted[kLarge - kSmall], kSmall, &wanted[kLarge]);
  const std::array whole{link.requester.memory.sge(0, kLarge)};
  const std::array tail{link.requester.memory.sge(kLarge - kSmall, kSmall)};
  const std::array echo{link.responder.memory.sge(kLarge, kSmall)};
  const std::array requests{SendRequest{.wr_id = 1,
                                        .sges = whole,
                                        .opcode = IBV_WR_RDMA_READ,
                                        .remote = link.responder.memory.remote()},
                            SendRequest{.wr_id = 2, .sges = tail, .flags = IBV_SEND_FENCE}};
  link.responder.post(RecvRequest{3, echo});
  expect("the count posted", link.requester.qp.post_send(requests).count, requests.size());
  link.await(link.requester, 1);
  link.await(link.requester, 2);
  link.await(link.responder, 3);
  link.responder.expect_memory(wanted);
}

// Memory that the driver did not allocate is pinned and mapped where it lies.
void own_memory(const Fixture& fixture) {
  std::vector<std::byte> heap(kLarge);
  const MemoryRegion region(fixture.domain, heap, IBV_ACCESS_LOCAL_WRITE);
  const MemoryRegion again = MemoryRegion::read_only(fixture.domain, heap);
  Loopback link(fixture, IBV_QPT_RC, kLarge);
  const auto move = [&](ibv_wr_opcode opcode, const MemoryRegion& local) {
    const std::array sges{local.sge(0, kLarge)};
    link.requester.post({.sges = sges, .opcode = opcode, .remote = link.responder.memory.remote()});
    link.await(link.requester, 0);
    link.responder.expect_memory(heap);
  };
  link.responder.fill(1);
  move(IBV_WR_RDMA_READ, region);
  std::ranges::reverse(heap);
  move(IBV_WR_RDMA_WRITE, again);
}

void datagram(const Fixture& fixture, ibv_wr_opcode opcode, std::uint32_t bytes) {
  const auto arriving = static_cast<std::uint32_t>(kGrhBytes + bytes);
  Loopback link(fixture, IBV_QPT_UD, arriving + kMargin);
  const AddressHandle handle(fixture.device, fixture.address);
  const std::vector<std::byte> sent = link.requester.fill(1);
  std::vector<std::byte> wanted = link.responder.fill(2);
  const std::array from{link.requester.memory.sge(0, bytes)};
  const std::array to{link.responder.memory.sge(0, arriving)};
  link.responder.post(RecvRequest{1, to});
  link.requester.post({.wr_id = 2,
                       .sges = from,
                       .opcode = opcode,
                       .imm_data = htobe32(kImmediate),
                       .to = handle.to(link.responder.qp.number(), Loopback::kQkey)});
  link.await(link.requester, 2);
  const ibv_wc received = link.await(link.responder, 1);
  expect("byte_len", received.byte_len, arriving);
  expect("src_qp", received.src_qp, link.requester.qp.number());
  expect_immediate(received, opcode == IBV_WR_SEND_WITH_IMM);
  std::copy_n(link.responder.memory.bytes().begin(), kGrhBytes, wanted.begin());
  std::copy_n(sent.begin(), bytes, &wanted[kGrhBytes]);
  link.responder.expect_memory(wanted);
}

void bad_rkey(const Fixture& fixture) {
  Loopback link(fixture, IBV_QPT_RC, kSmall);
  link.requester.fill(1);
  const std::vector<std::byte> untouched = link.responder.fill(2);
  const std::array sges{link.requester.memory.sge(0, kSmall)};
  const RemoteMemory good = link.responder.memory.remote();
  const RemoteMemory bad{.address = good.address, .rkey = good.rkey ^ 0x0100'0055};
  link.requester.post({.wr_id = 1, .sges = sges, .opcode = IBV_WR_RDMA_WRITE, .remote = bad});
  link.requester.post({.wr_id = 2, .sges = sges, .opcode = IBV_WR_RDMA_WRITE, .remote = good});
  // A device that writes no error CQEs does not say why a queue pair failed.
  link.await(link.requester, 1, {IBV_WC_REM_ACCESS_ERR, IBV_WC_WR_FLUSH_ERR});
  link.await(link.requester, 2, {IBV_WC_WR_FLUSH_ERR});
  expect("the requester's state", link.requester.qp.state(), IBV_QPS_ERR);
  link.responder.expect_memory(untouched);
}

void flush(const Fixture& fixture) {
  Loopback link(fixture, IBV_QPT_RC, kSmall);
  const std::array sges{link.responder.memory.sge(0, kSmall)};
  for (std::uint32_t id = 0; id < Loopback::kDepth; ++id)
    link.responder.post(RecvRequest{id, sges});
  ibv_qp_attr error{};
  error.qp_state = IBV_QPS_ERR;
  link.responder.qp.modify(error, IBV_QP_STATE);
  for (std::uint32_t id = 0; id < Loopback::kDepth; ++id) {
    link.await(link.responder, id, {IBV_WC_WR_FLUSH_ERR});
  }
}

void other_family(const Fixture& fixture) {
  for (const IpAddress& address : fixture.device.addresses()) {
    if (address.is_ipv4() == fixture.address.is_ipv4()) continue;
    const Fixture other{fixture.device, fixture.domain, fixture.context, address};
    transfer_once(other, {IBV_WR_SEND, kLarge});
    if (fixture.device.limits().datagrams) datagram(other, IBV_WR_SEND, kSmall);
    return;
  }
  throw Skipped("device.addresses has only one family");
}

}  // namespace

std::vector<Traffic> all_traffic() {
  std::vector<Traffic> all;
  const auto add = [&](std::string name, Message message) {
    all.push_back(
        {std::move(name), [=](const Fixture& fixture) { transfer_once(fixture, message); }});
  };
  for (const std::uint32_t bytes : {kSmall, kLarge, 0U}) {
    for (const auto& [name, opcode] : kOperations) {
      add(fmt::format("RC {}, {} bytes", name, bytes), {opcode, bytes});
    }
  }
  add("RC SEND with immediate", {IBV_WR_SEND_WITH_IMM, kSmall});
  add("RC WRITE with immediate", {IBV_WR_RDMA_WRITE_WITH_IMM, kLarge});
  for (const auto& operation : kOperations) {
    all.push_back({fmt::format("RC {}, most SGEs", operation.first), [=](const Fixture& fixture) {
                     transfer_once(fixture,
                                   scattered(fixture.device.limits(), operation.second, kLarge));
                   }});
  }
  all.insert(all.end(),
             {{"RC ring wrap", wrap_rings},
              {"RC fence", fence},
              {"RC on the caller's memory", own_memory},
              {"UD SEND", [](const Fixture& fixture) { datagram(fixture, IBV_WR_SEND, kSmall); }},
              {"UD SEND with immediate, full MTU",
               [](const Fixture& fixture) {
                 datagram(fixture, IBV_WR_SEND_WITH_IMM,
                          mtu_bytes(fixture.device.limits().active_mtu));
               }},
              {"RC and UD, other IP family", other_family},
              {"bad rkey, then flush", bad_rkey},
              {"flush of receives", flush}});
  return all;
}

}  // namespace manaq::cli
