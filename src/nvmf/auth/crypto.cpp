#include "nvmf/auth/crypto.hpp"

#include <openssl/bn.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/rand.h>

#include <memory>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::nvmf::auth {
namespace {

template <class Object>
using Freed = std::unique_ptr<Object, void (*)(Object*)>;
using Number = Freed<BIGNUM>;

constexpr std::size_t kLongestPrimeBytes = 1024;

void require_openssl(bool worked, const char* action) {
  if (worked) return;
  const char* reason = ERR_reason_error_string(ERR_get_error());
  ERR_clear_error();
  throw Error(std::errc::io_error,
              {.action = action,
               .cause = fmt::format("OpenSSL says: {}", reason != nullptr ? reason : "nothing")});
}

const unsigned char* octets(ByteView bytes) noexcept {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
unsigned char* octets(std::span<std::byte> bytes) noexcept {
  return reinterpret_cast<unsigned char*>(bytes.data());
}

const EVP_MD* digest_for(Hash hash) noexcept {
  switch (hash) {
    case Hash::sha256: return EVP_sha256();
    case Hash::sha384: return EVP_sha384();
    case Hash::sha512: return EVP_sha512();
  }
  return nullptr;
}

Number owned_number(BIGNUM* number) {
  require_openssl(number != nullptr, "make a large number");
  return {number, BN_clear_free};
}

Number number_from(ByteView big_endian) {
  return owned_number(BN_bin2bn(octets(big_endian), static_cast<int>(big_endian.size()), nullptr));
}

Number prime_of(Group group) {
  const std::string name = fmt::format("ffdhe{}", 8 * bytes_in(group));
  const Freed<EVP_PKEY_CTX> context(EVP_PKEY_CTX_new_from_name(nullptr, "DH", nullptr),
                                    EVP_PKEY_CTX_free);
  EVP_PKEY* made = nullptr;
  require_openssl(context != nullptr && EVP_PKEY_paramgen_init(context.get()) == 1 &&
                      EVP_PKEY_CTX_set_group_name(context.get(), name.c_str()) == 1 &&
                      EVP_PKEY_paramgen(context.get(), &made) == 1,
                  "look up a DH group");
  const Freed<EVP_PKEY> parameters(made, EVP_PKEY_free);
  BIGNUM* prime = nullptr;
  EVP_PKEY_get_bn_param(parameters.get(), OSSL_PKEY_PARAM_FFC_P, &prime);
  return owned_number(prime);
}

// With its leading zeros, which Linux hashes too. Without them, one exchange in 256 would fail.
void write_power(const BIGNUM& base, const Key& exponent, const BIGNUM& prime,
                 std::span<std::byte> result) {
  const Freed<BN_CTX> scratch(BN_CTX_secure_new(), BN_CTX_free);
  const Number power = owned_number(BN_new());
  require_openssl(
      scratch != nullptr &&
          BN_mod_exp_mont_consttime(power.get(), &base, number_from(exponent.bytes()).get(), &prime,
                                    scratch.get(), nullptr) == 1 &&
          BN_bn2binpad(power.get(), octets(result), static_cast<int>(result.size())) > 0,
      "compute a DH value");
}

}  // namespace

void system_random(std::span<std::byte> bytes) {
  require_openssl(RAND_priv_bytes(octets(bytes), static_cast<int>(bytes.size())) == 1,
                  "draw random bytes");
}

void wipe(std::span<std::byte> bytes) noexcept { OPENSSL_cleanse(bytes.data(), bytes.size()); }

bool same_bytes(ByteView one, ByteView other) noexcept {
  return one.size() == other.size() && CRYPTO_memcmp(one.data(), other.data(), one.size()) == 0;
}

std::size_t bytes_in(Hash hash) noexcept {
  constexpr std::array<std::size_t, 4> kBytes{0, 32, 48, 64};
  return raw(hash) < kBytes.size() ? kBytes[raw(hash)] : 0;
}

std::size_t bytes_in(Group group) noexcept {
  constexpr std::array<std::size_t, 6> kBytes{0, 256, 384, 512, 768, kLongestPrimeBytes};
  return raw(group) < kBytes.size() ? kBytes[raw(group)] : 0;
}

Key hmac(Hash hash, ByteView key, ByteView message) {
  Key mac(bytes_in(hash));
  require_openssl(HMAC(digest_for(hash), key.data(), static_cast<int>(key.size()), octets(message),
                       message.size(), octets(mac.bytes()), nullptr) != nullptr,
                  "compute an HMAC");
  return mac;
}

DiffieHellman::DiffieHellman(Group group, const Random& random) : group_(group) {
  random(exponent_.bytes());
}

Bytes DiffieHellman::public_value() const {
  constexpr std::array kGenerator{std::byte{2}};
  Bytes value(bytes_in(group_));
  write_power(*number_from(kGenerator), exponent_, *prime_of(group_), value);
  return value;
}

std::optional<Key> DiffieHellman::session_key(Hash hash, ByteView peer_value) const {
  const Number prime = prime_of(group_);
  const Number peer = number_from(peer_value);
  const Number last = owned_number(BN_dup(prime.get()));
  require_openssl(BN_sub_word(last.get(), 1) == 1, "check a DH value");
  // The primes are safe ones, so only 1 and p - 1 lie in a small subgroup.
  if (BN_cmp(peer.get(), BN_value_one()) <= 0 || BN_cmp(peer.get(), last.get()) >= 0)
    return std::nullopt;

  Wiped<kLongestPrimeBytes> shared(bytes_in(group_));
  write_power(*peer, exponent_, *prime, shared.bytes());
  Key key(bytes_in(hash));
  require_openssl(EVP_Digest(shared.bytes().data(), shared.bytes().size(), octets(key.bytes()),
                             nullptr, digest_for(hash), nullptr) == 1,
                  "hash a DH secret");
  return key;
}

}  // namespace manaq::nvmf::auth
