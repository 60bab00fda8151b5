#include "smcr/node.hpp"

#include <algorithm>
#include <bit>
#include <cctype>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "manaq/linger.hpp"
#include "smcr/link_group.hpp"
#include "smcr/tap_forwarder.hpp"

namespace manaq::smcr {
namespace {

void require_option(bool holds, const std::string& what, const std::string& cause) {
  if (!holds) fail_invalid({.action = "use " + what, .cause = cause});
}

smc::Options checked(smc::Options options) {
  std::string& eid = options.eid;
  for (char& letter : eid)
    letter = static_cast<char>(std::toupper(static_cast<unsigned char>(letter)));
  require_option(
      !eid.empty() && eid.size() <= sizeof(clc::Name) && eid[0] != '.' && eid[0] != '-' &&
          eid.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-") == std::string::npos,
      fmt::format("the EID \"{}\"", eid),
      "an EID has 1 to 32 of A-Z, 0-9, `.` and `-`, and starts with a letter or a digit");
  require_option(std::has_single_bit(options.ring_bytes) &&
                     options.ring_bytes >= clc::kSmallestRing &&
                     options.ring_bytes <= clc::kLargestRing,
                 fmt::format("rings of {} bytes", options.ring_bytes),
                 "their size is a power of two from 16 KiB to 512 MiB");
  require_option(options.max_connections >= clc::kFewestConnections,
                 fmt::format("link groups of {} connections", options.max_connections),
                 "the least that SMC-R allows is 16");
  require_option(options.max_recv_sge != 0, "receives of 0 SGEs", "a receive needs one");
  require_option(std::min(options.handshake_timeout, options.keepalive) > Duration::zero() &&
                     std::max(options.handshake_timeout, options.keepalive) <= std::chrono::days(1),
                 "the handshake's time-out and the keepalive",
                 "each is more than zero, and at most a day");
  return options;
}

// Each stack is a peer of its own, as is each start of a program.
clc::Identity identity_on(const Device& device, std::mt19937& random) {
  const auto& addresses = device.addresses();
  const auto ipv4 = std::ranges::find_if(addresses, &IpAddress::is_ipv4);
  clc::Identity identity{.gid = ipv4 != addresses.end() ? *ipv4 : addresses.at(0),
                         .mac = device.mac()};
  std::ranges::generate(identity.id, [&] { return static_cast<std::uint8_t>(random()); });
  return identity;
}

void add_metrics(MetricSet& metrics, const Counters& counters) {
  const auto level = [&](const char* name) { return static_cast<double>(counters.at(name)); };
  metrics.gauge("manaq_smc_link_groups", "SMC-R link groups", level("link_groups"));
  metrics.gauge("manaq_smc_connections", "Connections, until both ends have closed them",
                level("connections"));
  metrics.gauge("manaq_smc_receive_memory_bytes", "Memory of the link groups' posted receives",
                level("receive_memory"));
  for (const auto& [name, help] : {
           std::pair("first_contacts", "Handshakes that made a link group"),
           std::pair("fallbacks", "Handshakes that ended in plain TCP"),
           std::pair("failed_handshakes", "Handshakes that failed"),
           std::pair("lost_streams", "Streams that lost bytes when no call was left to say so"),
           std::pair("link_tests", "TEST LINK messages sent"),
           std::pair("link_tests_answered", "TEST LINK messages of peers"),
           std::pair("add_links_rejected", "Second links that peers offered"),
           std::pair("long_messages", "LLC messages of over 44 bytes that arrived whole"),
           std::pair("overwritten_messages", "LLC messages of over 44 bytes that did not"),
           std::pair("dropped_messages", "Messages that were too short, unknown or unanswerable"),
       }) {
    metrics.counter(std::string("manaq_smc_") + name, help, counters.at(name));
  }
}

}  // namespace

Node::Node(Worker& owner, smc::Options given)
    : worker(owner),
      options(checked(std::move(given))),
      identity(identity_on(owner.device(), random)),
      eid(clc::padded(options.eid)) {
  require_option(speaks(1) || speaks(2), "SMC-R version 2", "the device has no IPv4 address");
  metrics_.emplace(worker, [this](MetricSet& metrics) { add_metrics(metrics, counters()); });
}

void Node::close() {
  closed_ = true;
  metrics_.reset();
  for (const auto& group : std::exchange(groups, {})) group->leave("the SMC-R stack has closed");
}

// A server must outlast a client that vanishes, but a program that is ending must not succeed.
void Node::report_loss(const Error& loss) {
  ++stats.lost_streams;
  if (closed_ || worker.stopping()) return report_failure(worker, loss);
  log::warning("{}", loss.what());
}

void Node::require_open() const {
  if (!closed_) return;
  throw Error(std::errc::operation_canceled,
              {.action = "set up a stream", .cause = "the SMC-R stack has closed"});
}

bool Node::speaks(unsigned version) const noexcept {
  if (version == 1) return options.versions != smc::Versions::v2;
  return version == 2 && options.versions != smc::Versions::v1 && identity.gid.is_ipv4();
}

// Release 1 has one byte for the limit. With one link, no second is set up.
clc::Terms Node::terms() const noexcept {
  if (options.max_connections > clc::kMostConnections) return {};
  return {.release = 1,
          .max_connections = static_cast<std::uint8_t>(options.max_connections),
          .max_links = 1};
}

SynEditor* Node::editor() const noexcept {
  return options.tap != nullptr ? &options.tap->forwarder_->editor() : nullptr;
}

Counters Node::counters() const {
  Counters counters{{"link_groups", groups.size()},
                    {"connections", 0},
                    {"receive_memory", 0},
                    {"sends", 0},
                    {"send_doorbells", 0},
                    {"first_contacts", stats.first_contacts},
                    {"fallbacks", stats.fallbacks},
                    {"failed_handshakes", stats.failed_handshakes},
                    {"link_tests", stats.link_tests},
                    {"link_tests_answered", stats.link_tests_answered},
                    {"add_links_rejected", stats.add_links_rejected},
                    {"long_messages", stats.long_messages},
                    {"overwritten_messages", stats.overwritten_messages},
                    {"dropped_messages", stats.dropped_messages},
                    {"lost_streams", stats.lost_streams}};
  for (const auto& group : groups) group->add_to(counters);
  return counters;
}

}  // namespace manaq::smcr
