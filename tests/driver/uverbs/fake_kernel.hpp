// Plays Linux's mana_ib and rdma_cm behind the system calls. It knows the ABI only by its offsets,
// so that it shares no structure with the driver.
#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <ostream>
#include <span>
#include <string>
#include <vector>

#include "base/bytes.hpp"
#include "driver/uverbs/system.hpp"
#include "manaq/manaq.hpp"
#include "runtime/scratch_folder.hpp"

namespace manaq::test {

// A structure of the ABI.
struct Record {
  Record(std::size_t size = 0) : bytes(size) {}  // NOLINT(*-explicit-*): {} is none
  explicit Record(std::span<const std::byte> from) : bytes(from.begin(), from.end()) {}

  template <class Value>
  Record& put(std::size_t offset, const Value& value) {
    std::ignore = bytes.at(offset + sizeof value - 1);
    store(&bytes[offset], value);
    return *this;
  }
  Record& u8(std::size_t offset, std::uint8_t value) { return put(offset, value); }
  Record& u16(std::size_t offset, std::uint16_t value) { return put(offset, value); }
  Record& u32(std::size_t offset, std::uint32_t value) { return put(offset, value); }
  Record& u64(std::size_t offset, std::uint64_t value) { return put(offset, value); }
  // A sockaddr_in or a sockaddr_in6.
  Record& address(std::size_t offset, const Endpoint& endpoint);
  template <class Value>
  [[nodiscard]] Value get(std::size_t offset) const {
    std::ignore = bytes.at(offset + sizeof(Value) - 1);
    return load<Value>(&bytes[offset]);
  }

  friend bool operator==(const Record&, const Record&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Record& record);

  std::vector<std::byte> bytes;
};

// A command of uverbs or of rdma_cm. The latter's pointer to its response is blanked.
struct Request {
  friend bool operator==(const Request&, const Request&) = default;
  friend std::ostream& operator<<(std::ostream& out, const Request& request);

  unsigned code;
  Record input;
  std::size_t output_bytes = 0;
  Record driver_input = {};
  std::size_t driver_output_bytes = 0;
};

struct RootFolder {
  ScratchFolder folder;
};

class FakeKernel final : RootFolder, public driver::uverbs::System {
 public:
  static constexpr const char* kPciAddress = "7870:00:00.0";
  static constexpr std::uint64_t kGuid = 0x1122'3344'5566'7788;
  static constexpr std::uint32_t kQpNumber = 0x204;
  static constexpr std::uint16_t kPickedPort = 40'000;

  // Linux 7.3 with a device that is ready: eth0, 10.0.0.4 at GID 3.
  FakeKernel();

  // Paths are below the root.
  void write_file(const std::string& path, const std::string& line) const;
  void remove(const std::string& path) const;
  void set_gid(unsigned index, const std::string& gid) const;

  // All since the last call, but for the looks at the port.
  std::vector<Request> take();
  std::vector<Request> take_cm();
  // For a forked child, in which the lock may be held for ever.
  [[nodiscard]] std::size_t count_without_lock() const noexcept { return requests_.size(); }
  // Whether the descriptor that was last given out for uverbs still is that file.
  [[nodiscard]] bool is_open() const;
  // The commands for which this gives an errno fail with it.
  void refuse(std::function<int(const Request&)> rule);
  void refuse_cm(unsigned code, int number);

  void raise(std::uint32_t type, std::uint64_t element = 0) const;
  void raise_completion() const;
  void raise_cm(const Record& event);
  // From now on commands give EIO.
  void begin_removal() {
    refuse([](const Request&) { return EIO; });
  }

  [[nodiscard]] std::uint64_t doorbell_at(std::size_t offset) const;
  // The request that the next query of a route tells of.
  void set_route(std::uint64_t guid, const Endpoint& local, const Endpoint& peer, ibv_mtu mtu);

  [[nodiscard]] Descriptor open(const std::filesystem::path& node, int flags) override;
  [[nodiscard]] bool ioctl(int file, ib_uverbs_ioctl_hdr& header) override;
  [[nodiscard]] bool write(int file, std::span<const std::byte> command) override;

  bool has_cm = true;
  std::vector<Record> methods;  // each header and its attributes, of all but "invoke write"

 private:
  [[nodiscard]] std::pair<Record, Record> answer(const Request& request);
  [[nodiscard]] Record answer_cm(const Request& request);

  std::mutex mutex_;
  std::vector<Request> requests_;
  std::vector<Request> cm_requests_;
  std::function<int(const Request&)> rule_;
  std::map<unsigned, int> cm_refusals_;
  std::deque<Record> cm_events_;
  std::uint32_t next_handle_ = 0;
  std::uint32_t next_cm_id_ = 0;
  Record route_{208};
  ibv_mtu cm_mtu_ = IBV_MTU_1024;
  Descriptor page_;
  int given_ = -1;
  Descriptor events_;
  Descriptor channel_;
  EventFd cm_news_;
};

// It can be opened again after a loss.
Device device_on(const std::shared_ptr<FakeKernel>& kernel, const std::string& name = "kernel",
                 Config config = {});

}  // namespace manaq::test
