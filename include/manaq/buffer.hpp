#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <utility>
#include <variant>

#include "manaq/await_safe.hpp"
#include "manaq/requests.hpp"

namespace manaq {

namespace async {
class Pool;
class AsyncQp;
}  // namespace async

namespace detail {

/// Something of one worker's that lives while it has users.
struct Counted {
  virtual void recycle() noexcept = 0;
  std::uint32_t users = 0;

 protected:
  ~Counted() = default;
};

template <class Object>
class Ref {
 public:
  Ref() = default;
  explicit Ref(Object* object) noexcept : object_(object) {
    if (object_ != nullptr) ++object_->users;
  }
  Ref(const Ref& other) noexcept : Ref(other.object_) {}
  Ref(Ref&& other) noexcept : object_(std::exchange(other.object_, nullptr)) {}
  Ref& operator=(Ref other) noexcept {
    std::swap(object_, other.object_);
    return *this;
  }
  ~Ref() {
    if (object_ != nullptr && --object_->users == 0) object_->recycle();
  }

  [[nodiscard]] Object* get() const noexcept { return object_; }
  Object* operator->() const noexcept { return object_; }

 private:
  Object* object_ = nullptr;
};

struct Block : Counted {
  const Keys* keys = nullptr;
  bool is_exposed = false;

 protected:
  ~Block() = default;
};

}  // namespace detail

/// Registered memory of one worker, and for that worker's thread alone. Copies and parts share the
/// bytes, which go back to the pool when the last of them, and the last operation on them, is gone.
class Buffer {
 public:
  Buffer() = default;

  [[nodiscard]] std::span<std::byte> bytes() const noexcept { return {data_, size_}; }
  [[nodiscard]] std::size_t size() const noexcept { return size_; }
  [[nodiscard]] std::string_view text() const noexcept {
    return {reinterpret_cast<const char*>(data_), size_};
  }

  /// These throw Error for bytes beyond the end.
  [[nodiscard]] Buffer part(std::size_t offset, std::size_t length) const {
    if (offset > size_ || length > size_ - offset) [[unlikely]]
      refuse_part(offset, length);
    return {block_.get(), {data_ + offset, length}};
  }
  [[nodiscard]] Buffer first(std::size_t length) const { return part(0, length); }
  /// Copies to the start, and returns that part.
  Buffer assign(std::span<const std::byte> source) const;  // NOLINT(modernize-use-nodiscard)
  Buffer assign(std::string_view source) const {           // NOLINT(modernize-use-nodiscard)
    return assign(std::as_bytes(std::span(source)));
  }

  [[nodiscard]] ibv_sge sge() const noexcept {
    return {.addr = reinterpret_cast<std::uintptr_t>(data_),
            .length = size_,
            .lkey = block_.get() != nullptr ? block_->keys->lkey() : 0};
  }
  /// What a peer needs to reach these bytes. Only those of `Worker::expose` are open to peers.
  [[nodiscard]] RemoteMemory remote() const noexcept {
    const bool is_exposed = block_.get() != nullptr && block_->is_exposed;
    return {.address = sge().addr, .rkey = is_exposed ? block_->keys->rkey() : 0};
  }

 private:
  friend class async::Pool;
  friend class async::AsyncQp;
  friend class Payload;

  Buffer(detail::Block* block, std::span<std::byte> memory) noexcept
      : block_(block), data_(memory.data()), size_(static_cast<std::uint32_t>(memory.size())) {}
  [[noreturn]] void refuse_part(std::size_t offset, std::size_t length) const;

  detail::Ref<detail::Block> block_;
  std::byte* data_ = nullptr;
  std::uint32_t size_ = 0;
};

/// The memory that an operation sends from or receives into: nothing, one piece or a list. The
/// operation holds on to buffers. What an SGE names, the caller must keep until it completes.
/// A list is read when the operation starts.
class Payload {
 public:
  Payload() = default;
  Payload(const Buffer& buffer) noexcept : sge_(buffer.sge()), block_(buffer.block_) {}
  Payload(const ibv_sge& sge) noexcept : sge_(sge) {}
  Payload(std::span<const Buffer> buffers) noexcept : list_(buffers) {}
  template <std::size_t Count>
    requires detail::kDestroysAwaitedTemporariesTwice
  Payload(std::array<Buffer, Count>&& /*buffers*/) noexcept {
    detail::refuse_temporary<std::array<Buffer, Count>>();
  }
  Payload(std::span<const ibv_sge> sges) noexcept : list_(sges) {}

 private:
  friend class async::AsyncQp;

  ibv_sge sge_ = {};
  detail::Ref<detail::Block> block_;
  std::variant<std::monostate, std::span<const Buffer>, std::span<const ibv_sge>> list_;
};

}  // namespace manaq
