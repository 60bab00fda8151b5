#include "softnic/link/capture.hpp"

#include <fcntl.h>
#include <rte_cycles.h>
#include <rte_errno.h>
#include <rte_ether.h>
#include <rte_mbuf.h>
#include <rte_pcapng.h>
#include <rte_version.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>

#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/shortage.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic {
namespace {

// One for all captures, because DPDK 22.11 gives them one clock.
std::mutex writing;

#if RTE_VERSION >= RTE_VERSION_NUM(23, 11, 0, 0)

bool add_interface(rte_pcapng* writer, EthdevId port) noexcept {
  return rte_pcapng_add_interface(writer, port, "manaq", nullptr, nullptr) >= 0;
}

rte_mbuf* make_block(EthdevId port, const rte_mbuf& frame, rte_mempool& pool, std::uint32_t bytes,
                     rte_pcapng_direction direction) noexcept {
  return rte_pcapng_copy(port, 0, &frame, &pool, bytes, direction, nullptr);
}

void start_clock(EthdevId /*port*/, rte_mempool& /*pool*/) noexcept {}

#else

// Opening the file has added every port that has no owner.
bool add_interface(rte_pcapng* /*writer*/, EthdevId /*port*/) noexcept { return true; }

rte_mbuf* make_block(EthdevId port, const rte_mbuf& frame, rte_mempool& pool, std::uint32_t bytes,
                     rte_pcapng_direction direction,
                     std::uint64_t cycles = rte_get_tsc_cycles()) noexcept {
  return rte_pcapng_copy(port, 0, &frame, &pool, bytes, cycles, direction);
}

// The library starts its clock at the first copy, and a time before that start puts it out by
// centuries. So the process's first copy is a dummy from the near future.
void start_clock(EthdevId port, rte_mempool& pool) noexcept {
  static std::once_flag started;
  std::call_once(started, [&] {
    rte_mbuf* const empty = rte_pktmbuf_alloc(&pool);
    rte_pktmbuf_append(empty, 1);
    rte_pktmbuf_free(make_block(port, *empty, pool, 1, RTE_PCAPNG_DIRECTION_UNKNOWN,
                                rte_get_tsc_cycles() + rte_get_tsc_hz() - 1));
    rte_pktmbuf_free(empty);
  });
}

#endif

// A capture holds payloads and keys, so a new file is its owner's alone. One that exists keeps all
// but its contents.
Descriptor open_capture_file(const std::string& path, const std::string& action) {
  // A pipe that nobody reads is refused, and not waited for.
  Descriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NONBLOCK, S_IRUSR | S_IWUSR));
  struct stat status{};
  if (!file || fcntl(file.get(), F_SETFL, 0) != 0 || fstat(file.get(), &status) != 0)
    fail_with_errno(action, "check adapter.pcap");
  if (!S_ISREG(status.st_mode)) return file;
  if (flock(file.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw Error(std::errc::text_file_busy, {.action = action,
                                            .cause = "another capture or program is using it",
                                            .remedy = "give each device its own adapter.pcap"});
  }
  if (ftruncate(file.get(), 0) != 0) fail_with_errno(action);
  return file;
}

void append_icrc(rte_mbuf& frame) noexcept {
  const std::span bytes(rte_pktmbuf_mtod(&frame, const std::byte*), frame.data_len);
  const std::optional<wire::IpVersion> version = wire::roce_version(bytes);
  if (!version || (bytes.size() - wire::kIpOffset) % 4 != 0) return;
  const std::uint32_t icrc = wire::kIcrc.of(bytes.subspan(wire::kIpOffset), *version);
  store(reinterpret_cast<std::byte*>(rte_pktmbuf_append(&frame, sizeof icrc)), icrc);
}

}  // namespace

void Capture::Close::operator()(rte_pcapng* writer) const noexcept { rte_pcapng_close(writer); }

Capture::Capture(const std::string& path, std::uint32_t mtu, std::uint16_t vlan)
    : path_(path), snap_bytes_(frame_bytes(mtu)), vlan_(vlan), blocks_(4, mtu) {
  const std::string action = fmt::format("write the capture file {}", path);
  Descriptor file = open_capture_file(path, action);

  // The library describes an interface only by asking a device, and the adapter may have none.
  const auto lock = Ethdev::lock_list();
  const FileSizeSignalDropped dropped;
  const Ethdev stand_in("net_null_manaq_capture");
  interface_ = stand_in.id();
  writer_.reset(rte_pcapng_fdopen(file.get(), nullptr, nullptr, "manaq", nullptr));
  if (writer_) file_ = file.release();
  if (!writer_ || !add_interface(writer_.get(), interface_)) fail_with_errno(action);
  whole_bytes_ = lseek(file_, 0, SEEK_CUR);
  start_clock(interface_, blocks_.get());
}

rte_mbuf* Capture::block_for(const RxFrame& frame, Direction direction) const noexcept {
  rte_mbuf* copy = rte_pktmbuf_alloc(&blocks_.get());
  if (copy == nullptr) return nullptr;
  const auto bytes =
      static_cast<std::uint16_t>(std::min<std::size_t>(frame.bytes.size(), snap_bytes_));
  std::ignore =
      frame.copy_to({reinterpret_cast<std::byte*>(rte_pktmbuf_append(copy, bytes)), bytes});
  if (frame.icrc_omitted) append_icrc(*copy);
  copy->vlan_tci = vlan_;
  const auto way = direction == Direction::in ? RTE_PCAPNG_DIRECTION_IN : RTE_PCAPNG_DIRECTION_OUT;
  rte_mbuf* const block = vlan_ == 0 || rte_vlan_insert(&copy) == 0
                              ? make_block(interface_, *copy, blocks_.get(), snap_bytes_, way)
                              : nullptr;
  rte_pktmbuf_free(copy);
  return block;
}

bool Capture::has_ended() const noexcept {
  const std::lock_guard lock(writing);
  return !writer_;
}

void Capture::record(const RxFrame& frame, Direction direction) noexcept {
  const std::lock_guard lock(writing);
  rte_mbuf* block = writer_ ? block_for(frame, direction) : nullptr;
  if (block == nullptr) return;
  const ssize_t bytes = block->pkt_len;
  const FileSizeSignalDropped dropped;
  const ssize_t written = rte_pcapng_write_packets(writer_.get(), &block, 1);
  rte_pktmbuf_free(block);
  if (written == bytes) {
    whole_bytes_ += bytes;
    return;
  }
  const char* const cause =
      written < 0 ? rte_strerror(rte_errno) : "the disk is full, or `ulimit -f` is reached";
  const bool whole = written <= 0 || ftruncate(file_, whole_bytes_) == 0;
  log::warning("the capture {} ends here{}: {}", path_, whole ? "" : ", in mid-frame", cause);
  writer_.reset();
}

}  // namespace manaq::softnic
