// librdmacm between two processes. Each is a child, so that this one never opens the device.
#include <arpa/inet.h>
#include <gtest/gtest.h>
#include <rdma/rdma_cma.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <functional>
#include <string>

namespace manaq::test {
namespace {

class OneHost : public testing::Test {
 protected:
  // The server runs first, and the client once that has called `listen`.
  void run_both(const std::function<void()>& server, const std::function<void()>& client) {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    std::array<pid_t, 2> children{};
    for (const bool is_client : {false, true}) {
      children.at(is_client ? 1 : 0) = fork();
      if (children.at(is_client ? 1 : 0) != 0) continue;
      line_ = ends.at(is_client ? 1 : 0);
      close(ends.at(is_client ? 0 : 1));
      if (is_client) meet();
      channel_ = rdma_create_event_channel();
      (is_client ? client : server)();
      end();
    }
    for (const int end : ends) close(end);
    for (const pid_t child : children) {
      int status = -1;
      EXPECT_EQ(waitpid(child, &status, 0), child);
      EXPECT_EQ(status, 0);
    }
  }

  // With no word to its peers, as when a process is killed.
  [[noreturn]] static void end() {
    std::ignore = std::fflush(stdout);
    _exit(HasFailure() ? 1 : 0);
  }

  void meet() const {
    char word = 0;
    EXPECT_EQ(send(line_, &word, 1, MSG_NOSIGNAL), 1);
    EXPECT_EQ(read(line_, &word, 1), 1);
  }

  rdma_cm_id* take(rdma_cm_event_type type, int status = 0) const {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(channel_, &event) != 0) _exit(2);
    EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
    EXPECT_EQ(event->status, status);
    if (HasFailure()) end();
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    return id;
  }

  void listen() const {
    sockaddr_in any = at("0.0.0.0");
    rdma_cm_id* id = make_id();
    EXPECT_EQ(rdma_bind_addr(id, reinterpret_cast<sockaddr*>(&any)), 0);
    EXPECT_EQ(rdma_listen(id, 0), 0);
    meet();
  }

  rdma_cm_id* dial(const char* address) {
    sockaddr_in peer = at(address);
    rdma_cm_id* id = make_id();
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), 2000), 0);
    take(RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 2000), 0);
    take(RDMA_CM_EVENT_ROUTE_RESOLVED);
    rdma_conn_param offer{};
    offer.qp_num = ++last_qpn_;
    EXPECT_EQ(rdma_connect(id, &offer), 0);
    return id;
  }

  static std::string ends_of(const rdma_cm_id* id) {
    const std::string local = inet_ntoa(id->route.addr.src_sin.sin_addr);
    return local + " " + inet_ntoa(id->route.addr.dst_sin.sin_addr);
  }

 private:
  static sockaddr_in at(const char* address) {
    return {AF_INET, htons(7471), {inet_addr(address)}, {}};
  }

  [[nodiscard]] rdma_cm_id* make_id() const {
    rdma_cm_id* id = nullptr;
    if (rdma_create_id(channel_, &id, nullptr, RDMA_PS_TCP) != 0) _exit(2);
    return id;
  }

  int line_ = -1;
  rdma_event_channel* channel_ = nullptr;
  std::uint32_t last_qpn_ = 100;
};

TEST_F(OneHost, AClientLooksLocalUnlessItDialsADevice) {
  run_both(
      [&] {
        listen();
        EXPECT_EQ(ends_of(take(RDMA_CM_EVENT_CONNECT_REQUEST)), "127.0.0.1 127.0.0.1");
        meet();
        EXPECT_EQ(ends_of(take(RDMA_CM_EVENT_CONNECT_REQUEST)), "192.0.2.1 192.0.2.2");
        meet();
      },
      [&] {
        EXPECT_EQ(ends_of(dial("127.0.0.1")), "127.0.0.1 127.0.0.1");
        meet();
        EXPECT_EQ(ends_of(dial("192.0.2.1")), "192.0.2.2 192.0.2.1");
        meet();
      });
}

TEST_F(OneHost, AServerThatEndsUndecidedHasRejected) {
  run_both(
      [&] {
        listen();
        take(RDMA_CM_EVENT_CONNECT_REQUEST);
      },
      [&] {
        dial("127.0.0.1");
        take(RDMA_CM_EVENT_REJECTED, 28);
      });
}

TEST_F(OneHost, AClientThatEndsBeforeTheReplyHasGivenUp) {
  run_both(
      [&] {
        listen();
        const rdma_cm_id* asked = take(RDMA_CM_EVENT_CONNECT_REQUEST);
        meet();
        EXPECT_EQ(take(RDMA_CM_EVENT_REJECTED, 4), asked);
      },
      [&] {
        dial("127.0.0.1");
        meet();
      });
}

}  // namespace
}  // namespace manaq::test
