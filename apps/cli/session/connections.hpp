#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/session/forwarding.hpp"
#include "cli/session/objects.hpp"
#include "cli/shell/report.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cli {

// Connections by IP address. The manager is the first worker's, and the prompt's thread acts on its
// events.
class Connections {
 public:
  struct Listener {
    std::uint16_t port;
    QpSpec spec;
  };

  Connections(const Workers& workers, Objects& objects, Forwarding& forwarding, Console& console)
      : workers_(workers), objects_(objects), forwarding_(forwarding), console_(console) {}
  Connections(const Connections&) = delete;
  Connections& operator=(const Connections&) = delete;
  // Tells the peers, if they answer soon.
  ~Connections();

  // Each peer that comes gets a queue pair of this kind. Returns the port.
  std::uint16_t listen(std::uint16_t port, const QpSpec& spec);
  void stop_listening(std::uint16_t port);
  // It goes on in `poll`, until the queue pair is connected or there is a `failure`.
  void connect(Qp& qp, const Endpoint& peer);
  [[nodiscard]] bool connecting() const noexcept { return attempt_.has_value(); }
  [[nodiscard]] const std::optional<std::string>& failure() const noexcept { return failure_; }
  void disconnect(Qp& qp);
  // Ends whatever the manager has for the queue pair.
  void release(Qp& qp);

  void poll();
  // Ends every connection. The listeners listen again once the device is back.
  void on_device_loss();
  // When to poll next: at that time, or once that descriptor is readable.
  struct NextPoll {
    Instant time = Instant::max();
    int descriptor = -1;
  };
  [[nodiscard]] NextPoll arm();

  [[nodiscard]] const std::map<cm::Id, Listener>& listeners() const noexcept { return listeners_; }
  // How many have been established and ended since the shell began.
  [[nodiscard]] std::uint64_t opened() const noexcept { return opened_; }
  [[nodiscard]] std::uint64_t closed() const noexcept { return closed_; }
  [[nodiscard]] Counters counters();

 private:
  template <class Work>
  auto ask(Work work) {
    return workers_.on(0, [&] {
      if (!manager_) start_manager();
      return work(*manager_);
    });
  }

  void start_manager();
  void listen_again();
  void act_on(const cm::Event& event);
  void accept(const cm::Event& event);
  void clear_out_closed();
  void take_up(Qp& qp, const cm::Event& event);
  void establish(Qp& qp, const cm::Event& event);
  void end(Qp& qp, const std::string& cause);

  const Workers& workers_;
  Objects& objects_;
  Forwarding& forwarding_;
  Console& console_;
  std::optional<Context> context_;
  std::optional<cm::Manager> manager_;
  std::map<cm::Id, Listener> listeners_;
  std::vector<Listener> waiting_for_device_;
  std::optional<cm::Id> attempt_;
  std::optional<std::string> failure_;
  std::uint64_t opened_ = 0;
  std::uint64_t closed_ = 0;
};

}  // namespace manaq::cli
