// Serves a thin NVMe-oF namespace of 1 TiB, which takes memory only for the blocks that are
// written:
//   own_store &
//   manaq-nvmf write README.md --offset 512G --connect 192.0.2.1
#include <algorithm>
#include <array>
#include <iostream>
#include <manaq/manaq.hpp>
#include <manaq/nvmf_target.hpp>
#include <map>
#include <mutex>

namespace {

constexpr std::uint32_t kBlockBytes = 4096;
constexpr std::size_t kMaxBlocks = 4096;

class ThinStore final : public manaq::nvmf::Store {
 public:
  manaq::Task<> read(manaq::Worker&, std::uint64_t offset, manaq::Buffer into) override {
    const std::scoped_lock lock(mutex_);
    std::ranges::fill(into.bytes(), std::byte{0});
    const auto end = blocks_.lower_bound(offset + into.size());
    for (auto block = blocks_.lower_bound(offset); block != end; ++block)
      into.part(block->first - offset, kBlockBytes).assign(block->second);
    co_return;
  }

  manaq::Task<> write(manaq::Worker&, std::uint64_t offset, manaq::Buffer from) override {
    const std::scoped_lock lock(mutex_);
    for (std::size_t at = 0; at < from.size(); at += kBlockBytes) {
      if (blocks_.size() == kMaxBlocks && !blocks_.contains(offset + at))
        throw std::system_error(std::make_error_code(std::errc::no_space_on_device));
      std::ranges::copy(from.part(at, kBlockBytes).bytes(), blocks_[offset + at].begin());
    }
    co_return;
  }

  manaq::Task<> flush(manaq::Worker&) override { co_return; }

  manaq::Task<> deallocate(manaq::Worker&, std::uint64_t offset, std::uint64_t bytes) override {
    const std::scoped_lock lock(mutex_);
    blocks_.erase(blocks_.lower_bound(offset), blocks_.lower_bound(offset + bytes));
    co_return;
  }

 private:
  std::mutex mutex_;  // each worker calls on its own thread
  std::map<std::uint64_t, std::array<std::byte, kBlockBytes>> blocks_;  // by offset
};

manaq::Task<> start(manaq::Worker& worker, manaq::nvmf::Target& target) {
  if (worker.index() != 0) co_return;
  const manaq::Endpoint local = co_await target.start();
  std::cout << "serving on port " << local.port << '\n' << std::flush;
}

}  // namespace

int main(int argc, char** argv) try {
  manaq::Runtime runtime(argc, argv);
  const manaq::nvmf::NamespaceConfig thin{
      .bytes = 1ULL << 40, .block_bytes = kBlockBytes, .store = std::make_shared<ThinStore>()};
  manaq::nvmf::Target target(runtime, {.subsystems = {{.namespaces = {thin}}}});
  return runtime.on_each_worker([&](manaq::Worker& worker) { return start(worker, target); });
} catch (const manaq::Error& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
