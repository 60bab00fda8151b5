#pragma once

#include <infiniband/verbs.h>

#include <mutex>
#include <span>

#include "verbs/context.hpp"

// What posting to a QP and to an SRQ have in common.
namespace manaq::verbs {

template <class Request>
std::span<const ibv_sge> sges_of(const Request& request) noexcept {
  return {request.sg_list, static_cast<unsigned>(request.num_sge)};  // too many, if negative
}

// For a list that starts with `first`.
template <class Request>
int refused(Request* first, const Posted& posted, Request** bad) noexcept {
  for (std::size_t i = 0; i < posted.count; ++i) first = first->next;
  *bad = first;
  return posted.status == PostStatus::queue_full ? ENOMEM : EINVAL;
}

template <class Native>
int post_receives(const Object& object, Verb verb, Shard& shard, Native& native, ibv_recv_wr* next,
                  ibv_recv_wr** bad) noexcept {
  if (const int number = object.refusal_of(verb); number != 0) [[unlikely]] {
    *bad = next;
    return number;
  }
  const Uncancellable uncancellable(port_may_call_kernel);
  const std::scoped_lock lock(shard);
  shard.note_use();
  auto& receives = shard.batch().receives;
  while (next != nullptr) {
    ibv_recv_wr* const first = next;
    std::size_t count = 0;
    for (; next != nullptr && count < receives.size(); next = next->next)
      receives[count++] = {next->wr_id, sges_of(*next)};
    const Posted posted = native.post_recv(std::span(receives.data(), count));
    if (!posted) [[unlikely]]
      return refused(first, posted, bad);
  }
  return 0;
}

}  // namespace manaq::verbs
