#include "softnic/device/debug_commands.hpp"

#include <algorithm>
#include <bit>
#include <cerrno>
#include <utility>

#include "manaq/error.hpp"
#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {
namespace {

double probability_of(std::uint64_t bits) {
  const auto probability = std::bit_cast<double>(bits);
  require(probability >= 0 && probability <= 1, "a probability is not between 0 and 1");
  return probability;
}

}  // namespace

DebugCommands::~DebugCommands() {
  if (!configured_faults_ && !owns_capture_) return;
  pages_.rewire([this] {
    if (configured_faults_) adapter_.faults = *configured_faults_;
    if (owns_capture_) adapter_.capture.reset();
  });
}

void DebugCommands::execute(Message& message) {
  using namespace hw::extension;
  message.dispatch<QueryQpCounters, QueryQpProgress, SetFaults, SetCapture, QueryCapture>(*this);
}

const QueuePair* DebugCommands::find(std::uint64_t number) const noexcept {
  const auto group = static_cast<std::uint32_t>(number / hw::kIdsPerQp);
  const Engine* owner = adapter_.qps.owner(group);
  const QueuePair* qp = owner != nullptr ? adapter_.qps.find(group, *owner) : nullptr;
  return qp != nullptr && qp->number() == number ? qp : nullptr;
}

hw::extension::QueryQpCounters::Response DebugCommands::run(
    const hw::extension::QueryQpCounters& request) const {
  hw::extension::QueryQpCounters::Response response;
  const QueuePair* qp = find(request.qp_number);
  if (qp == nullptr) return response;  // a reader may race with its destruction
  const Stats& stats = qp->history().stats();
  std::copy_n(stats.counters().begin(), response.counters.size(), response.counters.begin());
  std::ranges::copy(stats.drops(), response.drops.begin());
  response.exists = 1;
  return response;
}

hw::extension::QueryQpProgress::Response DebugCommands::run(
    const hw::extension::QueryQpProgress& request) {
  const QueuePair* qp = find(request.qp_number);
  require(qp != nullptr, "no such queue pair");
  const DoorbellPages::Hold hold(pages_, qp->page());
  hw::extension::QueryQpProgress::Response response = qp->progress();
  response.link_is_down = !qp->attributes().path.is_local() && !adapter_.port.link().is_up();
  return response;
}

void DebugCommands::run(const hw::extension::SetFaults& request) {
  const FaultConfig faults{.loss = probability_of(request.loss),
                           .reorder = probability_of(request.reorder),
                           .duplicate = probability_of(request.duplicate),
                           .corrupt = probability_of(request.corrupt),
                           .seed = request.seed};
  if (!configured_faults_) configured_faults_ = adapter_.faults;
  pages_.rewire([&] { adapter_.faults = faults; });
}

hw::extension::SetCapture::Response DebugCommands::run(const hw::extension::SetCapture& request) {
  require(request.path.back() == '\0', "the path has no end");
  const int error = request.path[0] == '\0' ? stop_capture() : start_capture(request.path.data());
  return {.error = static_cast<std::uint64_t>(error)};
}

hw::extension::QueryCapture::Response DebugCommands::run(
    const hw::extension::QueryCapture& /*request*/) const noexcept {
  return {.runs = is_capturing() ? 1U : 0U};
}

bool DebugCommands::is_capturing() const noexcept {
  return adapter_.capture && !adapter_.capture->has_ended();
}

int DebugCommands::start_capture(std::string path) {
  if (is_capturing()) return EBUSY;
  if (!adapter_.traits.in_drivers_process) {
    // The client may be a virtual machine, to which this machine's files are closed.
    if (adapter_.capture_folder.empty() || path.find('/') != std::string::npos) return EPERM;
    path.insert(0, adapter_.capture_folder + '/');
  }
  try {
    auto capture = std::make_unique<Capture>(path, adapter_.port.mtu(), adapter_.vlan);
    pages_.rewire([&] { adapter_.capture = std::move(capture); });
  } catch (const Error& error) {
    return static_cast<int>(error.code());
  }
  owns_capture_ = true;
  return 0;
}

int DebugCommands::stop_capture() {
  if (!adapter_.capture) return ESRCH;
  if (!owns_capture_ && !adapter_.traits.in_drivers_process) return EPERM;
  std::unique_ptr<Capture> ended;  // it closes while the engines run again
  pages_.rewire([&] { ended = std::move(adapter_.capture); });
  owns_capture_ = false;
  return 0;
}

}  // namespace manaq::softnic
