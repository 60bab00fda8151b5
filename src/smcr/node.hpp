#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <random>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/error.hpp"
#include "manaq/metrics.hpp"
#include "manaq/smc.hpp"
#include "smcr/clc.hpp"

namespace manaq::smcr {

class LinkGroup;
class SynEditor;

// What a Stack stands for: all that its link groups, listeners and handshakes share.
class Node : Immovable {
 public:
  struct Stats {
    std::uint64_t first_contacts = 0;
    std::uint64_t fallbacks = 0;
    std::uint64_t failed_handshakes = 0;
    std::uint64_t link_tests = 0;
    std::uint64_t link_tests_answered = 0;
    std::uint64_t add_links_rejected = 0;
    std::uint64_t long_messages = 0;
    std::uint64_t overwritten_messages = 0;
    std::uint64_t dropped_messages = 0;
    std::uint64_t lost_streams = 0;
  };

  // Throws Error for bad options.
  Node(Worker& owner, smc::Options given);

  void close();
  void require_open() const;
  // For bytes that have not reached their reader, if no call can throw that any more.
  void report_loss(const Error& loss);

  [[nodiscard]] bool speaks(unsigned version) const noexcept;
  // What this end asks of a version 2 link group.
  [[nodiscard]] clc::Terms terms() const noexcept;
  // Null without a tap.
  [[nodiscard]] SynEditor* editor() const noexcept;
  [[nodiscard]] Counters counters() const;

  Worker& worker;
  const smc::Options options;
  std::mt19937 random{std::random_device()()};
  const clc::Identity identity;
  const clc::Name eid;
  std::vector<std::shared_ptr<LinkGroup>> groups;
  Stats stats;

 private:
  bool closed_ = false;
  std::optional<MetricSource> metrics_;
};

}  // namespace manaq::smcr
