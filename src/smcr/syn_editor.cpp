#include "smcr/syn_editor.hpp"

#include <net/ethernet.h>
#include <netinet/ip.h>
#include <netinet/tcp.h>

#include <algorithm>
#include <optional>

#include "base/addresses.hpp"
#include "base/checksum.hpp"

namespace manaq::smcr {
namespace {

constexpr std::array<std::uint8_t, SynEditor::kOptionBytes> kSmcOption{
    TCPOPT_NOP, TCPOPT_NOP, 0xFE, 6, 0xE2, 0xD4, 0xC3, 0xD9};
constexpr std::size_t kIpOffset = sizeof(ether_header);
constexpr std::size_t kLongestTcpHeader = 60;
// Longer than the kernel repeats a SYN or a SYN-ACK.
constexpr std::chrono::minutes kRecordLife{3};

// A SYN or a SYN-ACK.
struct Syn {
  [[nodiscard]] std::size_t tcp_offset() const noexcept { return kIpOffset + 4U * ip.ihl; }
  [[nodiscard]] std::size_t options_offset() const noexcept { return tcp_offset() + sizeof tcp; }
  [[nodiscard]] std::size_t data_offset() const noexcept { return tcp_offset() + 4U * tcp.doff; }
  [[nodiscard]] std::size_t end() const noexcept { return kIpOffset + swap16(ip.tot_len); }
  [[nodiscard]] Endpoint source() const noexcept {
    return {ipv4_from(ip.saddr), swap16(tcp.source)};
  }
  [[nodiscard]] Endpoint destination() const noexcept {
    return {ipv4_from(ip.daddr), swap16(tcp.dest)};
  }

  iphdr ip;
  tcphdr tcp;
};

std::optional<Syn> syn_in(std::span<const std::byte> frame) noexcept {
  if (frame.size() < kIpOffset + sizeof(iphdr)) return std::nullopt;
  if (load<ether_header>(frame.data()).ether_type != swap16(ETHERTYPE_IP)) return std::nullopt;
  Syn syn{.ip = load<iphdr>(&frame[kIpOffset]), .tcp = {}};
  const bool whole = (swap16(syn.ip.frag_off) & (IP_MF | IP_OFFMASK)) == 0;
  if (syn.ip.protocol != IPPROTO_TCP || syn.ip.ihl < 5 || !whole) return std::nullopt;
  if (syn.end() > frame.size() || syn.options_offset() > syn.end()) return std::nullopt;
  syn.tcp = load<tcphdr>(&frame[syn.tcp_offset()]);
  if (syn.tcp.syn == 0 || syn.tcp.doff < 5 || syn.data_offset() > syn.end()) return std::nullopt;
  return syn;
}

bool has_smc_option(std::span<const std::byte> frame, const Syn& syn) noexcept {
  const auto wanted = bytes_of(kSmcOption).subspan<2>();
  auto rest = frame.first(syn.data_offset()).subspan(syn.options_offset());
  while (rest.size() >= wanted.size() && rest[0] != std::byte{TCPOPT_EOL}) {
    if (std::ranges::equal(rest.first(wanted.size()), wanted)) return true;
    const auto length = rest[0] == std::byte{TCPOPT_NOP} ? 1 : static_cast<std::size_t>(rest[1]);
    if (length == 0 || length > rest.size()) break;
    rest = rest.subspan(length);
  }
  return false;
}

std::uint64_t sum_of(std::span<const std::byte> bytes) noexcept {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i)
    sum += static_cast<std::uint64_t>(bytes[i]) << (i % 2 * 8);
  return sum;
}

// The option goes first, because nothing counts after an end-of-list option.
std::size_t add_smc_option(std::span<std::byte> room, Syn syn) noexcept {
  std::byte* options = &room[syn.options_offset()];
  std::memmove(options + sizeof kSmcOption, options, syn.end() - syn.options_offset());
  store(options, kSmcOption);
  syn.ip.tot_len = swap16(swap16(syn.ip.tot_len) + SynEditor::kOptionBytes);
  syn.tcp.doff = (syn.tcp.doff + 2) & 0x0F;
  syn.ip.check = syn.tcp.check = 0;
  const auto ip_header = room.first(syn.tcp_offset()).subspan(kIpOffset);
  const auto segment = room.first(syn.end()).subspan(syn.tcp_offset());
  store(ip_header.data(), syn.ip);
  store(segment.data(), syn.tcp);
  const std::uint64_t pseudo_header = std::uint64_t{syn.ip.saddr} + syn.ip.daddr +
                                      swap16(IPPROTO_TCP) +
                                      swap16(static_cast<std::uint16_t>(segment.size()));
  syn.ip.check = finish_checksum(sum_of(ip_header));
  syn.tcp.check = finish_checksum(pseudo_header + sum_of(segment));
  store(ip_header.data(), syn.ip);
  store(segment.data(), syn.tcp);
  return syn.end();
}

}  // namespace

SynEditor::Registration::Registration(SynEditor& editor, const Endpoint& local) : editor_(editor) {
  const std::scoped_lock lock(editor_.mutex_);
  place_ = editor_.registered_.insert(local);
}

SynEditor::Registration::~Registration() {
  const std::scoped_lock lock(editor_.mutex_);
  editor_.registered_.erase(place_);
}

SynEditor::Record* SynEditor::find(const Flow& flow) {
  const auto found = records_.find(flow);
  return found != records_.end() ? &found->second : nullptr;
}

// A connection that gets no record gets no option, so a full table costs only a fallback.
SynEditor::Record* SynEditor::begin(const Flow& flow, std::uint32_t sequence) {
  if (Record* known = find(flow); known != nullptr && known->first_sequence == sequence)
    return known;
  records_.erase(flow);
  const Endpoint& local = flow.first;
  if (!registered_.contains(local) && !registered_.contains({.port = local.port}) &&
      !registered_.contains({IpAddress::from_ipv4({}), local.port})) {
    return nullptr;
  }
  const auto now = std::chrono::steady_clock::now();
  if (records_.size() == kMostRecords)
    std::erase_if(records_, [&](const auto& one) { return now - one.second.made > kRecordLife; });
  if (records_.size() == kMostRecords) return nullptr;
  return &(records_[flow] = {.made = now, .first_sequence = sequence});
}

void SynEditor::incoming(std::span<const std::byte> frame) {
  const std::optional<Syn> syn = syn_in(frame);
  if (!syn) return;
  const Flow flow{syn->destination(), syn->source()};
  const std::scoped_lock lock(mutex_);
  if (Record* record = syn->tcp.ack != 0 ? find(flow) : begin(flow, syn->tcp.seq))
    record->seen = has_smc_option(frame, *syn);
}

std::size_t SynEditor::outgoing(std::span<std::byte> room, std::size_t bytes) {
  const std::optional<Syn> syn = syn_in(room.first(bytes));
  if (!syn) return bytes;
  const Flow flow{syn->source(), syn->destination()};
  const bool answers = syn->tcp.ack != 0;
  const std::scoped_lock lock(mutex_);
  Record* record = answers ? find(flow) : begin(flow, syn->tcp.seq);
  if (record == nullptr || (answers && !record->seen)) return bytes;
  record->offered = 4U * syn->tcp.doff + kOptionBytes <= kLongestTcpHeader &&
                    syn->end() + kOptionBytes <= room.size();
  return record->offered ? add_smc_option(room, *syn) : bytes;
}

bool SynEditor::take_agreement(const Endpoint& local, const Endpoint& peer) {
  const std::scoped_lock lock(mutex_);
  const auto record = records_.extract({local, peer});
  return !record.empty() && record.mapped().offered && record.mapped().seen;
}

}  // namespace manaq::smcr
