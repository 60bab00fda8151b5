// The command nbd. It polls the worker from a loop of its own, so that one thread sleeps on the
// device and the sockets together.
#include <fmt/core.h>
#include <poll.h>
#include <sched.h>

#include <array>
#include <chrono>
#include <csignal>
#include <optional>

#include "common/signals.hpp"
#include "common/values.hpp"
#include "nvmf/client.hpp"
#include "nvmf/commands.hpp"
#include "nvmf/nbd/server.hpp"
#include "nvmf/nbd/socket_file.hpp"

namespace manaq::storage {
namespace {

using namespace std::chrono_literals;

// A few times what a sleep costs.
constexpr Duration kYieldBeforeSleeping = 50us;
// After a signal, for a target that is away.
constexpr Duration kWaitForTarget = 5s;

void log_line(const std::string& text) { app::log_line(kProgram, text); }

class FrontEnd {
 public:
  FrontEnd(const Client& client, const std::string& path, bool read_only)
      : client_(client),
        path_(path),
        read_only_(read_only),
        socket_(std::in_place, path),
        runtime_(client.config) {}

  void run();

 private:
  Task<> open();
  Task<> note_end(Task<> task);
  void start(Task<> task);
  [[nodiscard]] bool has_ended() const;
  void poll_until(const std::function<bool()>& is_done);
  void sleep();
  void stop();

  const Client& client_;
  std::string path_;
  bool read_only_;
  std::optional<nbd::SocketFile> socket_;
  int signals_ = 0;
  bool task_has_ended_ = false;
  std::exception_ptr task_failure_;
  Runtime runtime_;
  Worker& worker_ = runtime_.worker();
  std::shared_ptr<nbd::Disk> disk_;
  std::optional<nbd::Server> server_;
};

Task<> FrontEnd::open() {
  nvmf::Initiator initiator = co_await client_.connect(worker_);
  if (signals_ != 0) co_return;  // `disk_` may be gone
  const std::uint32_t id = client_.pick(initiator).id;
  disk_ = nbd::Disk::open(worker_, std::move(initiator), id,
                          {.read_only = read_only_, .log = log_line});
}

Task<> FrontEnd::note_end(Task<> task) {
  try {
    co_await task;
  } catch (...) {
    task_failure_ = std::current_exception();
  }
  task_has_ended_ = true;
}

void FrontEnd::start(Task<> task) {
  task_has_ended_ = false;
  worker_.spawn(note_end(std::move(task)));
}

// Throws what the task has thrown.
bool FrontEnd::has_ended() const {
  if (task_failure_) std::rethrow_exception(task_failure_);
  return task_has_ended_;
}

void FrontEnd::poll_until(const std::function<bool()>& is_done) {
  const bool may_sleep = client_.config.workers.idle == Idle::sleep;
  for (Instant idle_since = Instant::max(); !is_done();) {
    bool busy = worker_.poll();
    if (server_) busy |= server_->poll();
    if (app::signals::raised.exchange(false) && app::signals::pending()) {
      ++signals_;
    } else if (busy) {
      idle_since = Instant::max();
    } else if (may_sleep) {
      idle_since = std::min(idle_since, worker_.now());
      worker_.now() - idle_since < kYieldBeforeSleeping ? void(sched_yield()) : sleep();
    }
  }
}

void FrontEnd::sleep() {
  // While it stops, it also watches the time.
  const Duration limit = std::min<Duration>(worker_.arm(), signals_ != 0 ? 100ms : 1h);
  const timespec time{limit / 1s, limit % 1s / 1ns};
  std::array<pollfd, 3> watched{{{worker_.event_fd(), POLLIN, 0},
                                 {app::signals::descriptor(), POLLIN, 0},
                                 {server_ ? server_->event_fd() : -1, POLLIN, 0}}};
  ppoll(watched.data(), watched.size(), &time, nullptr);
}

void FrontEnd::run() {
  start(open());
  poll_until([this] { return has_ended() || signals_ != 0; });
  if (!disk_) throw Error(std::errc::interrupted, {.action = "connect", .cause = "interrupted"});
  server_.emplace(disk_, socket_->get());
  log_line(fmt::format("listening on {}: {}, {}{}", path_, disk_->description(),
                       app::size_text(disk_->size()), disk_->is_read_only() ? ", read-only" : ""));
  poll_until([this] { return signals_ != 0 || disk_->failure(); });
  if (disk_->failure()) std::rethrow_exception(disk_->failure());
  stop();
}

void FrontEnd::stop() {
  server_->stop();
  socket_.reset();
  const Instant deadline = worker_.now() + kWaitForTarget;
  const auto unless_given_up = [&](bool is_done) {
    if (is_done || (signals_ == 1 && (worker_.now() < deadline || disk_->is_reachable())))
      return is_done;
    throw Error(std::errc::interrupted,
                {.action = "flush " + disk_->description(),
                 .cause = signals_ == 1 ? "the target is away" : "interrupted",
                 .remedy = "take the writes since the last flush for lost"});
  };
  poll_until([&] { return unless_given_up(server_->clients() == 0); });
  start(disk_->close());
  poll_until([&] { return unless_given_up(has_ended()); });
}

}  // namespace

app::Exit run_nbd(Words words) {
  Client client;
  std::optional<std::string> path;
  bool read_only = false;
  app::CommandLine line(kProgram, "manaq-nvmf nbd: serves a namespace over NBD until Ctrl-C.",
                        client.config);
  client.declare(line, Client::Scope::name_space);
  client.declare_reconnect(line, 600s);
  line.section("Export");
  line.option({"--socket", "PATH", "The Unix socket to make, for this user alone"},
              [&](const std::string& text) { path = text; });
  line.flag("--read-only", "Refuse writes", read_only);
  if (!line.parse(words)) return app::Exit::success;
  if (!path) {
    app::refuse({.action = "start", .cause = "there is no socket", .remedy = "give --socket PATH"});
  }
  client.settle();
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away
  app::signals::install({SIGINT, SIGTERM});
  std::signal(SIGHUP, SIG_IGN);  // a terminal that closes must not take a mounted disk away
  FrontEnd(client, *path, read_only).run();
  return app::Exit::success;
}

}  // namespace manaq::storage
