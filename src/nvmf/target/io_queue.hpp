#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "nvmf/target/io_view.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf::target {

// Checks I/O commands, and has stores carry them out. Data moves straight between the host and a
// store that is in registered memory. All other data goes through one buffer, which the device and
// the store both use.
class IoQueue final : public Queue {
 public:
  IoQueue(Connection connection, const QueueParameters& parameters, TargetImpl& target,
          QueueSlot& queue_slot);
  ~IoQueue() override;

  // Later commands get the new view at once.
  Task<> adopt(IoView view, Drain drain);

 private:
  // io_queue.cpp: its life.
  Task<Answer> admit() override;
  Task<Answer> establish() override;
  // For the first worker. Null if the host has no such controller.
  [[nodiscard]] Controller* find_controller() const;
  Task<> await_commands_before(std::uint32_t view);
  void on_closed() override;
  // For a host with several paths: ends when the command may change these bytes, or the queue has
  // closed.
  Task<> await_turn(Slot& slot, std::uint64_t offset, std::uint64_t bytes);
  void end_turn(Slot& slot);

  // io_commands.cpp.
  void execute(Slot& slot) override;
  [[nodiscard]] Code objection_to(Slot& slot, const Namespace& volume) const noexcept;
  [[nodiscard]] std::optional<ibv_sge> in_place(const Slot& slot,
                                                const Namespace& volume) const noexcept;
  void transfer_in_place(Slot& slot, const Namespace& volume, const ibv_sge& blocks);
  void fetch_in_place(Slot& slot, const Namespace& volume, const ibv_sge& blocks);
  Task<> run(Slot& slot, const Namespace& volume);
  // For a read, a write or write_zeroes.
  Task<> call_store(const Slot& slot, const Namespace& volume, Buffer data);
  void send_data(Slot& slot, const Buffer& data);
  // Adds what it deallocates to `total_bytes`.
  Task<Code> manage_dataset(Slot& slot, const Namespace& volume, std::uint64_t& total_bytes);
  [[nodiscard]] bool has_buffer_room() const noexcept;
  Task<> await_buffer_room();
  [[nodiscard]] Buffer take_buffer(Slot& slot, std::size_t bytes);
  void give_back(std::size_t buffer_bytes) noexcept;

  TargetImpl& target_;
  QueueSlot& queue_slot_;
  std::size_t worker_index_;
  std::uint32_t max_transfer_bytes_;
  std::uint32_t packet_bytes_;
  std::shared_ptr<DiskQueue> disk_queue_;  // so that it lasts from one command to the next
  IoView view_;
  std::uint32_t views_ = 0;
  Condition task_ended_;
  std::vector<Slot*> behind_fence_;

  // The host was asked, and has answered, after these writes had come.
  WriteOrder::Number probed_after_ = 0;
  WriteOrder::Number alive_after_ = 0;
  Condition turn_came_;
  std::function<void()> wake_;

  std::size_t buffered_bytes_ = 0;
  // Commands get buffers in the order in which they have asked.
  std::uint64_t buffers_asked_ = 0;
  std::uint64_t buffers_given_ = 0;
  Condition buffer_room_;
};

}  // namespace manaq::nvmf::target
