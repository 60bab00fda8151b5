#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <thread>
#include <utility>

#include "driver/uverbs/fake_kernel.hpp"
#include "fuzz/target.hpp"

namespace manaq::fuzz {

// Refuses commands to the tests' kernel, and damages its replies and its files. It leaves the
// numbers of descriptors alone: with a wrong one, the driver would close a file of the fuzzer's.
class MeddlingKernel final : public driver::uverbs::System {
 public:
  MeddlingKernel(test::FakeKernel& kernel, Input& input);

  [[nodiscard]] Descriptor open(const std::filesystem::path& node, int flags) override;
  [[nodiscard]] bool ioctl(int file, ib_uverbs_ioctl_hdr& header) override;
  [[nodiscard]] bool write(int file, std::span<const std::byte> command) override;

  void damage_file();
  void raise_event();
  // An event of rdma_cm, of any type, for that id.
  void raise_cm_event(cm::Id id);

  // It may be refused, but only once something has been meddled with.
  template <class Action>
  void attempt(Action action) const try {
    action();
  } catch (const Error& refusal) {
    ensure(has_meddled_, refusal.what());
  }

  [[nodiscard]] bool has_cm_events() const noexcept { return cm_events_ != 0 && !is_removed_; }
  // Whether just the handles that it has given out have come back.
  [[nodiscard]] bool has_all_objects_back() const noexcept { return objects_.is_settled(); }
  [[nodiscard]] bool has_all_ids_back() const noexcept { return ids_.is_settled(); }

 private:
  struct Handles {
    // A kind is the command that destroys it.
    using Handle = std::pair<std::uint64_t, std::uint32_t>;

    void take_back(Handle handle) { has_had_unknown |= given.extract(handle).empty(); }
    [[nodiscard]] bool is_settled() const noexcept { return given.empty() && !has_had_unknown; }

    std::multiset<Handle> given;
    bool has_had_unknown = false;
  };

  [[nodiscard]] bool refuses();
  void meddle(std::span<std::byte> bytes);

  test::FakeKernel& kernel_;
  Input& input_;
  std::thread::id inputs_thread_ = std::this_thread::get_id();
  bool has_meddled_ = false;
  unsigned cm_events_ = 0;
  bool is_removed_ = false;
  std::uint32_t last_number_ = test::FakeKernel::kQpNumber;
  std::uint32_t last_id_ = 1000;
  Handles objects_;
  Handles ids_;
};

}  // namespace manaq::fuzz
