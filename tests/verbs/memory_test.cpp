#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>

#include <tuple>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

constexpr std::size_t kPage = 4096;

std::uint64_t number_for(const void* pointer) { return reinterpret_cast<std::uintptr_t>(pointer); }

class VerbsMemory : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    make_ends();
  }

  // The error number.
  int try_to_register(void* start, std::size_t length, unsigned access) const {
    ibv_mr* region = ibv_reg_mr(pd_, start, length, access);
    return region != nullptr ? ibv_dereg_mr(region) : errno;
  }

  static std::uint8_t* map_page(void* place, int protection) {
    const int flags = MAP_PRIVATE | MAP_ANONYMOUS | (place != nullptr ? MAP_FIXED : 0);
    return static_cast<std::uint8_t*>(mmap(place, kPage, protection, flags, -1, 0));
  }
};

TEST_F(VerbsMemory, RegionsMayBeUnalignedOverlapAndLieOnTheStack) {
  std::array<std::uint8_t, 3 * kPage> stack{};
  ibv_mr* outer = ibv_reg_mr(pd_, &stack[1], 9000, kAllAccess);
  ibv_mr* inner = ibv_reg_mr(pd_, &stack[7], 5000, kAllAccess | IBV_ACCESS_RELAXED_ORDERING);
  ASSERT_TRUE(outer != nullptr && inner != nullptr);
  ASSERT_EQ(ibv_dereg_mr(outer), 0);
  ASSERT_EQ(run(IBV_WR_RDMA_WRITE, sge(1, 5000), number_for(&stack[7]), inner->rkey),
            IBV_WC_SUCCESS);
  EXPECT_TRUE(std::equal(&stack[7], &stack[5007], &memory_[1]));
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(1, 2), number_for(&stack[5006]), inner->rkey),
            IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(stack[6] | stack[5007], 0);
  EXPECT_EQ(ibv_dereg_mr(inner), 0);
}

TEST_F(VerbsMemory, AnAddressThatGetsNewPagesCanBeRegisteredAgain) {
  std::uint8_t* page = nullptr;
  for (const std::size_t offset : {10, 20}) {
    page = map_page(page, PROT_READ | PROT_WRITE);
    ibv_mr* region = ibv_reg_mr(pd_, page, kPage, kAllAccess);
    ASSERT_EQ(run(IBV_WR_RDMA_WRITE, sge(offset, 1), number_for(page), region->rkey),
              IBV_WC_SUCCESS);
    EXPECT_EQ(*page, offset);
    ASSERT_EQ(ibv_dereg_mr(region), 0);
  }
  munmap(page, kPage);
}

TEST_F(VerbsMemory, RequestsNameARegionByItsIova) {
  const std::uint64_t iova = 0x5000 + address(0) % kPage;
  ibv_mr* region = ibv_reg_mr_iova2(pd_, memory_.data(), 10'000, iova, kAllAccess);
  ASSERT_NE(region, nullptr);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, {iova + 7, 1, region->lkey}, iova + 9000, region->rkey),
            IBV_WC_SUCCESS);
  EXPECT_EQ(memory_[9000], 7);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(0, 1), address(0), region->rkey), IBV_WC_REM_ACCESS_ERR);
  for (const std::uint64_t bad : {iova + 1, iova - 0x6000}) {
    EXPECT_EQ(ibv_reg_mr_iova2(pd_, memory_.data(), 10'000, bad, kAllAccess), nullptr);
    EXPECT_EQ(errno, EINVAL);
  }
}

TEST_F(VerbsMemory, AZeroBasedRegionMayStartAnywhereInAPage) {
  const std::size_t start = address(0) % kPage == kPage - 1 ? 2 : 1;
  ibv_mr* region = ibv_reg_mr(pd_, &memory_[start], 10'000, kAllAccess | IBV_ACCESS_ZERO_BASED);
  ASSERT_NE(region, nullptr);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, {7, 1, region->lkey}, 9000, region->rkey), IBV_WC_SUCCESS);
  EXPECT_EQ(memory_[start + 9000], start + 7);
}

TEST_F(VerbsMemory, EachBadRegistrationHasItsErrorNumber) {
  std::uint8_t* page = map_page(nullptr, PROT_READ);
  EXPECT_EQ(try_to_register(page, kPage, IBV_ACCESS_REMOTE_READ), 0);
  EXPECT_EQ(try_to_register(page, kPage, IBV_ACCESS_LOCAL_WRITE), EFAULT);
  munmap(page, kPage);
  EXPECT_EQ(try_to_register(page, kPage, 0), EFAULT);
  EXPECT_EQ(try_to_register(memory_.data(), 8, IBV_ACCESS_REMOTE_WRITE), EINVAL);
  EXPECT_EQ(try_to_register(memory_.data(), 8, IBV_ACCESS_REMOTE_ATOMIC), EINVAL);
  EXPECT_EQ(try_to_register(memory_.data(), 8, IBV_ACCESS_ON_DEMAND), EOPNOTSUPP);
  EXPECT_EQ(ibv_dealloc_pd(pd_), EBUSY);
}

TEST_F(VerbsMemory, AWindowOpensPartOfARegionUntilItIsUnbound) {
  ibv_mr* region =
      ibv_reg_mr(pd_, memory_.data(), 1000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  ibv_mw* window = ibv_alloc_mw(pd_, IBV_MW_TYPE_1);
  ASSERT_TRUE(region != nullptr && window != nullptr);
  const auto bind_to = [&](const ibv_mw_bind_info& part) {
    ibv_mw_bind bind{7, IBV_SEND_SIGNALED, part};
    ASSERT_EQ(ibv_bind_mw(b_.qp, window, &bind), 0);
    const ibv_wc bound = next_completion(b_.cq);
    ASSERT_EQ(bound.status, IBV_WC_SUCCESS);
    EXPECT_EQ(bound.opcode, IBV_WC_BIND_MW);
  };
  bind_to({region, address(100), 10, IBV_ACCESS_REMOTE_WRITE});
  const std::uint32_t key = window->rkey;
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(5, 10), address(100), key), IBV_WC_SUCCESS);
  EXPECT_EQ(memory_[109], 14);
  bind_to({});
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(5, 10), address(100), key), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(ibv_dealloc_mw(window), 0);
}

TEST_F(VerbsMemory, AWindowIsBoundByItsHandleMayStartAtZeroAndHasOneKeyAndQp) {
  ibv_mr* region =
      ibv_reg_mr(pd_, memory_.data(), 1000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  const auto at = [](const End& end, ibv_send_wr request) {
    request.send_flags = IBV_SEND_SIGNALED;
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(end.qp, &request, &bad), 0);
    return next_completion(end.cq).status;
  };
  for (const auto& [by_binder, key_error, outcome] : {std::tuple(true, 0U, IBV_WC_SUCCESS),
                                                      {true, 1U, IBV_WC_LOC_PROT_ERR},
                                                      {false, 0U, IBV_WC_LOC_PROT_ERR}}) {
    make_ends();
    ibv_mw* window = ibv_alloc_mw(pd_, IBV_MW_TYPE_2);
    const std::uint32_t key = ibv_inc_rkey(window->rkey);
    ibv_send_wr request{};
    request.opcode = IBV_WR_BIND_MW;
    request.bind_mw = {window,
                       key & 0xFF,
                       {region, address(100), 10, IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_ZERO_BASED}};
    ASSERT_EQ(at(b_, request), IBV_WC_SUCCESS);
    memory_[109] = 0;
    EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(5, 8), 2, key), IBV_WC_SUCCESS);
    EXPECT_EQ(memory_[109], 12);
    request = {};
    request.opcode = IBV_WR_LOCAL_INV;
    request.invalidate_rkey = key ^ key_error;
    EXPECT_EQ(at(by_binder ? b_ : a_, request), outcome);
  }
}

TEST_F(VerbsMemory, ARegionThatIsRegisteredAnewHasOnlyItsNewTerms) {
  ibv_mr* region = ibv_reg_mr(pd_, memory_.data(), 100, 0);
  const std::uint32_t first_key = region->rkey;
  EXPECT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_ACCESS, nullptr, nullptr, 0,
                         IBV_ACCESS_REMOTE_WRITE),
            IBV_REREG_MR_ERR_INPUT);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, {address(0), 8, region->lkey}, address(8), mr_->rkey),
            IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_TRANSLATION | IBV_REREG_MR_CHANGE_ACCESS,
                         nullptr, &memory_[500], 10, kAllAccess),
            0);
  EXPECT_EQ(region->addr, &memory_[500]);
  EXPECT_EQ(region->rkey, first_key);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(20, 10), address(500), region->rkey), IBV_WC_SUCCESS);
  EXPECT_EQ(memory_[509], 29);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, {address(0), 8, first_key}, address(8), mr_->rkey),
            IBV_WC_LOC_PROT_ERR);

  ibv_pd* other = ibv_alloc_pd(context_);
  ASSERT_EQ(ibv_rereg_mr(region, IBV_REREG_MR_CHANGE_PD, other, nullptr, 0, 0), 0);
  EXPECT_EQ(ibv_dealloc_pd(other), EBUSY);
  make_ends();
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(20, 10), address(500), region->rkey), IBV_WC_REM_ACCESS_ERR);
}

TEST_F(VerbsMemory, AnEmptyRegionTakesOnlyEmptyRequests) {
  ibv_mr* empty = ibv_reg_mr(pd_, memory_.data(), 0, kAllAccess);
  ASSERT_NE(empty, nullptr);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, {address(0), 0, empty->lkey}, address(0), empty->rkey),
            IBV_WC_SUCCESS);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(5, 1), address(0), empty->rkey), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(ibv_dereg_mr(empty), 0);
}

TEST_F(VerbsMemory, EachSizeThatTheQueryReportsIsTheLargestThatWorks) {
  ibv_device_attr device{};
  ASSERT_EQ(ibv_query_device(context_, &device), 0);
  for (const std::uint32_t more : {0U, 1U}) {
    EXPECT_EQ(ibv_create_cq(context_, device.max_cqe + static_cast<int>(more), nullptr, nullptr,
                            0) == nullptr,
              more != 0);
    const std::uint32_t depth = device.max_qp_wr + more;
    const std::uint32_t sges = device.max_sge + more;
    for (const ibv_qp_cap& cap : {ibv_qp_cap{depth, 1, 1, 1, 0},
                                  {1, depth, 1, 1, 0},
                                  {1, 1, sges, 1, 0},
                                  {1, 1, 1, sges, 0}}) {
      ibv_qp_init_attr wanted{nullptr, a_.cq, a_.cq, nullptr, cap, IBV_QPT_RC, 0};
      EXPECT_EQ(ibv_create_qp(pd_, &wanted) == nullptr, more != 0);
    }
    for (const ibv_srq_attr& sizes :
         {ibv_srq_attr{device.max_srq_wr + more, 1, 0}, {1, device.max_srq_sge + more, 0}}) {
      ibv_srq_init_attr wanted{nullptr, sizes};
      EXPECT_EQ(ibv_create_srq(pd_, &wanted) == nullptr, more != 0);
    }
  }
}

TEST_F(VerbsMemory, ADatagramQpTakesUcxsConnectionRequestInline) {
  ibv_qp_attr attributes{};
  ibv_qp_init_attr made{};
  ibv_qp* qp = make_end({.type = IBV_QPT_UD, .inline_bytes = 64}).qp;
  ASSERT_EQ(ibv_query_qp(qp, &attributes, IBV_QP_CAP, &made), 0);
  EXPECT_GE(made.cap.max_inline_data, 68);
}

TEST_F(VerbsMemory, ARegionStaysWhileAWindowIsBoundToIt) {
  ibv_mr* region =
      ibv_reg_mr(pd_, memory_.data(), 1000, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  ibv_mw* window = ibv_alloc_mw(pd_, IBV_MW_TYPE_1);
  ibv_mw_bind bind{7, IBV_SEND_SIGNALED, {region, address(100), 10, IBV_ACCESS_REMOTE_WRITE}};
  ASSERT_EQ(ibv_bind_mw(b_.qp, window, &bind), 0);
  ASSERT_EQ(next_completion(b_.cq).status, IBV_WC_SUCCESS);
  ASSERT_EQ(ibv_dereg_mr(region), EINVAL);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(5, 10), address(100), window->rkey), IBV_WC_SUCCESS);
  bind.bind_info.length = 0;
  ASSERT_EQ(ibv_bind_mw(b_.qp, window, &bind), 0);
  ASSERT_EQ(next_completion(b_.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
}

TEST_F(VerbsMemory, QueriesWriteNoMoreThanTheCallersStructure) {
  constexpr std::size_t kOlder = offsetof(ibv_port_attr, link_layer);
  union {
    ibv_port_attr port;
    std::array<std::uint8_t, sizeof(ibv_port_attr) + 8> bytes;
  } out{};
  const verbs_context* table = verbs_get_ctx(context_);
  out.bytes.fill(0xEE);
  ASSERT_EQ(table->query_port(context_, 1, &out.port, kOlder), 0);
  EXPECT_EQ(out.port.state, IBV_PORT_ACTIVE);
  EXPECT_EQ(out.bytes[kOlder], 0xEE);
  ASSERT_EQ(table->query_port(context_, 1, &out.port, sizeof out.bytes), 0);
  EXPECT_EQ(out.bytes.back(), 0);
  EXPECT_EQ(ibv_query_port(context_, 2, &out.port), EINVAL);
}

}  // namespace
}  // namespace manaq::test
