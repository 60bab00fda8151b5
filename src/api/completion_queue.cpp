#include "manaq/completion_queue.hpp"

#include "driver/objects/completion_queue.hpp"

namespace manaq {

CompletionQueue::CompletionQueue(const Context& context, std::uint32_t min_entries)
    : Handle(std::make_shared<driver::CompletionQueue>(object_of(context), min_entries)) {}

std::size_t CompletionQueue::poll(std::span<ibv_wc> completions) noexcept {
  const driver::Context::Use use(object().context());
  return object().queue().poll(completions);
}

void CompletionQueue::arm() noexcept {
  const driver::Context::Use use(object().context());
  object().arm();
}

std::uint32_t CompletionQueue::entries() const noexcept { return object().queue().entries(); }

std::uint64_t CompletionQueue::solicited() const noexcept { return object().queue().solicited(); }

bool CompletionQueue::overflowed() const noexcept { return object().queue().overflowed(); }

}  // namespace manaq
