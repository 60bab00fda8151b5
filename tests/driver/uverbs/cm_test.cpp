// The bytes of each command to rdma_cm, and the events that the manager makes of the kernel's.
#include <gmock/gmock.h>

#include <limits>
#include <thread>

#include "driver/uverbs/fake_kernel.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Type = cm::Event::Type;

const Endpoint kServer{IpAddress::parse("10.0.0.5"), 7471};
const Endpoint kOwn{IpAddress::parse("10.0.0.4"), FakeKernel::kPickedPort};
constexpr std::uint32_t kNewId = 50;

Record event_of(cm::Id id, std::uint32_t type, std::int32_t status = 0) {
  return Record(336).u64(0, raw(id)).u32(12, type).u32(16, static_cast<std::uint32_t>(status));
}

Request destroy(std::uint32_t id) { return {1, Record(16).u32(8, id), 4}; }
Request disconnect(std::uint32_t id) { return {10, Record(4).u32(0, id)}; }
Request query_route(std::uint32_t id) { return {5, Record(16).u32(8, id), 208}; }
Request attributes(std::uint32_t id, ibv_qp_state state) {
  return {11, Record(16).u32(8, id).u32(12, state), 144};
}

class KernelCm : public testing::Test {
 protected:
  cm::Event next(Type type) {
    for (int polls = 0; polls < 600; ++polls) {
      if (std::optional<cm::Event> event = manager_.poll(now_)) {
        EXPECT_EQ(event->type, type) << event->cause;
        return *event;
      }
      if (manager_.arm() != now_) context_.wait(100ms);
    }
    throw std::runtime_error("no event has come");
  }
  // The commands that an event causes, if the program is not told of it.
  std::vector<Request> after(const Record& event) {
    std::ignore = kernel_->take_cm();
    kernel_->raise_cm(event);
    for (int polls = 0; polls < 600; ++polls, context_.wait(100ms)) {
      EXPECT_FALSE(manager_.poll(now_));
      if (std::vector<Request> sent = kernel_->take_cm(); !sent.empty()) return sent;
    }
    return {};
  }
  Record request_to(cm::Id listener, std::uint32_t id = kNewId) {
    return event_of(listener, 4)
        .u32(8, id)
        .u32(20, 0x345)
        .u8(28, 0xAB)
        .u8(284, 56)
        .u8(286, 200)
        .u8(287, 3)
        .u8(289, 6)
        .u8(290, 7);
  }
  cm::Id listen(std::uint32_t backlog = 1024) {
    const cm::Id listener = manager_.listen({.port = 7471}, cm::PortSpace::tcp, backlog);
    kernel_->set_route(FakeKernel::kGuid, kOwn, kServer, IBV_MTU_1024);
    return listener;
  }
  cm::Id accepted() {
    kernel_->raise_cm(request_to(listen()));
    const cm::Id id = next(Type::request).id;
    manager_.accept(id, {.qpn = 0x204});
    std::ignore = kernel_->take_cm();
    return id;
  }

  std::shared_ptr<FakeKernel> kernel_ = std::make_shared<FakeKernel>();
  Device device_ = device_on(kernel_);
  Context context_{device_};
  cm::Manager manager_{device_, context_};
  Instant now_ = Instant() + 1h;
};

TEST_F(KernelCm, TheActiveEndResolvesRequestsAndConfirms) {
  const cm::Id id = manager_.connect({.peer = kServer, .traffic_class = 0x60},
                                     {.qpn = 0x204,
                                      .responder_resources = 4,
                                      .initiator_depth = 2,
                                      .retry_count = 6,
                                      .ece = {0x123, 0x456, 0},
                                      .private_data = {std::byte{0xCD}}});
  const auto option = [](std::uint32_t name, std::uint8_t value) {
    return Request{14, Record(24).u32(16, name).u32(20, 1), 0, Record(1).u8(0, value)};
  };
  EXPECT_THAT(
      kernel_->take_cm(),
      ElementsAre(Request{0, Record(24).u64(0, raw(id)).u16(16, 0x106), 4}, option(0, 0x60),
                  option(3, 18), Request{2, Record(40).address(8, {kOwn.address, 0})},
                  query_route(0),
                  Request{3, Record(64).address(0, kOwn).address(28, kServer).u32(60, 2000)}));
  EXPECT_EQ(manager_.local(id), kOwn);
  EXPECT_THAT(after(event_of(id, 0)), ElementsAre(Request{4, Record(8).u32(4, 2000)}));
  EXPECT_THAT(after(event_of(id, 2)), ElementsAre(Request{6, Record(288)
                                                                 .u32(0, 0x204)
                                                                 .u8(8, 0xCD)
                                                                 .u8(264, 1)
                                                                 .u8(266, 4)
                                                                 .u8(267, 2)
                                                                 .u8(268, 1)
                                                                 .u8(269, 6)
                                                                 .u8(270, 7)
                                                                 .u8(271, 1)
                                                                 .u32(280, 0x123)
                                                                 .u32(284, 0x456)}));

  kernel_->raise_cm(event_of(id, 5).u32(20, 0x345).u8(284, 196).u8(286, 4).u8(287, 2).u8(290, 7));
  EXPECT_EQ(next(Type::reply).offer.private_data.size(), 196);
  const ibv_qp_attr got = manager_.attributes(id);
  EXPECT_EQ(std::tuple(got.dest_qp_num, got.rq_psn, got.sq_psn, got.ah_attr.grh.flow_label),
            std::tuple(0x345U, 0x111U, 0x222U, 0x9999U));
  EXPECT_EQ(std::tuple(got.max_dest_rd_atomic, got.max_rd_atomic, got.retry_cnt, got.timeout),
            std::tuple(4, 2, 6, 18));
  EXPECT_EQ(got.min_rnr_timer, 1) << "the kernel's would be 655 ms";
  EXPECT_EQ(got.ah_attr.grh.sgid_index, 0) << "an index into the device's addresses";
  manager_.establish(id);
  EXPECT_THAT(kernel_->take_cm(),
              ElementsAre(attributes(0, IBV_QPS_RTR), attributes(0, IBV_QPS_RTS), Request{8, 296}));
  EXPECT_FALSE(manager_.busy());

  // Its id stays until the peer has answered.
  manager_.release(id);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(disconnect(0)));
  EXPECT_TRUE(manager_.busy());
  EXPECT_THAT(after(event_of(id, 10)), ElementsAre(destroy(0)));
  EXPECT_FALSE(manager_.busy());
  EXPECT_EQ(manager_.counters().at("connections"), 0);
}

TEST_F(KernelCm, ThePassiveEndAcceptsWithACookieAndAnswersADisconnect) {
  const cm::Id listener = listen(5);
  EXPECT_THAT(kernel_->take_cm(),
              ElementsAre(Request{0, Record(24).u64(0, raw(listener)).u16(16, 0x106), 4},
                          Request{14, Record(24).u32(16, 2).u32(20, 4), 0, 4},
                          Request{2, Record(40).address(8, {.port = 7471})}, query_route(0),
                          Request{7, Record(8).u32(4, 5)}));
  kernel_->raise_cm(request_to(listener));
  const cm::Event request = next(Type::request);
  EXPECT_EQ(std::tuple(request.listener, request.local, request.peer),
            std::tuple(listener, kOwn, kServer));
  EXPECT_EQ(request.offer.private_data.at(0), std::byte{0xAB});
  EXPECT_EQ(request.offer.responder_resources, 16);
  std::ignore = kernel_->take_cm();

  manager_.accept(request.id, {.qpn = 0x204, .responder_resources = 1, .initiator_depth = 8});
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(Request{8, Record(296)
                                                             .u64(0, raw(request.id))
                                                             .u32(8, 0x204)
                                                             .u8(274, 1)
                                                             .u8(275, 3)
                                                             .u8(276, 1)
                                                             .u8(277, 7)
                                                             .u8(278, 7)
                                                             .u8(279, 1)
                                                             .u32(280, kNewId)}));
  manager_.establish(request.id);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(Request{15, Record(8).u32(0, kNewId).u32(4, 4)}));
  kernel_->raise_cm(event_of(request.id, 9));
  next(Type::established);
  kernel_->raise_cm(event_of(request.id, 10));
  next(Type::disconnected);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(disconnect(kNewId), destroy(kNewId)));
}

TEST_F(KernelCm, ARejectionHasOneOfTheKernelsTwoReasons) {
  const cm::Id listener = listen();
  for (const auto& [reason, sent] :
       {std::pair{cm::Reason::no_resources, 28}, {cm::Reason::option_unsupported, 35}}) {
    kernel_->raise_cm(request_to(listener));
    const cm::Id id = next(Type::request).id;
    std::ignore = kernel_->take_cm();
    manager_.reject(id, {std::byte{9}}, reason);
    manager_.release(id);
    EXPECT_THAT(kernel_->take_cm(),
                ElementsAre(Request{9, Record(264)
                                           .u32(0, kNewId)
                                           .u8(4, 1)
                                           .u8(5, static_cast<std::uint8_t>(sent))
                                           .u8(8, 9)},
                            destroy(kNewId)));
  }
}

TEST_F(KernelCm, ARequestForAnotherDeviceOrALargerMtuIsRefused) {
  const cm::Id listener = listen();
  kernel_->set_route(1, kOwn, kServer, IBV_MTU_1024);
  EXPECT_EQ(after(request_to(listener)).back(), destroy(kNewId));
  kernel_->set_route(FakeKernel::kGuid, kOwn, kServer, IBV_MTU_2048);
  EXPECT_EQ(after(request_to(listener)).back(), destroy(kNewId));
  EXPECT_EQ(manager_.counters().at("connections"), 0);
}

TEST_F(KernelCm, ARequestWithAnMtuThatDoesNotExistIsRefused) {
  const cm::Id listener = listen();
  kernel_->set_route(FakeKernel::kGuid, kOwn, kServer, ibv_mtu{});
  EXPECT_EQ(after(request_to(listener)).back(), destroy(kNewId));
}

TEST_F(KernelCm, EventsThatAreUnknownOrOutOfTurnChangeNothing) {
  const cm::Id id = accepted();
  const cm::Id resolving = manager_.resolve({}, kServer.address);
  std::ignore = kernel_->take_cm();
  for (const std::uint32_t type : {0, 1, 2, 3, 5, 0x104, 0x10B})
    kernel_->raise_cm(event_of(id, type));
  for (const std::uint32_t type : {2, 5}) kernel_->raise_cm(event_of(resolving, type));
  kernel_->raise_cm(event_of(id, 9));
  EXPECT_EQ(next(Type::established).id, id);
  EXPECT_THAT(kernel_->take_cm(), IsEmpty());
  kernel_->raise_cm(event_of(resolving, 1, std::numeric_limits<std::int32_t>::min()));
  EXPECT_EQ(next(Type::no_route).id, resolving);
}

TEST_F(KernelCm, RequestsBeyondTheBacklogWaitTheirTurn) {
  const cm::Id listener = listen(1);
  kernel_->raise_cm(request_to(listener, 50));
  const cm::Id first = next(Type::request).id;
  for (const std::uint32_t id : {51, 52, 53}) EXPECT_EQ(after(request_to(listener, id)).size(), 3);
  manager_.accept(first, {.qpn = 0x204});
  const cm::Id second = next(Type::request).id;
  EXPECT_FALSE(manager_.poll(now_));
  std::ignore = kernel_->take_cm();
  manager_.release(listener);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(destroy(0), destroy(52), destroy(53)));
  manager_.accept(second, {.qpn = 0x208});
  EXPECT_EQ(kernel_->take_cm().at(0).input.get<std::uint32_t>(280), 51);
}

TEST_F(KernelCm, APeerThatHasGivenUpShowsOnlyAtTheAccept) {
  kernel_->raise_cm(request_to(listen()));
  const cm::Id id = next(Type::request).id;
  kernel_->refuse_cm(8, EINVAL);
  manager_.accept(id, {.qpn = 0x204});
  EXPECT_THAT(next(Type::rejected).cause, HasSubstr("it gave up waiting"));
  manager_.establish(id);
}

TEST_F(KernelCm, ADisconnectBeforeTheRtuIsStillSent) {
  manager_.disconnect(accepted());
  EXPECT_THAT(kernel_->take_cm(),
              ElementsAre(Request{15, Record(8).u32(0, kNewId).u32(4, 4)}, disconnect(kNewId)));
  EXPECT_FALSE(manager_.poll(now_));
  now_ += 9s;
  next(Type::disconnected);
}

TEST_F(KernelCm, EachFailureOfARequestHasItsCause) {
  const auto outcome = [&](std::uint32_t type, std::int32_t status, Type expected) {
    const cm::Id id = manager_.connect({kServer}, {.qpn = 0x204});
    kernel_->raise_cm(event_of(id, type, status));
    return next(expected).cause;
  };
  EXPECT_THAT(outcome(1, -ETIMEDOUT, Type::no_route), HasSubstr("did not answer the kernel's ARP"));
  EXPECT_THAT(outcome(3, -ENETUNREACH, Type::no_route), HasSubstr("Network is unreachable"));
  EXPECT_THAT(outcome(7, -ETIMEDOUT, Type::timed_out), HasSubstr("10.0.0.5:7471 does not answer"));
  EXPECT_THAT(outcome(8, 8, Type::rejected), HasSubstr("there is no listener on 10.0.0.5:7471"));
}

TEST_F(KernelCm, ResolvingEndsWithTheAddress) {
  const cm::Id id = manager_.resolve({}, kServer.address);
  EXPECT_EQ(kernel_->take_cm().back(), (Request{3, Record(64)
                                                       .address(0, {kOwn.address, 0})
                                                       .address(28, {kServer.address, 0})
                                                       .u32(60, 2000)}));
  kernel_->raise_cm(event_of(id, 0));
  EXPECT_EQ(next(Type::established).id, id);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(destroy(0)));
  kernel_->raise_cm(event_of(manager_.resolve({}, kServer.address), 1, -ETIMEDOUT));
  next(Type::no_route);
}

TEST_F(KernelCm, AListenerForOneIpVersionSetsAfonly) {
  const Endpoint any{IpAddress::from_ipv4({}), 7471};
  std::ignore = manager_.listen(any, cm::PortSpace::tcp, 1, cm::IpVersions::own);
  const std::vector<Request> sent = kernel_->take_cm();
  EXPECT_EQ(sent.at(1), (Request{14, Record(24).u32(16, 2).u32(20, 4), 0, Record(4).u32(0, 1)}));
  EXPECT_EQ(sent.at(2), (Request{2, Record(40).address(8, any)}));
}

TEST_F(KernelCm, AtMost32HandshakesAreUnderWayAndEachIsBounded) {
  const auto resolutions = [&] {
    return std::ranges::count(kernel_->take_cm(), 3U, &Request::code);
  };
  for (int count = 0; count < 70; ++count)
    std::ignore = manager_.connect({kServer}, {.qpn = 0x204});
  for (const int expected : {32, 32, 6}) {
    EXPECT_EQ(resolutions(), expected);
    EXPECT_FALSE(manager_.poll(now_));
    now_ += 8s;
    EXPECT_FALSE(manager_.poll(now_));
    now_ += 1s;
    for (int count = 0; count < expected; ++count) next(Type::timed_out);
  }
  EXPECT_FALSE(manager_.busy());
}

TEST_F(KernelCm, WhatItCannotDoIsRefusedWithTheRemedy) {
  constexpr auto kLacking = std::errc::operation_not_supported;
  EXPECT_THAT(error_text([&] { std::ignore = manager_.listen({}, cm::PortSpace::udp); }, kLacking),
              HasSubstr("no UD queue pair"));
  EXPECT_THAT(error_text(
                  [&] {
                    std::ignore =
                        manager_.connect({.peer = kServer, .mtu = IBV_MTU_512}, {.qpn = 2});
                  },
                  kLacking),
              HasSubstr("takes the path MTU from the interface"));
  EXPECT_THAT(kernel_->take_cm(), IsEmpty());

  EXPECT_FALSE(manager_.find_listener(kServer));
  kernel_->refuse_cm(2, EADDRINUSE);
  EXPECT_EQ(manager_.find_listener(kServer), kOwn.address);
  EXPECT_THAT(error_text([&] { listen(); }, std::errc::address_in_use),
              HasSubstr("the port is in use"));
  kernel_->refuse_cm(2, EACCES);
  EXPECT_THAT(error_text([&] { listen(); }, std::errc::permission_denied),
              HasSubstr("CAP_NET_BIND_SERVICE"));
  EXPECT_EQ(kernel_->take_cm().back(), destroy(3));

  kernel_->remove("dev/infiniband/rdma_cm");
  EXPECT_THAT(
      error_text([&] { cm::Manager(device_, context_); }, std::errc::no_such_file_or_directory),
      HasSubstr("`modprobe rdma_ucm`"));
  const auto older = std::make_shared<FakeKernel>();
  older->has_cm = false;
  const Device device = device_on(older);
  EXPECT_THAT(error_text([&] { cm::Manager(device, Context(device)); }, kLacking),
              HasSubstr("run Linux 6.15 or later"));
}

TEST_F(KernelCm, ARemovalFailsEachIdOnce) {
  const cm::Id id = accepted();
  kernel_->raise_cm(event_of(id, 11));
  EXPECT_THAT(next(Type::failed).cause, HasSubstr("the device is lost"));
  EXPECT_EQ(next(Type::failed).id, id);
  EXPECT_THAT(kernel_->take_cm(), ElementsAre(destroy(0), destroy(kNewId)));
  kernel_->raise(IBV_EVENT_DEVICE_FATAL);
  while (!device_.next_event()) std::this_thread::yield();
  EXPECT_FALSE(manager_.poll(now_));
  EXPECT_FALSE(manager_.arm());
}

}  // namespace
}  // namespace manaq::test
