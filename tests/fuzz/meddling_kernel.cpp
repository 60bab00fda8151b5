#include "fuzz/meddling_kernel.hpp"

#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/rdma_user_cm.h>

#include <algorithm>
#include <cerrno>
#include <fstream>
#include <iterator>
#include <limits>
#include <map>

#include "cm/kernel/cm_file.hpp"

namespace manaq::fuzz {
namespace {

constexpr std::array kKernelFiles{
    "sys/class/net/eth0/mtu",
    "sys/class/net/eth0/speed",
    "sys/class/net/eth0/address",
    "sys/class/infiniband/mana_0/ports/1/hw_counters/rx_bytes",
    "sys/class/infiniband/mana_0/ports/1/gids/2",
    "sys/class/infiniband/mana_0/ports/1/gids/3",
    "sys/class/infiniband/mana_0/ports/1/gid_attrs/types/3",
    "sys/class/infiniband/mana_0/ports/1/gid_attrs/ndevs/3",
    "sys/class/infiniband_verbs/uverbs1/ibdev",
    "sys/bus/pci/devices/7870:00:00.0/vendor",
    "proc/self/status",
};

std::span<std::byte> part_of(ib_uverbs_ioctl_hdr& header, std::uint16_t id, bool is_input) {
  for (ib_uverbs_attr& each : std::span(&header.attrs[0], header.num_attrs)) {
    if (each.attr_id != id) continue;
    if (is_input && each.len <= sizeof each.data) return writable_bytes_of(each.data);
    return {std::bit_cast<std::byte*>(each.data), each.len};
  }
  return {};
}

}  // namespace

MeddlingKernel::MeddlingKernel(test::FakeKernel& kernel, Input& input)
    : System(kernel.root()), kernel_(kernel), input_(input) {
  kernel_.write_file(kKernelFiles[3], "1234");
}

bool MeddlingKernel::refuses() {
  if (!input_.one_in(32)) return false;
  has_meddled_ = true;
  errno = input_.pick(std::array{EINVAL, ENOMEM, EPERM, EFAULT, EOPNOTSUPP, EPROTO, ETIMEDOUT, EIO,
                                 ENETUNREACH, EADDRINUSE, EACCES, ENOENT});
  return true;
}

void MeddlingKernel::meddle(std::span<std::byte> bytes) {
  if (bytes.empty() || !input_.one_in(8)) return;
  has_meddled_ = true;
  input_.damage(bytes);
}

Descriptor MeddlingKernel::open(const std::filesystem::path& node, int flags) {
  return refuses() ? Descriptor() : kernel_.open(node, flags);
}

bool MeddlingKernel::ioctl(int file, ib_uverbs_ioctl_hdr& header) {
  static const std::map<std::uint64_t, std::uint64_t> kUndoings{
      {IB_USER_VERBS_CMD_ALLOC_PD, IB_USER_VERBS_CMD_DEALLOC_PD},
      {IB_USER_VERBS_CMD_REG_MR, IB_USER_VERBS_CMD_DEREG_MR},
      {IB_USER_VERBS_CMD_CREATE_CQ, IB_USER_VERBS_CMD_DESTROY_CQ},
      {IB_USER_VERBS_CMD_CREATE_QP, IB_USER_VERBS_CMD_DESTROY_QP}};
  if (std::this_thread::get_id() != inputs_thread_) return kernel_.ioctl(file, header);
  if (refuses() || !kernel_.ioctl(file, header)) return false;
  if (header.object_id != UVERBS_OBJECT_DEVICE) return true;
  if (header.method_id == UVERBS_METHOD_GET_CONTEXT) {
    meddle(part_of(header, UVERBS_ATTR_GET_CONTEXT_NUM_COMP_VECTORS, false));
    return true;
  }
  const auto code = load<std::uint64_t>(part_of(header, UVERBS_ATTR_WRITE_CMD, true).data());
  const std::span<std::byte> response = part_of(header, UVERBS_ATTR_CORE_OUT, false);
  if (code != IB_USER_VERBS_CMD_CREATE_COMP_CHANNEL) meddle(response);
  const std::span<std::byte> queues = part_of(header, UVERBS_ATTR_UHW_OUT, false);
  // The tests' kernel gives every queue pair the same number.
  if (code == IB_USER_VERBS_CMD_CREATE_QP) store(queues.last<4>().data(), last_number_ += 4);
  meddle(queues);
  for (const auto& [making, undoing] : kUndoings) {
    if (code == making) objects_.given.emplace(undoing, load<std::uint32_t>(response.data()));
    if (code != undoing) continue;
    // The handle follows the response's address, if there is a response.
    const std::byte* request = part_of(header, UVERBS_ATTR_CORE_IN, true).data();
    objects_.take_back({code, load<std::uint32_t>(request + (response.empty() ? 0 : 8))});
  }
  return true;
}

bool MeddlingKernel::write(int file, std::span<const std::byte> command) {
  using Type = cm::CmFile::EventType;
  constexpr std::uint64_t kDestroy = RDMA_USER_CM_CMD_DESTROY_ID;
  const auto header = load<rdma_ucm_cmd_hdr>(command.data());
  const std::byte* request = &command[sizeof header];
  const bool reads_event = header.cmd == RDMA_USER_CM_CMD_GET_EVENT;
  const bool creates = header.cmd == RDMA_USER_CM_CMD_CREATE_ID;
  if (header.cmd == kDestroy) ids_.take_back({kDestroy, load<rdma_ucm_destroy_id>(request).id});
  if ((!reads_event && refuses()) || !kernel_.write(file, command)) return false;
  if (header.out == 0) return true;

  const std::span response(load<std::byte*>(request + (creates ? 8 : 0)), header.out);
  meddle(response);
  if (creates) ids_.given.emplace(kDestroy, load<std::uint32_t>(response.data()));
  if (!reads_event) return true;
  --cm_events_;
  const auto event = load<rdma_ucm_event_resp>(response.data());
  if (event.event == raw(Type::request)) ids_.given.emplace(kDestroy, event.id);
  if (event.event == raw(Type::device_removal)) has_meddled_ = is_removed_ = true;
  return true;
}

void MeddlingKernel::damage_file() {
  has_meddled_ = true;
  const std::string path = input_.pick(kKernelFiles);
  if (input_.one_in(8)) return kernel_.remove(path);
  std::ifstream file(root() / path);
  std::string text(std::istreambuf_iterator<char>(file), {});
  if (input_.one_in(2)) {
    input_.damage(std::as_writable_bytes(std::span(text)));
  } else {
    text.resize(text.find('\t') + 1);  // only a field's name is kept
    text += input_.pick(std::array{"", "0", "-1", "N/A", "4294967296", "9223372036854775807",
                                   "99999999999999999999"});
  }
  kernel_.write_file(path, text);
}

void MeddlingKernel::raise_event() {
  has_meddled_ = true;
  std::array<std::uint32_t, 2> event{input_.below(IBV_EVENT_WQ_FATAL + 1), input_.below(4)};
  meddle(writable_bytes_of(event));
  kernel_.raise(event[0], event[1]);
}

void MeddlingKernel::raise_cm_event(cm::Id id) {
  rdma_ucm_event_resp event{};
  event.uid = raw(id);
  event.id = ++last_id_;
  event.event = input_.below(16);
  event.status = input_.pick(
      std::array{0, -ETIMEDOUT, -ENETUNREACH, 8, 28, std::numeric_limits<std::int32_t>::min()});
  event.param.conn.qp_num = 0x345;
  event.param.conn.private_data_len = input_.byte();
  kernel_.raise_cm(test::Record(bytes_of(event)));
  ++cm_events_;
}

}  // namespace manaq::fuzz
