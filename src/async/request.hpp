#pragma once

#include <endian.h>
#include <infiniband/verbs.h>

#include <deque>
#include <memory>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/operation.hpp"
#include "manaq/waiting.hpp"

namespace manaq::async {

class RequestPool;

// Of a receive whose completion has flags. `word` is its `imm_data`.
inline void add_details(Result& result, unsigned flags, std::uint32_t word, bool written) noexcept {
  if ((flags & IBV_WC_WITH_IMM) != 0) result.immediate = be32toh(word);
  if ((flags & IBV_WC_WITH_INV) != 0) result.invalidated = word;
  result.written = written;
}

struct Request;

// What every operation uses. With the start of its Pending, that is two cache lines.
struct RequestHead {
  Request* next = nullptr;
  AsyncQp* queues = nullptr;
  ibv_sge sge = {};
  detail::Counted* memory = nullptr;  // of which it is a user
  RequestPool* request_pool = nullptr;
  bool is_receive = false;
  bool holds_more = false;          // an address, or extras in use
  Status verdict = Status::closed;  // if it is flushed
};

// The state of one operation. The device knows it by its address.
struct alignas(64) Request : RequestHead, detail::Pending {
  // What few operations need.
  struct Extras final : detail::Deferred {
    explicit Extras(Request& owner) noexcept : request(owner) {}
    void set_deadline(Instant time);
    void run() override;

    Request& request;
    Instant deadline = Instant::max();
    bool may_be_withdrawn = true;  // then
    std::vector<ibv_sge> sges;
    std::vector<detail::Ref<detail::Counted>> held;
  };

  [[nodiscard]] static Request& named(std::uint64_t wr_id) noexcept {
    return *reinterpret_cast<Request*>(wr_id);
  }
  [[nodiscard]] std::uint64_t wr_id() noexcept { return reinterpret_cast<std::uintptr_t>(this); }
  Extras& use_extras();
  [[gnu::noinline]] void let_go_of_more() noexcept;

  detail::Ref<detail::Counted> address;
  std::unique_ptr<Extras> extras;
};

// A worker's requests. It grows to the most that were under way at once, and outlives its worker if
// an Operation does.
class RequestPool final : public detail::Counted, Immovable {
 public:
  static detail::Ref<RequestPool> create() { return detail::Ref(new RequestPool); }

  [[nodiscard]] Request& take() {
    if (spare_ == nullptr) [[unlikely]]
      grow();
    ++users;
    return *std::exchange(spare_, spare_->next);
  }
  void give_back(Request& request) noexcept {
    request.next = std::exchange(spare_, &request);
    if (--users == 0) [[unlikely]]
      recycle();
  }
  [[nodiscard]] std::size_t in_use() const noexcept { return users - 1; }

  [[gnu::noinline]] void recycle() noexcept override { delete this; }

  Reactor* reactor = nullptr;  // while it has one

 private:
  RequestPool() = default;
  ~RequestPool() = default;
  [[gnu::noinline]] void grow() {
    spare_ = &requests_.emplace_back();
    spare_->request_pool = this;
  }

  Request* spare_ = nullptr;
  std::deque<Request> requests_;
};

}  // namespace manaq::async
