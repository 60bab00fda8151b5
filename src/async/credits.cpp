#include "async/credits.hpp"

#include <endian.h>

#include <algorithm>
#include <chrono>

#include "async/async_qp.hpp"
#include "base/bytes.hpp"
#include "base/prefetch.hpp"

namespace manaq::async {
namespace {

// Big-endian.
struct CreditTrailer {
  std::uint32_t mark;
  std::uint32_t rkey;
  std::uint16_t address;
  std::uint16_t window;
};
static_assert(sizeof(CreditTrailer) == CreditSource::kBytes);

// It depends on the queue pair, so no program's constant bytes can pass for it every time.
std::uint32_t credit_mark(const cm::Offer& offer) noexcept {
  return htobe32(0xC7ED'1751 ^ offer.qpn);
}

}  // namespace

void CreditSource::put_into(cm::Offer& offer, std::size_t full_bytes) const {
  offer.private_data.resize(full_bytes);
  store(&offer.private_data[full_bytes - kBytes],
        CreditTrailer{.mark = credit_mark(offer),
                      .rkey = htobe32(word.rkey),
                      .address = htobe16(static_cast<std::uint16_t>(word.address)),
                      .window = htobe16(static_cast<std::uint16_t>(window))});
}

std::optional<CreditSource> CreditSource::take_from(cm::Offer& offer) noexcept {
  if (offer.private_data.size() < kBytes) return std::nullopt;
  const std::span<std::byte> end = std::span(offer.private_data).last(kBytes);
  const auto trailer = load<CreditTrailer>(end.data());
  const CreditSource source{.word = {be16toh(trailer.address), be32toh(trailer.rkey)},
                            .window = be16toh(trailer.window)};
  if (trailer.mark != credit_mark(offer) || source.word.address >= kPageBytes ||
      source.word.address % kCacheLineBytes != 0 || source.window == 0 ||
      source.window > kLargestWindow)
    return std::nullopt;
  std::ranges::fill(end, std::byte{0});
  return source;
}

SendCredits::SendCredits(AsyncQp& queues, const CreditSource& source)
    : available_(source.window),
      window_(source.window),
      limit_(source.window),
      granted_(source.window),
      queues_(queues),
      word_(source.word),
      answer_(queues.reactor().pool().take(sizeof(CreditWord))) {}

void SendCredits::ask(bool sends_wait) noexcept {
  // A worker's timers are no finer.
  constexpr Duration kShortestTimer = std::chrono::microseconds(10);
  if (available_ == granted_ && (available_ != 0 || !sends_wait)) return;
  if (pause_ < kShortestTimer) return read_word();
  is_asking_ = true;
  Reactor& reactor = queues_.reactor();
  reactor.timers().set(*this, reactor.now() + pause_);
}

void SendCredits::read_word() noexcept {
  const ibv_sge into = answer_.sge();
  is_asking_ = queues_.post_own({.sges = {&into, 1}, .opcode = IBV_WR_RDMA_READ, .remote = word_},
                                [this](const Result& read) {
                                  if (read) on_word();
                                });
}

// The pause settles where each answer brings a good part of the window.
void SendCredits::on_word() noexcept {
  using namespace std::chrono_literals;
  is_asking_ = false;
  const auto word = load<CreditWord>(answer_.bytes().data());
  const std::uint32_t gained = be32toh(word.limit) - limit_;
  // A device need not read the word at one instant.
  if (gained <= CreditSource::kLargestWindow - available_) {
    limit_ += gained;
    available_ += gained;
    window_ = std::clamp(be32toh(word.window), 1U, CreditSource::kLargestWindow);
  }
  granted_ = available_;
  if (4 * available_ < window_ && queues_.has_waiting_sends()) {
    pause_ = std::clamp<Duration>(2 * pause_, 1us, 10ms);
  } else {
    pause_ = available_ >= window_ ? 0ns : pause_ / 2;
  }
}

}  // namespace manaq::async
