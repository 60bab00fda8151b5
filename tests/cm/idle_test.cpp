// This replaces the suite's `new`, to count.
#include <gtest/gtest.h>

#include <cstdlib>
#include <new>

#include "cm/fixture.hpp"

namespace {
thread_local std::size_t allocations = 0;
}  // namespace

// NOLINTBEGIN(*-no-malloc,*-owning-memory)
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
// NOLINTEND(*-no-malloc,*-owning-memory)

namespace manaq::cm {
namespace {

TEST(CmIdle, APollWithNothingToDoAllocatesNothing) {
  Pair pair;
  const std::size_t at_first = allocations;
  pair.establish();
  pair.request({.qpn = 101});  // so that a timer runs
  const std::size_t before = allocations;
  ASSERT_GT(before, at_first);
  bool any = false;
  for (int turn = 0; turn < 1000; ++turn)
    any = any || pair.client.manager.poll(Instant(turn * 1us));
  EXPECT_EQ(allocations, before);
  EXPECT_FALSE(any);
}

}  // namespace
}  // namespace manaq::cm
