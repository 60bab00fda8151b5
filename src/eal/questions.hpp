// The telemetry commands that `manaq-cli --attach` stands on. docs/attach.md has their answers.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "eal/records.hpp"
#include "manaq/log_level.hpp"

namespace manaq::eal {

enum class Question : std::uint8_t {
  more,
  process,
  log,
  metrics,
  // These are about a device.
  config,
  limits,
  port,
  xstats,
  neighbours,
  pkeys,
  regions,
  queue_pairs,
  completion_queues,
  explain,
  dump,
  faults,
  capture,
};

struct QuestionSyntax {
  Question question;
  const char* command;
  std::string_view parameters;
  std::string_view help;
};

inline constexpr std::array<QuestionSyntax, 17> kQuestions{{
    {Question::more, "/manaq/more", "", "The next page of the last answer"},
    {Question::process, "/manaq/process", "", "The program and its devices"},
    {Question::log, "/manaq/log", "level", "Gets or sets the log's level"},
    {Question::metrics, "/manaq/metrics", "", "Every metric"},
    {Question::config, "/manaq/config", "device", "The settings, as TOML"},
    {Question::limits, "/manaq/limits", "device", "Limits and features"},
    {Question::port, "/manaq/port", "device", "Link and addresses"},
    {Question::xstats, "/manaq/xstats", "device", "Every counter"},
    {Question::neighbours, "/manaq/neighbours", "device", "The MAC addresses of peers"},
    {Question::pkeys, "/manaq/pkeys", "device", "The P_Key table"},
    {Question::regions, "/manaq/regions", "device", "Memory regions"},
    {Question::queue_pairs, "/manaq/queue_pairs", "qp device", "Peer, state and owner of QPs"},
    {Question::completion_queues, "/manaq/completion_queues", "device", "The CQs of the QPs"},
    {Question::explain, "/manaq/explain", "qp device", "What a QP waits for"},
    {Question::dump, "/manaq/dump", "qp queue cq count device", "A ring's entries"},
    {Question::faults, "/manaq/faults", "loss reorder duplicate corrupt seed device",
     "Gets or sets the faults"},
    {Question::capture, "/manaq/capture", "file device", "Gets or sets the capture; file= ends it"},
}};

[[nodiscard]] LogLevel log_level() noexcept;

struct Reply {
  Records page;
  std::uint64_t more = 0;  // records that are still to come
  std::optional<std::uint64_t> tag;
};

// One client's questions. An answer is made at once, and kept here while its pages are fetched, so
// a client that stalls holds no lock, and one that leaves takes all with it.
class Conversation {
 public:
  // A failure is the record "error". A parameter `tag` comes back in the reply: DPDK splits
  // requests with `strtok`, so of two that come at the same instant, one can get the other's.
  [[nodiscard]] Reply ask(const QuestionSyntax& question, std::string_view parameters);

 private:
  Pages pages_;
};

}  // namespace manaq::eal
