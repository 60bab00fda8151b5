#include <algorithm>

#include "manaq/nvmf_store.hpp"
#include "nvmf/target/work.hpp"

namespace manaq::nvmf {

Task<> Store::write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes) {
  const Buffer zeros = worker.buffer(std::min<std::uint64_t>(bytes, target::kSliceBytes));
  for (std::uint64_t done = 0; done < bytes; done += zeros.size()) {
    if (done != 0) co_await worker.sleep({});
    const Buffer slice = zeros.first(std::min<std::uint64_t>(bytes - done, zeros.size()));
    std::ranges::fill(slice.bytes(), std::byte{0});  // `write` may have encrypted it in place
    co_await write(worker, offset + done, slice);
  }
}

Task<> Store::deallocate(Worker&, std::uint64_t, std::uint64_t) { co_return; }

std::optional<ibv_sge> Store::in_place(std::uint64_t, std::uint32_t) const noexcept {
  return std::nullopt;
}

}  // namespace manaq::nvmf
