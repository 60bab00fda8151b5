#include "driver/gdma/region.hpp"

#include <algorithm>
#include <bit>
#include <vector>

namespace manaq::driver {
namespace {

// Takes as many pages as fit a message behind `Request`.
template <class Request>
Channel::Options take_pages(Request& request, std::span<const std::uint64_t>& pages) {
  const std::size_t fit = (hw::kMaxMessage - sizeof request) / sizeof pages[0];
  const auto taken = pages.first(std::min(fit, pages.size()));
  pages = pages.subspan(taken.size());
  request.pages_here = static_cast<std::uint32_t>(taken.size());
  return {.trailer = std::as_bytes(taken),
          .expected = pages.empty() ? hw::Status::ok : hw::Status::more_pages};
}

}  // namespace

std::uint64_t best_page_bytes(const DmaMemory& memory, std::span<const std::byte> part,
                              std::optional<std::uint64_t> iova) {
  std::uint64_t misalignment = kPageBytes << hw::CreateRegion::kMaxPageType;
  std::optional<std::uint64_t> previous_end;
  memory.for_each_run(part, [&](const bus::Extent& run) {
    misalignment |=
        previous_end ? *previous_end | run.address : run.address ^ iova.value_or(run.address);
    previous_end = run.address + run.bytes;
  });
  return std::uint64_t{1} << std::countr_zero(misalignment);
}

Region::Region(Function& function, const DmaMemory& memory, std::span<const std::byte> part,
               std::uint64_t page_bytes) {
  std::vector<std::uint64_t> pages;
  memory.for_each_run(part, [&](const bus::Extent& run) {
    for (auto page = round_down(run.address, page_bytes); page < run.address + run.bytes;
         page += page_bytes) {
      pages.push_back(page);
    }
  });

  hw::CreateRegion create{
      .bytes = part.size(),
      .first_page_offset = static_cast<std::uint32_t>(memory.bus_address(part) % page_bytes),
      .page_type = static_cast<std::uint32_t>(std::countr_zero(page_bytes / kPageBytes)),
      .total_pages = static_cast<std::uint32_t>(pages.size())};
  std::span<const std::uint64_t> unsent = pages;
  const Channel::Options first = take_pages(create, unsent);
  held_.emplace(function,
                hw::DestroyRegion{.region = function.channel().call(create, first).region});
  while (!unsent.empty()) {
    hw::AddPages add{.region = handle()};
    const Channel::Options more = take_pages(add, unsent);
    function.channel().call(add, more);
  }
}

}  // namespace manaq::driver
