#include "manaq/completion_queue.hpp"

#include "driver/control/completion_queue.hpp"

namespace manaq {

CompletionQueue::CompletionQueue(const Context& context, std::uint32_t min_entries)
    : Handle(std::make_shared<driver::CompletionQueue>(object_of(context), min_entries)) {}

std::size_t CompletionQueue::poll(std::span<ibv_wc> completions) noexcept {
  return object().queue().poll(completions);
}

void CompletionQueue::arm() noexcept { object().arm(); }

std::uint32_t CompletionQueue::entries() const noexcept { return object().queue().entries(); }

bool CompletionQueue::overflowed() const noexcept { return object().queue().overflowed(); }

}  // namespace manaq
