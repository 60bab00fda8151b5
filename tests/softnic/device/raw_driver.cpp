#include "softnic/device/raw_driver.hpp"

#include "hw/ethernet_commands.hpp"
#include "hw/gdma_commands.hpp"

namespace manaq::test {

RawDriver::RawDriver(Slot& slot, bool wants_error_cqes)
    : slot_(slot),
      function_(slot.bus(), slot.config.device.command_timeout),
      rnic_(function_.find(hw::DeviceType::rnic).value()) {
  const driver::Channel::Options ethernet{function_.find(hw::DeviceType::ethernet).value()};
  call(hw::QueryEthernet{}, ethernet);  // Linux asks before it registers the device
  call(hw::RegisterDevice{}, ethernet);
  const MacAddress mac = call(hw::QueryVport{}, ethernet).mac;

  own_page = call(hw::RegisterDevice{}).doorbell_page;
  call(hw::GetCapabilities{});
  const RawMemory& ring = allocate();
  eq = call(hw::CreateQueue{
                .doorbell_page = own_page, .region = region(ring), .ring_bytes = kPageBytes})
           .id;
  events_.emplace(queues::Ring{ring.pages.bytes(), eq}, function_.bar().doorbell_page(own_page));
  adapter = call(hw::CreateAdapter{.error_eq = eq, .wanted = wants_error_cqes ? 2U : 0U}).adapter;
  call(hw::ConfigureMac{.adapter = adapter, .address = hw::Reversed(mac)});
  call(hw::ConfigureIp{.adapter = adapter,
                       .family = hw::AddressFamily::ipv4,
                       .address = hw::Reversed(slot.config.device.addresses[0])});
  pd = call(hw::CreatePd{.flags = 1}).pd;
  page = call(hw::AllocateResources{}).first;
}

testing::AssertionResult RawDriver::is_refused(const std::function<void()>& send) const {
  const Usage before = slot_.usage();
  testing::AssertionResult failed = fails(send, std::errc::protocol_error, "with status 0x1");
  if (!failed || slot_.usage() == before) return failed;
  return testing::AssertionFailure() << "it was refused, and yet changed the count of objects";
}

RawMemory& RawDriver::allocate(std::size_t bytes, bus::DmaAccess access) {
  RawMemory& memory = memory_.emplace_back();
  memory.pages = bus::Pages::anonymous(bytes);
  memory.mapping = slot_.adapter.map(memory.pages.bytes(), access);
  return memory;
}

hw::RegionHandle RawDriver::region(const std::vector<std::uint64_t>& pages, std::uint64_t bytes) {
  const auto total = static_cast<std::uint32_t>(round_up(bytes, kPageBytes) / kPageBytes);
  const auto here = static_cast<std::uint32_t>(pages.size());
  return call(hw::CreateRegion{.bytes = bytes, .total_pages = total, .pages_here = here},
              {.trailer = std::as_bytes(std::span(pages)),
               .expected = here == total ? hw::Status::ok : hw::Status::more_pages})
      .region;
}

hw::RegionHandle RawDriver::region(const RawMemory& memory) {
  std::vector<std::uint64_t> pages;
  for (std::size_t at = 0; at < memory.pages.bytes().size(); at += kPageBytes)
    pages.push_back(memory.address() + at);
  return region(pages, memory.pages.bytes().size());
}

RawMr RawDriver::create_mr(std::size_t bytes, std::uint32_t rights) {
  RawMemory& memory = allocate(bytes);
  const auto made = call(
      hw::CreateMr{.pd = pd, .region = region(memory), .address = RawMr::kStart, .rights = rights});
  return {made.mr, made.lkey, &memory};
}

RawCq RawDriver::create_cq() {
  RawMemory& memory = allocate();
  const auto made = call(
      hw::CreateCq{.adapter = adapter, .region = region(memory), .eq = eq, .doorbell_page = page});
  return {made.cq,
          made.id,
          &memory,
          {{memory.pages.bytes(), made.id}, function_.bar().doorbell_page(page)}};
}

RawQp RawDriver::create_qp(hw::QpKind kind) {
  RawQp qp{kind, {}, create_cq(), {&allocate()}, {&allocate()}, {&allocate()}};
  if (kind == hw::QpKind::rc) {
    const auto made = call(hw::CreateRcQp{.parents = parents(qp.cq),
                                          .regions = {region(*qp.sends.memory),
                                                      region(),
                                                      {},
                                                      region(*qp.reads.memory),
                                                      region(*qp.receives.memory)},
                                          .doorbell_page = page});
    qp.handle = made.qp;
    qp.sends.id = made.ids[0];
    qp.reads.id = made.ids[3];
    qp.receives.id = made.ids[4];
    return qp;
  }
  const auto made = call(
      hw::CreateUdQp{.parents = parents(qp.cq),
                     .send_region = region(*qp.sends.memory),
                     .receive_region = region(*qp.receives.memory),
                     .type = kind == hw::QpKind::gsi ? hw::DatagramType::gsi : hw::DatagramType::ud,
                     .doorbell_page = page});
  qp.handle = made.qp;
  qp.sends.id = made.send_id;
  qp.receives.id = made.receive_id;
  return qp;
}

hw::SetQpState RawDriver::transition(const RawQp& qp, ibv_qp_state to, unsigned mask,
                                     std::uint32_t peer) const {
  const hw::Reversed address(slot_.config.device.addresses[0]);
  const hw::Reversed mac(MacAddress{{2, 0, 192, 0, 2, 1}});
  return {
      .adapter = adapter,
      .qp = qp.handle,
      .mask = mask | IBV_QP_STATE,
      .state = to,
      .path_mtu = IBV_MTU_1024,
      .rq_psn = kFirstPsn,
      .sq_psn = kFirstPsn,
      .dest_qpn = peer,
      .max_dest_rd_atomic = 4,
      .retry_cnt = 7,
      .rnr_retry = 7,
      .min_rnr_timer = 1,
      .path = {address, address, mac, mac, hw::AddressFamily::ipv4, hw::AddressFamily::ipv4, 64},
      .qkey = qp.kind == hw::QpKind::gsi ? 0x8001'0000 : kQkey,
      .access = kAllAccess,
      .timeout = 14,
      .max_rd_atomic = 4};
}

void RawDriver::bring_to(const RawQp& qp, ibv_qp_state state, std::uint32_t peer) {
  constexpr std::array<std::array<unsigned, 3>, 3> kMasksByKind{
      {{0x39, 0x12'9181, 0x1'2E01}, {0x71, 0x1, 0x1'0001}, {0x51, 0x1, 0x1'0001}}};
  for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
    if (to <= state) call(transition(qp, to, kMasksByKind[raw(qp.kind)][to - 1], peer));
  }
  if (state == IBV_QPS_ERR) call(transition(qp, state, 0));
}

void RawDriver::connect(const RawQp& one, const RawQp& other) {
  bring_to(one, IBV_QPS_RTS, other.number());
  bring_to(other, IBV_QPS_RTS, one.number());
}

void RawDriver::write(RawRing& ring, std::span<const std::byte> head,
                      const std::vector<hw::Sge>& list) {
  for (const std::span<const std::byte> part : {head, std::as_bytes(std::span(list))}) {
    for (const std::byte byte : part) ring.memory->pages.bytes()[ring.tail++ % kPageBytes] = byte;
  }
  ring.tail = round_up(ring.tail, hw::kUnitBytes);
}

void RawDriver::post_send(RawQp& qp, const hw::SendWqe& wqe, const std::vector<hw::Sge>& list) {
  write(qp.sends, bytes_of(wqe), list);
  ring(hw::kSqDoorbell, hw::sq_doorbell(qp.sends.id, qp.sends.tail));
}

void RawDriver::post_receive(RawRing& queue, const std::vector<hw::Sge>& list,
                             std::uint32_t read_psn) {
  const auto slots = static_cast<std::uint32_t>(list.size());
  write(queue, bytes_of(hw::RecvWqe{{0, hw::wqe_shape(hw::OobSize::small, slots)}, read_psn, 0}),
        list);
  ring(hw::kRqDoorbell, hw::rq_doorbell(queue.id, 0, queue.tail));
}

void RawDriver::ring(hw::DoorbellPageId on, std::uint32_t offset, std::uint64_t value) const {
  function_.bar().doorbell_page(on).ring(offset, value);
}

void RawDriver::run() const {
  for (int turn = 0; turn < 64; ++turn, slot_.now += std::chrono::microseconds(1))
    slot_.adapter.function().poll(page);
}

std::vector<hw::Cqe> RawDriver::completions(RawCq& cq) const {
  run();
  std::vector<hw::Cqe> all;
  for (; const hw::Cqe* cqe = cq.reader.peek(); cq.reader.pop()) all.push_back(*cqe);
  return all;
}

std::vector<RawEvent> RawDriver::events() {
  run();
  std::vector<RawEvent> all;
  for (; const hw::Eqe* eqe = events_->peek(); events_->pop())
    all.push_back({static_cast<hw::EqeType>(eqe->tag & 0xFF), eqe->value});
  return all;
}

}  // namespace manaq::test
