// What an I/O queue does with a command. Linux: nvmet_file_parse_io_cmd, and the handlers it picks.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/prefetch.hpp"
#include "nvmf/target/io_queue.hpp"

namespace manaq::nvmf::target {
namespace {

// Each queue has an allowance of its own, so a host that stalls holds up no other.
constexpr std::size_t kBufferAllowance = 8 << 20;

// These three are for a read, a write or write_zeroes.
std::uint64_t offset_of(const Command& command, const Namespace& volume) noexcept {
  return command.first_block() << volume.block_shift;
}
std::uint32_t length_of(const Command& command, const Namespace& volume) noexcept {
  return command.blocks() << volume.block_shift;
}
bool is_durable(const Command& command) noexcept {
  return (command.dword12 & kForceUnitAccess) != 0;
}

bool transfers(Opcode opcode) noexcept { return opcode == Opcode::read || opcode == Opcode::write; }

bool names_blocks(Opcode opcode) noexcept {
  return transfers(opcode) || opcode == Opcode::write_zeroes;
}

void copy_from_capsule(const Slot& slot, const ibv_sge& blocks) noexcept {
  std::memcpy(reinterpret_cast<std::byte*>(blocks.addr), slot.data_in_capsule(), blocks.length);
}

}  // namespace

void IoQueue::execute(Slot& slot) {
  if (view_.fenced) [[unlikely]]
    return behind_fence_.push_back(&slot);
  const Opcode opcode = slot.command.opcode;
  if (!names_blocks(opcode) && opcode != Opcode::flush && opcode != Opcode::manage_dataset)
    return respond(slot, Code::invalid_opcode);
  const Namespace* volume = view_.find(slot.command.namespace_id);
  if (volume == nullptr) return respond(slot, Code::invalid_namespace);
  if (const Code code = objection_to(slot, *volume); code != Code::success) {
    volume->meters->count(worker_index_, opcode, 0, code, {});
    return respond(slot, code);
  }

  const bool needs_no_turn = opcode == Opcode::read || view_.write_order == nullptr;
  if (transfers(opcode) && needs_no_turn && !is_durable(slot.command)) {
    if (const auto blocks = in_place(slot, *volume))
      return transfer_in_place(slot, *volume, *blocks);
  }
  worker().spawn(run(slot, *volume));
}

[[gnu::always_inline]] inline Code IoQueue::objection_to(Slot& slot,
                                                         const Namespace& volume) const noexcept {
  const Command& command = slot.command;
  const bool reads = command.opcode == Opcode::read;
  if (volume.read_only && !reads && command.opcode != Opcode::flush) return Code::write_protected;
  if (!names_blocks(command.opcode)) return Code::success;
  if (transfers(command.opcode)) {
    const std::uint32_t bytes = length_of(command, volume);
    if (bytes > max_transfer_bytes_) return Code::invalid_field;
    const Code code = check_data(slot, bytes, reads ? Direction::to_host : Direction::from_host);
    if (code != Code::success) return code;
  }
  return volume.holds(command.first_block(), command.blocks()) ? Code::success
                                                               : Code::lba_out_of_range;
}

[[gnu::always_inline]] inline std::optional<ibv_sge> IoQueue::in_place(
    const Slot& slot, const Namespace& volume) const noexcept {
  // Between two packets of one block, the connection may end or another command may run.
  const bool moves_whole_blocks = 1U << volume.block_shift <= packet_bytes_ || !slot.used_key;
  if (!volume.allows_in_place || !moves_whole_blocks) return std::nullopt;
  return volume.store->in_place(offset_of(slot.command, volume), length_of(slot.command, volume));
}

// This needs no task.
void IoQueue::transfer_in_place(Slot& slot, const Namespace& volume, const ibv_sge& blocks) {
  if (slot.command.opcode == Opcode::read) {
    // The software adapter copies them at the end of this turn, and looks ahead from there.
    prefetch_to_read(blocks.addr, std::min<std::size_t>(blocks.length, kPageBytes));
    connection().write(blocks, slot.command.sgl.remote()).detach();
  } else if (slot.used_key) {
    return fetch_in_place(slot, volume, blocks);
  } else {
    copy_from_capsule(slot, blocks);
  }
  volume.meters->count(worker_index_, slot.command.opcode, blocks.length);
  respond(slot, Code::success);
}

void IoQueue::fetch_in_place(Slot& slot, const Namespace& volume, const ibv_sge& blocks) {
  const auto answer = [this, &slot, &volume, begun = worker().now()](const Result& got) {
    if (!got) return close();
    volume.meters->count(worker_index_, Opcode::write, got.bytes, Code::success,
                         worker().now() - begun);
    respond(slot, Code::success);
  };
  connection().read(blocks, slot.command.sgl.remote()).then(answer);
}

// It is one task with few below it, since each costs as much as posting a request. Once the queue
// has closed, no further step begins.
Task<> IoQueue::run(Slot& slot, const Namespace& volume) {
  const Command& command = slot.command;
  const bool reads = command.opcode == Opcode::read;
  const bool writes = command.opcode == Opcode::write;
  const Instant begun = worker().now();
  std::uint64_t bytes = 0;
  Code code = Code::success;
  hold();
  slot.task_view = views_;
  try {
    if (names_blocks(command.opcode)) {
      bytes = length_of(command, volume);
      if (!reads && view_.write_order) co_await await_turn(slot, offset_of(command, volume), bytes);
      const std::optional<ibv_sge> blocks = writes ? in_place(slot, volume) : std::nullopt;
      Buffer data;
      if (slot.used_key && !blocks) {
        if (!has_buffer_room()) co_await await_buffer_room();
        if (is_open()) data = take_buffer(slot, bytes);
      } else if (writes && !slot.used_key) {
        data = data_in_capsule(slot, bytes);
        if (blocks && is_open()) copy_from_capsule(slot, *blocks);
      }
      if (writes && slot.used_key && is_open()) {
        const Operation fetch =
            connection().read(blocks ? Payload(*blocks) : Payload(data), command.sgl.remote());
        const Result got = co_await fetch;
        if (!got) close();
      }
      if (!blocks && is_open()) co_await call_store(slot, volume, data);
      end_turn(slot);
      if (reads && is_open()) send_data(slot, data);
    } else if (command.opcode == Opcode::manage_dataset) {
      code = co_await manage_dataset(slot, volume, bytes);
    }
    const bool flushes =
        names_blocks(command.opcode) ? is_durable(command) : command.opcode == Opcode::flush;
    if (flushes && volume.needs_flush && is_open()) co_await volume.store->flush(worker());
  } catch (...) {
    end_turn(slot);
    if (is_open())
      code =
          volume.status_for(std::current_exception(), reads ? Code::read_error : Code::write_fault);
  }
  if (is_open())
    volume.meters->count(worker_index_, command.opcode, bytes, code, worker().now() - begun);
  give_back(std::exchange(slot.buffered_bytes, 0));
  slot.task_view.reset();
  task_ended_.notify_all();
  respond(slot, code);
  release();
}

Task<> IoQueue::call_store(const Slot& slot, const Namespace& volume, Buffer data) {
  const std::uint64_t offset = offset_of(slot.command, volume);
  switch (slot.command.opcode) {
    case Opcode::read: return volume.store->read(worker(), offset, std::move(data));
    case Opcode::write: return volume.store->write(worker(), offset, std::move(data));
    default: return volume.store->write_zeroes(worker(), offset, length_of(slot.command, volume));
  }
}

void IoQueue::send_data(Slot& slot, const Buffer& data) {
  connection()
      .write(data, slot.command.sgl.remote())
      .then([this, bytes = std::exchange(slot.buffered_bytes, 0)](const Result& sent) {
        if (sent.status == Status::refused) close();
        give_back(bytes);
      });
}

Task<Code> IoQueue::manage_dataset(Slot& slot, const Namespace& volume,
                                   std::uint64_t& total_bytes) {
  constexpr std::size_t kMaxRanges = 256;
  std::vector<Range> ranges((slot.command.dword10 & 0xFF) + 1);
  // Linux may send room for all ranges, however few it uses.
  const std::size_t listed = ranges.size() * sizeof(Range);
  const Buffer list = worker().buffer(
      std::clamp<std::size_t>(slot.command.sgl.bytes(), listed, kMaxRanges * sizeof(Range)));
  const Code code = co_await fetch(slot, list);
  if (code != Code::success || (slot.command.dword11 & kDeallocate) == 0) co_return code;
  std::memcpy(ranges.data(), list.bytes().data(), listed);
  for (const Range& range : ranges) {
    if (!volume.holds(range.first_block, range.blocks)) co_return Code::lba_out_of_range;
  }
  for (const Range& range : ranges) {
    if (range.blocks == 0 || !is_open()) continue;
    const std::uint64_t offset = range.first_block << volume.block_shift;
    const std::uint64_t bytes = std::uint64_t{range.blocks} << volume.block_shift;
    if (view_.write_order) co_await await_turn(slot, offset, bytes);
    if (is_open()) co_await volume.store->deallocate(worker(), offset, bytes);
    end_turn(slot);
    total_bytes += bytes;
  }
  co_return Code::success;
}

bool IoQueue::has_buffer_room() const noexcept {
  return buffers_given_ == buffers_asked_ && buffered_bytes_ < kBufferAllowance;
}

Task<> IoQueue::await_buffer_room() {
  const std::uint64_t place = buffers_asked_++;
  while (is_open() && (place != buffers_given_ || buffered_bytes_ >= kBufferAllowance))
    co_await buffer_room_.wait();
  if (++buffers_given_ != buffers_asked_) buffer_room_.notify_all();
}

Buffer IoQueue::take_buffer(Slot& slot, std::size_t bytes) {
  buffered_bytes_ += slot.buffered_bytes = bytes;
  return worker().buffer(bytes);
}

void IoQueue::give_back(std::size_t buffer_bytes) noexcept {
  buffered_bytes_ -= buffer_bytes;
  if (buffers_given_ != buffers_asked_) buffer_room_.notify_all();
}

}  // namespace manaq::nvmf::target
