#include "nvmf/target/meters.hpp"

#include <algorithm>
#include <bit>

namespace manaq::nvmf::target {

void Meters::count(std::size_t worker, Opcode opcode, std::uint64_t bytes, Code code,
                   Duration latency) noexcept {
  Share& share = shares_[worker];
  Meter& meter = share.meters[index_of(opcode)];
  const auto nanoseconds = static_cast<std::uint64_t>(
      std::max<std::int64_t>(std::chrono::nanoseconds(latency).count(), 0));
  const std::size_t bucket = nanoseconds != 0 ? std::bit_width((nanoseconds - 1) / 1000) : 0;
  meter.latencies[std::min(bucket, meter.latencies.size() - 1)].add(1);
  meter.nanoseconds.add(nanoseconds);
  code == Code::success ? meter.bytes.add(bytes) : meter.errors.add(1);
  if (code == Code::read_error || code == Code::write_fault) share.media_errors.add(1);
}

void Meters::add_to(NamespaceStatistics& sum) const noexcept {
  for (const Share& share : shares_) {
    sum.media_errors += share.media_errors.get();
    for (const CommandKind& kind : kCommandKinds) {
      const Meter& meter = share.meters[index_of(kind.opcode)];
      CommandStatistics& statistics = sum.*kind.statistics;
      statistics.bytes += meter.bytes.get();
      statistics.errors += meter.errors.get();
      statistics.total_latency += std::chrono::nanoseconds(meter.nanoseconds.get());
      for (std::size_t i = 0; i < meter.latencies.size(); ++i) {
        const std::uint64_t commands = meter.latencies[i].get();
        statistics.latencies[i] += commands;
        statistics.commands += commands;
      }
    }
  }
}

}  // namespace manaq::nvmf::target
