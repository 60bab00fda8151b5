#pragma once

#include <optional>
#include <utility>

#include "nvmf/auth/transaction.hpp"

namespace manaq::nvmf::auth {

// The host's side of one transaction, on one queue. It sends no command itself:
//
//   while (!host.has_ended()) {
//     if (host.has_message()) authentication_send(host.take_message());
//     else host.receive(authentication_receive(kMessageRoom));
//   }
//   if (host.failure()) ...
//
// Linux: nvme_queue_auth_work, in drivers/nvme/host/auth.c.
class Host {
 public:
  // Throws Error.
  explicit Host(Credentials credentials, Random random = system_random);

  [[nodiscard]] bool has_message() const noexcept { return !message_.empty(); }
  [[nodiscard]] Bytes take_message() noexcept { return std::exchange(message_, {}); }
  // Whatever is wrong with it ends in a failure, not in an exception. It may compute DH values.
  void receive(ByteView message);

  [[nodiscard]] bool has_ended() const noexcept { return !awaited_ && !has_message(); }
  // Once it has ended, nothing means success.
  [[nodiscard]] const std::optional<Failure>& failure() const noexcept { return failure_; }

 private:
  void on_challenge(Reader message);
  void on_success1(Reader message);
  void fail(const Failure& failure);

  Credentials credentials_;
  Random random_;
  Transaction transaction_;
  Nonce nonce_;
  Bytes message_;
  std::optional<Kind> awaited_ = Kind::challenge;
  std::optional<Failure> failure_;
};

}  // namespace manaq::nvmf::auth
