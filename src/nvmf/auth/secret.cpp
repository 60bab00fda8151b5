#include "nvmf/auth/secret.hpp"

#include <fcntl.h>
#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::nvmf::auth {
namespace {

constexpr std::string_view kPrefix = "DHHC-1:";
constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kBase64 =
    "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr std::size_t kCrcBytes = 4;
constexpr std::size_t kLongestDecoded = 69;  // 64 and the CRC, in whole groups of three
constexpr std::size_t kLongestFile = 4096;

[[noreturn]] void refuse_secret(const std::string& action, const std::string& cause) {
  fail_invalid({.action = action,
                .cause = cause,
                .remedy = "give it one whole line as `nvme gen-dhchap-key` prints it"});
}

std::string_view trimmed(std::string_view text) noexcept {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

// A secret is ASCII, so UTF-16, which PowerShell writes, only has zeros to drop.
std::string_view without_encoding(std::span<char> bytes) noexcept {
  const std::string_view text(bytes.data(), bytes.size());
  if (text.starts_with("\xEF\xBB\xBF")) return text.substr(3);
  if (!text.starts_with("\xFF\xFE") && !text.starts_with("\xFE\xFF")) return text;
  return text.substr(2, text.size() - 2 - std::ranges::remove(bytes, '\0').size());
}

// Linux: nvme_auth_extract_key. 6.1 also wants a key to be as long as its hash; 6.12 does not.
Key decoded_key(std::string_view base64, const std::string& action) {
  const std::string_view digits = base64.substr(0, base64.find_last_not_of('=') + 1);
  if (digits.find_first_not_of(kBase64) != std::string_view::npos)
    refuse_secret(action, "its key has a character that is not base64");
  const std::size_t bytes = digits.size() * 3 / 4;
  if ((bytes != 32 + kCrcBytes && bytes != 48 + kCrcBytes && bytes != 64 + kCrcBytes) ||
      base64.size() != (bytes + 2) / 3 * 4) {
    refuse_secret(action, fmt::format("its key has {} characters, and must have 48, 72 or 92, with "
                                      "base64's padding",
                                      base64.size()));
  }

  Wiped<kLongestDecoded> decoded;
  auto* const first = reinterpret_cast<unsigned char*>(decoded.bytes().data());
  Key key(bytes - kCrcBytes);
  if (EVP_DecodeBlock(first, reinterpret_cast<const unsigned char*>(base64.data()),
                      static_cast<int>(base64.size())) < 0 ||
      crc32_gzip_refl(0, first, key.bytes().size()) !=
          load<std::uint32_t>(&decoded.bytes()[key.bytes().size()])) {
    refuse_secret(action, "its CRC is wrong, so it has been changed since it was made");
  }
  std::ranges::copy(decoded.bytes().first(key.bytes().size()), key.bytes().begin());
  return key;
}

}  // namespace

Secret::Secret(std::string_view text, const std::string& action) {
  text = trimmed(text);
  if (text.empty()) refuse_secret(action, "it is empty");
  if (!text.starts_with(kPrefix)) refuse_secret(action, "it does not start as a secret does");
  if (text.find_first_of(kBlanks) != std::string_view::npos)
    refuse_secret(action, "it has more than one line or word");
  text.remove_prefix(kPrefix.size());
  if (text.size() < 3 || text[0] != '0' || text[1] < '0' || text[1] > '3' || text[2] != ':')
    refuse_secret(action, "the number of its hash is not 00, 01, 02 or 03");
  if (text[1] != '0') transformation_ = static_cast<Hash>(text[1] - '0');
  text.remove_prefix(3);
  if (text.ends_with(':')) text.remove_suffix(1);
  key_ = decoded_key(text, action);
}

Secret Secret::parse(std::string_view text) { return {text, "read a secret"}; }

Secret Secret::read_file(const std::string& path) {
  if (path.find(kPrefix) != std::string::npos) {
    fail_invalid({.action = "read a secret",
                  .cause = "the secret itself stands in place of its file's name",
                  .remedy = "put it in a file that only its owner can read, and name that"});
  }
  const std::string action = "read the secret in " + path;
  // A named pipe that nobody writes to is then empty, where it would hold up a reload for ever.
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK));
  if (!file || fcntl(file.get(), F_SETFL, 0) != 0) fail_with_errno(action);

  // No stream, whose buffer would keep a copy.
  Wiped<kLongestFile + 1> room;
  std::size_t size = 0;
  for (ssize_t got = -1; got != 0;) {
    got = read(file.get(), &room.bytes()[size], room.bytes().size() - size);
    if (got < 0 && errno != EINTR) fail_with_errno(action);
    size += std::max<ssize_t>(got, 0);
    if (size > kLongestFile) refuse_secret(action, "the file is far too long for one");
  }
  Secret secret(without_encoding({reinterpret_cast<char*>(room.bytes().data()), size}), action);
  if (struct stat status{}; fstat(file.get(), &status) == 0 && (status.st_mode & S_IROTH) != 0)
    log::warning("every user may read the secret in {}; give the file the mode 600", path);
  return secret;
}

Key Secret::key_for(std::string_view nqn) const {
  if (!transformation_) return key_;
  const std::string message = std::string(nqn) + "NVMe-over-Fabrics";
  return hmac(*transformation_, key_.bytes(), std::as_bytes(std::span(message)));
}

}  // namespace manaq::nvmf::auth
