// It needs a served adapter, whose control FIFO the variable CONTROL names.
#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <utility>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

class Reopening : public Verbs {
 protected:
  static void tell(const char* action) {
    std::ofstream(secure_getenv("CONTROL")) << action << '\n';
  }

  static ibv_context* try_to_open() {
    ibv_device** list = ibv_get_device_list(nullptr);
    ibv_context* context = ibv_open_device(list[0]);
    ibv_free_device_list(list);
    return context;
  }

  void await_loss() const {
    ibv_async_event event{};
    do {
      ASSERT_EQ(ibv_get_async_event(context_, &event), 0);
      ibv_ack_async_event(&event);
    } while (event.event_type != IBV_EVENT_DEVICE_FATAL);
  }
};

TEST_F(Reopening, AfterEachKindOfLoss) {
  for (const auto& [loss, remedy] :
       {std::pair{"suspend", "resume"}, {"remove", "add"}, {"reset", ""}}) {
    make_ends();
    EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(0, 8), address(100), mr_->rkey), IBV_WC_SUCCESS);
    post_receive(b_, sge(200, 8), 7);
    tell(loss);
    await_loss();
    EXPECT_EQ(next_completion(b_.cq).status, IBV_WC_WR_FLUSH_ERR);
    if (*remedy != 0) {
      EXPECT_EQ(try_to_open(), nullptr);
      tell(remedy);
    }
    // The lost context is still open.
    ibv_context* fresh = try_to_open();
    ASSERT_NE(fresh, nullptr) << loss;
    TearDown();
    SetUp();
    ibv_close_device(fresh);
  }
  make_ends();
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(1, 8), address(300), mr_->rkey), IBV_WC_SUCCESS);
  EXPECT_TRUE(std::equal(&memory_[1], &memory_[9], &memory_[300]));
}

}  // namespace
}  // namespace manaq::test
