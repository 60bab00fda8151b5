// The text of a secret, and the messages between a host and a controller that authenticate.
#include <random>

#include "fuzz/target.hpp"
#include "manaq/error.hpp"
#include "nvmf/auth/ends.hpp"

namespace manaq::fuzz {
namespace {

namespace auth = nvmf::auth;

constexpr std::array kSecrets{auth::kCounting, auth::kSecond, auth::kThird};

// The same bytes in every run, so that a fault repeats.
auth::Random seeded_bytes(unsigned seed) {
  return [engine = std::minstd_rand(seed)](std::span<std::byte> bytes) mutable {
    for (std::byte& each : bytes) each = static_cast<std::byte>(engine() >> 8);
  };
}

void parse_damaged_secret(Input& input) {
  const std::string whole = input.pick(kSecrets);
  std::string text = whole;
  input.damage(std::as_writable_bytes(std::span(text)));
  if (input.one_in(4)) text.resize(input.below(2 * text.size()), static_cast<char>(input.byte()));
  try {
    std::ignore = auth::Secret::parse(text).key_for("nqn");
  } catch (const Error& refusal) {
    const std::string_view said = refusal.what();
    for (std::size_t at = 10; at + 8 < whole.size(); ++at)
      ensure(said.find(whole.substr(at, 8)) == std::string_view::npos, "no error quotes a secret");
  }
}

auth::Credentials drawn_credentials(Input& input) {
  constexpr std::array kControllerSecrets{auth::kThird, "", auth::kSecond};
  const char* host_secret = input.pick(kSecrets);
  auth::Credentials credentials =
      auth::credentials_with(host_secret, input.pick(kControllerSecrets));
  std::ranges::rotate(credentials.hashes, credentials.hashes.begin() + input.below(3));
  // The larger groups differ only in being slow.
  credentials.groups = {auth::Group::null, auth::Group::ffdhe2048};
  if (input.one_in(8)) std::ranges::reverse(credentials.groups);
  return credentials;
}

// Returns whether it has changed anything. Most of the controller's room is padding.
bool damage_message(Input& input, auth::Bytes& message) {
  if (!input.one_in(3)) return false;
  const std::size_t reach = input.pick(std::array<std::size_t, 3>{16, 80, 400});
  input.damage(std::span(message).first(std::min(reach, message.size())));
  if (input.one_in(8)) message.resize(input.below(reach));
  return true;
}

void run_transactions(Input& input) {
  const auth::Credentials known = drawn_credentials(input);
  auth::Controller controller(known, seeded_bytes(1));
  bool secret_was_shown = false;
  unsigned transactions = 0;
  do {
    const auth::Credentials given = drawn_credentials(input);
    const bool has_secret = given.host_secret == known.host_secret;
    const bool trusts =
        !given.controller_secret || given.controller_secret == known.controller_secret;
    secret_was_shown = secret_was_shown || has_secret;
    auth::Host host(given, seeded_bytes(2 + transactions));
    bool is_damaged = controller.failure().has_value();
    unsigned messages = 0;
    const bool has_ended = authenticate(host, controller, [&](auth::Bytes& message) {
      is_damaged = damage_message(input, message) || is_damaged;
      ensure(++messages <= 5, "a transaction has at most five messages");
      ensure(secret_was_shown || !controller.is_authenticated(), "only the secret lets a host in");
    });
    const bool succeeded = has_ended && !host.failure();
    ensure(secret_was_shown || !controller.is_authenticated(), "only the secret lets a host in");
    ensure(trusts || !succeeded, "a host trusts only the controller with the secret");
    ensure(!controller.failure() || !controller.is_authenticated(), "a failure shuts a host out");
    if (!is_damaged) {
      ensure(succeeded == (has_secret && trusts) && succeeded == controller.is_authenticated(),
             "with no damage, the secrets decide");
    }
  } while (++transactions < 4 && !input.empty());
}

class DhHmacChap final : public Target {
 public:
  void run(Input& input) override {
    input.one_in(4) ? parse_damaged_secret(input) : run_transactions(input);
  }
};

}  // namespace

std::unique_ptr<Target> dhchap() { return std::make_unique<DhHmacChap>(); }

}  // namespace manaq::fuzz
