#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "nvmf/auth/transaction.hpp"
#include "nvmf/status.hpp"

namespace manaq::nvmf::auth {

// The controller's side of one queue, for all its life. It takes the data of each Authentication
// Send, and gives that of each Authentication Receive.
// Linux: drivers/nvme/target/fabrics-cmd-auth.c.
class Controller {
 public:
  // These throw Error.
  explicit Controller(Credentials credentials, Random random = system_random);
  // For the next transaction, which Linux's host starts when it is given a new secret.
  void replace(Credentials credentials);

  // The command succeeds whatever its data: a refusal is the next Receive's. It may compute DH
  // values.
  void on_send(ByteView message);
  // Fills all of `data`, and returns the command's status. With any but success, nothing changes.
  [[nodiscard]] Code on_receive(std::span<std::byte> data) noexcept;

  // Whether other commands may run. A new transaction leaves this as it is, until it fails.
  [[nodiscard]] bool is_authenticated() const noexcept { return is_authenticated_; }
  // A failure is final, so that a connection is good for one guess.
  [[nodiscard]] const std::optional<Failure>& failure() const noexcept { return failure_; }

 private:
  enum class Step : std::uint8_t { idle, challenged, must_confirm, succeeded };

  void on_message(ByteView message);
  void on_negotiate(Reader message);
  void on_reply(Reader message);
  void fail(const Failure& failure, bool tells_host);

  Credentials credentials_;
  std::optional<Credentials> next_credentials_;
  Random random_;
  Transaction transaction_;
  Nonce nonce_;
  std::optional<DiffieHellman> exchange_;
  Bytes answer_;  // for the next Receive
  Step step_ = Step::idle;
  bool is_authenticated_ = false;
  std::optional<Failure> failure_;
};

}  // namespace manaq::nvmf::auth
