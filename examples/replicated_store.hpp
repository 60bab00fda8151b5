// A key-value store on three machines. The primary answers a put once two of them have it, so the
// loss of any one loses nothing. It has no election: nobody replaces the primary.
#pragma once

#include <array>
#include <chrono>
#include <manaq/manaq.hpp>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

namespace store {

using namespace std::chrono_literals;

using Log = std::vector<std::string>;  // of "KEY=VALUE"

inline constexpr std::uint16_t kPort = 7471;
inline constexpr manaq::ConnectionOptions kOptions{
    .inbox = {.message_bytes = 256, .shared_receives = 64}};

inline void say(manaq::Connection& peer, std::string_view text) {
  peer.send(peer.worker().buffer(text.size()).assign(text)).detach();
}

// Sends "KEY=VALUE" or "KEY". After an Error a late answer may still come, so connect anew.
inline manaq::Task<std::string> ask(manaq::Connection& primary, std::string request) {
  say(primary, request);
  const manaq::InboxMessage answer = co_await primary.next_message(2s);
  answer.check();
  co_return std::string(answer.buffer.text());
}

// A backup says how many entries it has, and gets the next.
inline manaq::Task<> follow(manaq::Connection primary, Log& log) {
  say(primary, std::to_string(log.size()));
  while (const manaq::InboxMessage entry = co_await primary.next_message()) {
    log.emplace_back(entry.buffer.text());
    say(primary, std::to_string(log.size()));
  }
}

inline manaq::Task<> backup(manaq::Worker& worker, Log& log) {
  manaq::Listener listener = worker.listen(kPort);
  for (manaq::TaskHandle following;;) {
    manaq::Connection primary = co_await listener.accept(kOptions);
    following.cancel();  // the old connection may not know yet that it is dead
    following = worker.spawn(follow(std::move(primary), log));
  }
}

// It must outlive its tasks.
class Primary {
 public:
  // A put is done once `backups_needed` backups have it.
  Primary(manaq::Worker& worker, Log& log, std::size_t backups_needed = 1)
      : worker_(worker), log_(log), backups_needed_(backups_needed), changed_(worker) {}

  manaq::Task<> run(std::string first_backup, std::string second_backup) {
    worker_.spawn(replicate(std::move(first_backup), stored_[0]));
    worker_.spawn(replicate(std::move(second_backup), stored_[1]));
    manaq::Listener listener = worker_.listen(kPort);
    for (;;) worker_.spawn(serve(co_await listener.accept(kOptions)));
  }

 private:
  manaq::Task<> serve(manaq::Connection client) {
    while (const manaq::InboxMessage request = co_await client.next_message()) {
      const std::string text(request.buffer.text());
      if (text.find('=') != std::string::npos) {
        const bool is_safe = co_await put(text);
        say(client, is_safe ? "ok" : "unsure");
      } else {
        say(client, values_.contains(text) ? values_[text] : "");
      }
    }
  }

  manaq::Task<bool> put(std::string entry) {
    log_.push_back(std::move(entry));
    changed_.notify_all();
    const std::size_t count = log_.size();
    try {
      co_await manaq::at_least(backups_needed_, until(stored_[0], count), until(stored_[1], count))
          .within(1s);
    } catch (const manaq::Error&) {
      co_return false;  // it stays in the log, and a backup may yet get it
    }
    for (; applied_ < count; ++applied_) {
      const std::size_t equals = log_[applied_].find('=');
      values_[log_[applied_].substr(0, equals)] = log_[applied_].substr(equals + 1);
    }
    co_return true;
  }

  manaq::Task<> until(const std::size_t& stored, std::size_t count) {
    while (stored < count) co_await changed_.wait();
  }

  manaq::Task<> grows_beyond(std::size_t count) {
    while (log_.size() <= count) co_await changed_.wait();
  }

  manaq::Task<> replicate(std::string address, std::size_t& stored) {
    for (;; co_await worker_.sleep(100ms)) {
      try {
        manaq::Connection backup = co_await worker_.connect(address, kPort, kOptions);
        co_await feed(backup, stored);
      } catch (const manaq::Error&) {  // NOLINT(bugprone-empty-catch): it may come back
      }
      stored = 0;  // it may have lost its log
    }
  }

  manaq::Task<> feed(manaq::Connection& backup, std::size_t& stored) {
    while (const manaq::InboxMessage count = co_await backup.next_message()) {
      const std::size_t has = std::stoul(std::string(count.buffer.text()));
      if (has > log_.size()) throw std::logic_error("a backup has another primary's log");
      stored = has;
      changed_.notify_all();
      co_await manaq::any(grows_beyond(has), backup.closed());
      if (has < log_.size()) say(backup, log_[has]);
    }
  }

  manaq::Worker& worker_;
  Log& log_;
  std::size_t backups_needed_;
  manaq::Condition changed_;
  std::array<std::size_t, 2> stored_{};  // by each backup
  std::size_t applied_ = 0;
  std::map<std::string, std::string> values_;
};

}  // namespace store
