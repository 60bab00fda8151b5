#pragma once

#include <gtest/gtest.h>
#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

// These tests link the layer in, and call it as a C program would. All QPs are on one device.
namespace manaq::test {

inline constexpr unsigned kAllAccess = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ |
                                       IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
inline constexpr std::uint32_t kTestQkey = 0x1111;

struct End {
  ibv_cq* cq = nullptr;
  ibv_qp* qp = nullptr;
};

struct Shape {
  ibv_qp_type type = IBV_QPT_RC;
  std::uint32_t depth = 16;
  std::uint32_t inline_bytes = 0;
  int cqe = 64;
  std::uint64_t operations = 0;  // for ibv_wr_start
  ibv_cq* cq = nullptr;          // for `a_`, in place of one of its own
  ibv_srq* srq = nullptr;
};

ibv_context* open_verbs();
void bring_up(ibv_qp* qp, const ibv_ah_attr& way, std::uint32_t peer,
              ibv_qp_state last = IBV_QPS_RTS);
// Whether `fd` is readable within the time.
bool readable(int fd, int milliseconds);
bool becomes_readable(int fd);
void make_non_blocking(int fd);
// Throws if none comes.
ibv_wc next_completion(ibv_cq* cq);
// It is acknowledged. Throws if none comes.
ibv_async_event next_event(ibv_context* context);
int move_to(ibv_qp* qp, ibv_qp_state state);

// Closing the context destroys whatever a test leaves.
class Verbs : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  End make_end(const Shape& shape = {});
  // Makes `a_` and `b_`, and connects or activates them.
  void make_ends(const Shape& shape = {});
  [[nodiscard]] ibv_ah_attr way_to_self(std::uint8_t gid_index = 0) const;

  [[nodiscard]] std::uint64_t address(std::size_t offset) const;
  [[nodiscard]] ibv_sge sge(std::size_t offset, std::uint32_t length) const;
  static void post_receive(const End& end, ibv_sge into, std::uint64_t wr_id = 0);
  // Posts one signalled request.
  static int post(const End& end, ibv_wr_opcode opcode, ibv_sge local, std::uint64_t remote = 0,
                  std::uint32_t rkey = 0);
  // The same at `a_`, to its completion.
  ibv_wc_status run(ibv_wr_opcode opcode, ibv_sge local, std::uint64_t remote,
                    std::uint32_t rkey) const;

  // Each byte differs from its neighbours at the start.
  std::vector<std::uint8_t> memory_ = std::vector<std::uint8_t>(1 << 16);
  ibv_context* context_ = nullptr;
  ibv_pd* pd_ = nullptr;
  ibv_mr* mr_ = nullptr;
  ibv_comp_channel* channel_ = nullptr;
  End a_;
  End b_;
};

}  // namespace manaq::test
