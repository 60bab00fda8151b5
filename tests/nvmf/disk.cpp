#include "nvmf/disk.hpp"

#include <liburing.h>

namespace manaq::test {
namespace {

Disk* watching = nullptr;

}  // namespace

bool Disk::is_available() {
  io_uring ring{};
  if (io_uring_queue_init(1, &ring, 0) != 0) return false;
  io_uring_queue_exit(&ring);
  return true;
}

Disk::Disk() noexcept { watching = this; }

Disk::~Disk() { watching = nullptr; }

}  // namespace manaq::test

// NOLINTNEXTLINE(readability-identifier-naming): the linker's
extern "C" int __wrap_io_uring_submit(io_uring* ring) {
  manaq::test::Disk* disk = manaq::test::watching;
  if (disk == nullptr) return io_uring_submit_and_wait(ring, 0);
  if (disk->stalled) return 0;
  for (unsigned index = ring->sq.sqe_head; index != ring->sq.sqe_tail; ++index) {
    io_uring_sqe& entry = ring->sq.sqes[index & ring->sq.ring_mask];
    disk->opcodes.push_back(entry.opcode);
    if (disk->meddle) disk->meddle(entry);
  }
  return io_uring_submit_and_wait(ring, io_uring_sq_ready(ring));
}
