// Many processes on one local link, each connected to all the others.
//   mesh faults N     verified traffic under stops, kills, forks and restarts
//   mesh figures N    the link's memory, and the latency of two beside the rest, as JSON
#include <fmt/core.h>
#include <sched.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <fstream>
#include <map>
#include <stdexcept>

#include "mesh/member.hpp"

namespace manaq::mesh {
namespace {

using namespace std::chrono_literals;
using Kind = Order::Kind;

Members range(unsigned first, unsigned last) {
  Members members;
  for (unsigned member = first; member <= last; ++member) members.set(member);
  return members;
}

class Leader {
 public:
  explicit Leader(std::string link) : link_(std::move(link)) {}
  Leader(const Leader&) = delete;
  Leader(Leader&&) = delete;
  Leader& operator=(const Leader&) = delete;
  Leader& operator=(Leader&&) = delete;
  // Each member has a process group, for the child that it may leave.
  ~Leader() {
    for (const pid_t group : groups_) kill(-group, SIGKILL);
    for (const pid_t group : groups_) waitpid(group, nullptr, 0);
  }

  Task<> start(Worker& worker, Members members) {
    std::vector<Task<>> tasks;
    for (const unsigned member : list(members)) {
      spawn(member);
      tasks.push_back(meet(worker, member));
    }
    co_await all(std::move(tasks));
  }

  // Returns the sum of their reports.
  Task<Report> order(Members members, Order what) {
    Report sum;
    std::vector<Task<>> tasks;
    for (const unsigned member : list(members)) tasks.push_back(ask(member, what, sum));
    co_await all(std::move(tasks));
    co_return sum;
  }

  void signal(Members members, int number) {
    for (const unsigned member : list(members)) kill(processes_.at(member), number);
  }
  void pin(unsigned member, unsigned place) {
    cpu_set_t allowed{};
    cpu_set_t one{};
    sched_getaffinity(0, sizeof allowed, &allowed);
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (CPU_ISSET(cpu, &allowed) && place-- == 0) CPU_SET(cpu, &one);
    }
    sched_setaffinity(processes_.at(member), sizeof one, &one);
  }

  // Of the link's shared files, each page once.
  [[nodiscard]] double link_mib() const {
    double kib = 0;
    for (const auto& [member, process] : processes_) {
      std::ifstream mappings(fmt::format("/proc/{}/smaps", process));
      bool counts = false;
      for (std::string line; std::getline(mappings, line);) {
        counts = counts || line.find("memfd:manaq-") != std::string::npos;
        if (line.starts_with("Pss:") && std::exchange(counts, false))
          kib += std::stod(line.substr(4));
      }
    }
    return kib / 1024;
  }

 private:
  static std::vector<unsigned> list(const Members& members) {
    std::vector<unsigned> numbers;
    for (unsigned member = 0; member < members.size(); ++member) {
      if (members[member]) numbers.push_back(member);
    }
    return numbers;
  }

  void spawn(unsigned member) {
    std::array<std::string, 4> words{"mesh", "member", std::to_string(member), link_};
    const std::array<char*, 5> argv{words[0].data(), words[1].data(), words[2].data(),
                                    words[3].data(), nullptr};
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
    const int error = posix_spawn(&processes_[member], "/proc/self/exe", nullptr, &attributes,
                                  argv.data(), environ);
    posix_spawnattr_destroy(&attributes);
    if (error != 0) throw std::system_error(error, std::generic_category(), "start a member");
    groups_.push_back(processes_[member]);
  }

  Task<> meet(Worker& worker, unsigned member) {
    Connection connection = co_await connect_to(worker, member, kOrderPort);
    members_.insert_or_assign(member, std::move(connection));
  }

  Task<> ask(unsigned member, Order what, Report& sum) {
    Connection& connection = members_.at(member);
    const Buffer question = connection.worker().buffer(sizeof what);
    const Buffer reply = connection.worker().buffer(sizeof(Report));
    const Operation answer = connection.receive(reply);
    (co_await connection.send(question.assign(std::as_bytes(std::span(&what, 1))))).check();
    (co_await answer.within(2min)).check();
    Report report;
    std::memcpy(&report, reply.bytes().data(), sizeof report);
    sum.connected += report.connected;
    sum.open += report.open;
    sum.median_ns += report.median_ns;
  }

  std::string link_;
  std::map<unsigned, pid_t> processes_;
  std::vector<pid_t> groups_;
  std::map<unsigned, Connection> members_;
};

void expect(const char* when, const Report& report, std::size_t connected, std::size_t open) {
  if (report.connected == connected && report.open == open) return;
  throw std::runtime_error(fmt::format("{}: {} connections are made and {} open, and not {} and {}",
                                       when, report.connected, report.open, connected, open));
}

Task<> try_faults(Worker& worker, Leader& leader, unsigned count) {
  const Members everyone = range(1, count);
  const std::size_t pairs = std::size_t{count} * (count - 1);
  const Order exchange{Kind::exchange, everyone, 5000};
  co_await leader.start(worker, everyone);
  expect("at first", co_await leader.order(everyone, exchange), pairs, pairs);

  // All stream to three of them, and those to all.
  const Members victims = range(1, 3);
  const Members others = everyone & ~victims;
  const Order to_victims{Kind::stream, victims, 60'000};
  const Order to_all{Kind::stream, everyone, 60'000};
  const Order among_others{Kind::exchange, others, 5000};
  const Order fork{Kind::fork};
  const Order await_loss{Kind::await_loss, range(1, 4)};
  const std::size_t of_others = others.count() * (count - 1);

  co_await leader.order(others, to_victims);
  co_await leader.order(victims, to_all);
  leader.signal(victims, SIGSTOP);
  co_await worker.sleep(600ms);
  expect("beside stopped peers", co_await leader.order(others, among_others), 0, of_others);
  leader.signal(victims, SIGCONT);
  expect("once they go on", co_await leader.order(everyone, exchange), 0, pairs);

  // The fourth is idle when it is killed.
  const Members killed = range(1, 4);
  const Members survivors = everyone & ~killed;
  const Order among_busy{Kind::stream, victims | survivors, 60'000};
  const std::size_t left = survivors.count() * (survivors.count() - 1);
  for (int round = 0; round < 2; ++round) {
    co_await leader.order(range(3, 4), fork);
    co_await leader.order(survivors, to_victims);
    co_await leader.order(victims, among_busy);
    leader.signal(range(2, 2), SIGSTOP);
    leader.signal(killed, SIGKILL);
    expect("after the kills", co_await leader.order(survivors, await_loss), 0, left);
    co_await leader.start(worker, killed);
    expect("after the restarts", co_await leader.order(everyone, exchange), pairs - left, pairs);
  }
}

Task<> take_figures(Worker& worker, Leader& leader, unsigned count) {
  const Members everyone = range(1, count);
  const Order exchange{Kind::exchange, everyone, 64 << 10};
  const Order time{Kind::time, range(2, 2)};
  co_await leader.start(worker, everyone);
  // Enough to go round each ring, at its largest.
  for (int round = 0; round < 4; ++round) co_await leader.order(everyone, exchange);
  const double mib = leader.link_mib();
  leader.pin(1, 0);
  leader.pin(2, 1);
  co_await worker.sleep(300ms);
  const Report timed = co_await leader.order(range(1, 1), time);
  fmt::print("{{\"link_mib\": {}, \"p50_ns\": {}}}\n", mib, timed.median_ns);
}

}  // namespace
}  // namespace manaq::mesh

int main(int argc, char** argv) {
  using namespace manaq::mesh;
  const std::vector<std::string> words(argv + 1, argv + argc);
  const unsigned number = words.size() >= 2 ? static_cast<unsigned>(std::stoul(words[1])) : 0;
  if (words.size() == 3 && words[0] == "member") return run_member(words[2], number);
  if (words.size() != 2 || (words[0] != "faults" && words[0] != "figures")) {
    fmt::print(stderr, "usage: mesh faults|figures PROCESSES\n");
    return 2;
  }
  const std::string link = fmt::format("mesh-{}", getpid());
  manaq::Runtime runtime(config_of(link, kLeader));
  std::optional<Leader> leader(link);
  return runtime.on_each_worker([&](manaq::Worker& worker) -> manaq::Task<> {
    co_await (words[0] == "faults" ? try_faults : take_figures)(worker, *leader, number);
    leader.reset();
  });
}
