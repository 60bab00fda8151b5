#include "nvmf/target/reports.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "manaq/version.hpp"
#include "nvmf/names.hpp"
#include "nvmf/target/controller.hpp"

namespace manaq::nvmf::target {
namespace {

template <class Part>
void append(std::vector<std::byte>& bytes, const Part& part) {
  bytes.resize(bytes.size() + sizeof part);
  store(&bytes[bytes.size() - sizeof part], part);
}

DiscoveryRecord record_for(std::string_view nqn, const Endpoint& local) {
  using Record = DiscoveryRecord;
  Record record{};
  record.trtype = Record::kRdma;
  record.adrfam = local.address.is_ipv4() ? Record::Family::ipv4 : Record::Family::ipv6;
  record.subtype = nqn == kDiscoveryNqn ? Record::Kind::this_service : Record::Kind::subsystem;
  record.portid = 1;
  record.cntlid = kAnyController;
  record.asqsz = kAdminEntries;
  put_text(record.trsvcid, std::to_string(local.port), ' ');
  put_text(record.subnqn, nqn, '\0');
  put_text(record.traddr, local.address.to_string(), ' ');
  record.qptype = 1;  // reliable connected
  record.prtype = 4;  // RoCEv2
  record.cms = 1;     // rdma_cm
  return record;
}

}  // namespace

ControllerPage controller_page(const TargetConfig& config, const Subsystem* subsystem,
                               std::uint16_t controller_id) {
  const std::string_view nqn = subsystem != nullptr ? subsystem->nqn() : kDiscoveryNqn;
  std::string serial = uuid_for(nqn).to_string();
  std::erase(serial, '-');

  ControllerPage page{};
  put_text(page.sn, serial, ' ');
  put_text(page.mn, "manaq", ' ');
  put_text(page.fr, version(), ' ');
  put_text(page.subnqn, nqn, '\0');
  page.mdts = static_cast<std::uint8_t>(std::countr_zero(config.max_transfer_bytes / kPageBytes));
  page.cntlid = controller_id;
  page.ver = kVersion13;
  page.oaes = subsystem != nullptr ? kNamespacesChanged.bit : kDiscoveryChanged.bit;
  page.ctratt = 0x1;  // host ids have 128 bits
  page.aerl = Controller::kMaxEventRequests - 1;
  page.lpa = 0x4;  // logs can be read from an offset
  page.kas = Controller::kKeepAliveGrain / std::chrono::milliseconds(100);
  page.maxcmd = static_cast<std::uint16_t>(config.queue_depth);
  page.sgls = 0x5 | ControllerPage::kDataInCapsule;  // SGLs, also with keys
  page.cntrltype = subsystem != nullptr ? 1 : 2;
  if (subsystem == nullptr) return page;

  page.cmic = 0x3;  // several ports and controllers
  page.acl = 3;
  page.lpa |= 0x1;  // each namespace has a health log
  page.frmw = 0x3;  // one slot, read-only
  page.sqes = 0x66;
  page.cqes = 0x44;
  page.nn = kMaxNamespaceId;  // hosts read it once, and a reload may add any
  page.oncs = 0xC;            // manage_dataset and write_zeroes
  page.vwc = 1;               // only a store knows what a flush is worth
  page.mark = ControllerPage::kMark;
  page.cache_id = subsystem->cache_id();
  page.ioccsz = (std::uint32_t{sizeof(Command)} + config.in_capsule_bytes) / 16;
  page.iorcsz = sizeof(Response) / 16;
  page.msdbd = 1;
  return page;
}

NamespaceList namespaces_after(const Subsystem& subsystem, std::uint32_t id) noexcept {
  static_assert(kMaxNamespaceId <= NamespaceList{}.size());
  NamespaceList list{};
  std::size_t count = 0;
  for (const std::shared_ptr<const Namespace>& volume : subsystem.volumes()) {
    if (volume->id > id) list[count++] = volume->id;
  }
  return list;
}

NamespacePage namespace_page(const Namespace& volume) noexcept {
  NamespacePage page{};
  page.nsze = page.ncap = page.nuse = volume.blocks;
  page.nmic = 1;  // several controllers share it
  page.nsattr = volume.read_only ? 1 : 0;
  page.nguid = volume.nguid;
  page.lbaf[0].lbads = volume.block_shift;
  return page;
}

std::vector<std::byte> names_page(const Namespace& volume) {
  std::vector<std::byte> page;
  append(page, NamespaceName{NamespaceName::Type::uuid, sizeof(Uuid), {}, volume.uuid});
  append(page, NamespaceName{NamespaceName::Type::nguid, sizeof(Uuid), {}, volume.nguid});
  page.resize(kIdentifyBytes);
  return page;
}

// One entry, which is not in use.
std::vector<std::byte> error_log() { return std::vector<std::byte>(64); }

// Linux: nvmet_get_smart_log_nsid and _all.
std::vector<std::byte> health_log(const Subsystem& subsystem, std::uint32_t namespace_id) {
  NamespaceStatistics sum;
  HealthLog health{};
  for (const std::shared_ptr<const Namespace>& volume : subsystem.volumes()) {
    if (namespace_id != kAllNamespaces && namespace_id != volume->id) continue;
    volume->meters->add_to(sum);
    if (volume->image != nullptr && volume->image->sync_error() != 0)
      health.critical_warning = HealthLog::kReliabilityDegraded;
  }
  const auto units = [](std::uint64_t bytes) {
    return (bytes + HealthLog::kUnitBytes - 1) / HealthLog::kUnitBytes;
  };
  health.avail_spare = 100;  // per cent
  health.data_units_read.low = units(sum.reads.bytes);
  health.data_units_written.low = units(sum.writes.bytes);
  health.host_reads.low = sum.reads.commands;
  health.host_writes.low = sum.writes.commands;
  health.media_errors.low = sum.media_errors;
  Duration busy = {};
  for (const CommandKind& kind : kCommandKinds) {
    busy += (sum.*kind.statistics).total_latency;
    health.num_err_log_entries.low += (sum.*kind.statistics).errors;
  }
  health.ctrl_busy_time.low = busy / std::chrono::minutes(1);
  std::vector<std::byte> log;
  append(log, health);
  return log;
}

std::vector<std::byte> firmware_log() {
  std::vector<std::byte> log(512);
  Text<8> revision{};
  put_text(revision, version(), ' ');
  log[0] = std::byte{1};  // the active slot
  store(&log[8], revision);
  return log;
}

std::vector<std::byte> changes_log(const std::set<std::uint32_t>& namespace_ids) {
  std::vector<std::byte> log;
  for (const std::uint32_t id : namespace_ids) append(log, id);
  log.resize(sizeof(NamespaceList));
  return log;
}

bool DiscoveryLog::update(const TargetImpl& target, const std::string& host_nqn) {
  std::vector<std::string> nqns{std::string(kDiscoveryNqn)};
  for (const std::shared_ptr<const Subsystem>& subsystem : target.served()) {
    if (subsystem->allows(host_nqn)) nqns.push_back(subsystem->nqn());
  }
  std::sort(nqns.begin() + 1, nqns.end());
  if (nqns == nqns_) return false;
  nqns_ = std::move(nqns);
  generation_ = target.generation();
  return true;
}

std::vector<std::byte> DiscoveryLog::slice(std::uint64_t offset, std::size_t bytes,
                                           const Endpoint& local) const {
  constexpr std::size_t kPartBytes = sizeof(DiscoveryRecord);  // the header's too
  const std::size_t skipped = offset % kPartBytes;
  std::vector<std::byte> log;
  for (std::uint64_t part = offset / kPartBytes;
       part <= nqns_.size() && log.size() < skipped + bytes; ++part) {
    if (part == 0) {
      append(log, DiscoveryHeader{generation_, nqns_.size(), 0, {}});
    } else {
      append(log, record_for(nqns_[part - 1], local));
    }
  }
  log.resize(skipped + bytes);
  log.erase(log.begin(), log.begin() + static_cast<std::ptrdiff_t>(skipped));
  return log;
}

}  // namespace manaq::nvmf::target
