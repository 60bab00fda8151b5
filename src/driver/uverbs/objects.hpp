// The control plane's objects that others are made from, with the kernel's handles for them.
#pragma once

#include <optional>

#include "driver/uverbs/control_plane.hpp"

namespace manaq::driver::uverbs {

// The file's one doorbell page, and a completion channel of its own.
class KernelPage final : public ControlPlane::Page {
 public:
  KernelPage(CommandFile& file, std::uint32_t vector, const EventFd& tick);

  [[nodiscard]] bus::DoorbellPage doorbells() const noexcept override { return doorbells_; }
  [[nodiscard]] int interrupt() const override { return channel_.get(); }
  [[nodiscard]] int poll_request() const override { return tick_.get(); }
  [[nodiscard]] bool discard_events() noexcept override;
  [[nodiscard]] bool trim_events() noexcept override;

  [[nodiscard]] std::uint32_t vector() const noexcept { return vector_; }

 private:
  bus::DoorbellPage doorbells_;
  std::uint32_t vector_;
  const EventFd& tick_;
  Descriptor channel_;
  std::uint32_t arms_ = 0;
};

// An object of the kind `Base`. It is allocated before its command, so that a want of memory leaves
// nothing in the kernel.
template <class Base>
class KernelObject : public Base {
 public:
  KernelObject(CommandFile& file, ib_uverbs_write_cmds undo) noexcept : file_(file), undo_(undo) {}
  ~KernelObject() override {
    if (!handle) return;
    constexpr std::string_view kAction = "destroy an object";
    if (undo_ == IB_USER_VERBS_CMD_DEALLOC_PD || undo_ == IB_USER_VERBS_CMD_DEREG_MR) {
      file_.undo({undo_, kAction, bytes_of(*handle)});
      return;
    }
    // A QP's request is the same as a CQ's, and its response is shorter.
    const ib_uverbs_destroy_cq request{.response = 0, .cq_handle = *handle, .reserved = 0};
    ib_uverbs_destroy_cq_resp events_read{};
    file_.undo({undo_, kAction, bytes_of(request),
                writable_bytes_of(events_read)
                    .first(undo_ == IB_USER_VERBS_CMD_DESTROY_QP ? sizeof(ib_uverbs_destroy_qp_resp)
                                                                 : sizeof events_read)});
  }

  std::optional<std::uint32_t> handle;

 private:
  CommandFile& file_;
  ib_uverbs_write_cmds undo_;
};

template <class Base>
[[nodiscard]] std::uint32_t handle_of(const Base& object) {
  return static_cast<const KernelObject<Base>&>(object).handle.value();
}

}  // namespace manaq::driver::uverbs
