#pragma once

#include <functional>
#include <utility>

#include "base/descriptor.hpp"

namespace manaq {

// A descriptor that a forked child does not keep, for a file that must end when this process closes
// it.
class ProcessDescriptor {
 public:
  ProcessDescriptor() = default;
  // No fork comes between `make` and this.
  explicit ProcessDescriptor(const std::function<Descriptor()>& make);
  ProcessDescriptor(ProcessDescriptor&&) noexcept = default;
  ProcessDescriptor& operator=(ProcessDescriptor&& other) noexcept {
    ProcessDescriptor taken(std::move(other));
    std::swap(descriptor_, taken.descriptor_);
    return *this;
  }
  ProcessDescriptor(const ProcessDescriptor&) = delete;
  ProcessDescriptor& operator=(const ProcessDescriptor&) = delete;
  ~ProcessDescriptor();

  [[nodiscard]] const Descriptor& descriptor() const noexcept { return descriptor_; }
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }
  explicit operator bool() const noexcept { return static_cast<bool>(descriptor_); }

 private:
  Descriptor descriptor_;
};

}  // namespace manaq
