#pragma once

#include <functional>
#include <utility>

#include "base/process_descriptor.hpp"

namespace manaq::softnic {

// A socket that a forked child does not keep: the child has no device, and would hold its parent's
// names, and hide its end. None of its calls waits.
class ProcessSocket {
 public:
  // Both throw Error. The second gives none if no caller waits.
  [[nodiscard]] static ProcessSocket open();
  [[nodiscard]] ProcessSocket accept() const;
  [[nodiscard]] static ProcessSocket adopt(Descriptor socket);

  ProcessSocket() = default;
  ProcessSocket(ProcessSocket&&) noexcept = default;
  ProcessSocket& operator=(ProcessSocket&& other) noexcept {
    ProcessSocket taken(std::move(other));
    std::swap(descriptor_, taken.descriptor_);
    return *this;
  }
  ProcessSocket(const ProcessSocket&) = delete;
  ProcessSocket& operator=(const ProcessSocket&) = delete;
  ~ProcessSocket();

  // It will say farewell when it closes, or when the process exits.
  void promise_farewell() const;

  [[nodiscard]] const Descriptor& descriptor() const noexcept { return descriptor_.descriptor(); }
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }
  explicit operator bool() const noexcept { return static_cast<bool>(descriptor_); }

 private:
  explicit ProcessSocket(const std::function<Descriptor()>& make) : descriptor_(make) {}

  ProcessDescriptor descriptor_;
};

}  // namespace manaq::softnic
