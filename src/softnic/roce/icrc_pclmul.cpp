// The ICRC with x86's carry-less multiplication.

#include "softnic/roce/icrc_variants.hpp"

#ifdef __x86_64__

#include <immintrin.h>
#include <isa-l/crc.h>

#include <cstring>

#include "base/bytes.hpp"
#include "softnic/roce/icrc_factors.hpp"

namespace manaq::softnic {
namespace {

using crc::Factors;
using crc::kBlockBytes;

static_assert(kLongPayloadBytes <= crc::kTableBytes);

// Four wide sums are enough to keep the multiplier busy.
constexpr std::size_t kPairBytes = 2 * kBlockBytes;
constexpr std::size_t kPairsPerStride = 4;
constexpr std::size_t kStrideBytes = kPairsPerStride * kPairBytes;

// The block that starts at word n keeps the last n words of another.
constexpr std::array<std::uint32_t, 7> kKeepLast = {0, 0, 0, 0, ~0U, ~0U, ~0U};

template <class T>
__m128i load_block(const T* from) noexcept {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
}

[[gnu::target("pclmul"), gnu::always_inline]] inline __m128i weigh(
    __m128i block, const Factors* factors) noexcept {
  const __m128i both = load_block(factors);
  return _mm_clmulepi64_si128(block, both, 0x00) ^ _mm_clmulepi64_si128(block, both, 0x11);
}

// Of the end of a packet. The block before it must be readable.
[[gnu::target("pclmul"), gnu::always_inline]] inline __m128i weigh_end(
    std::span<const std::byte> end) noexcept {
  __m128i sum = _mm_setzero_si128();
  if (const std::size_t odd_words = end.size() % kBlockBytes / crc::kWordBytes; odd_words != 0) {
    const __m128i last = load_block(end.data() + end.size() - kBlockBytes);
    sum = weigh(last & load_block(&kKeepLast[odd_words]), crc::factors_before(0));
  }
  const Factors* factors = crc::factors_before(end.size()) + 1;
  for (std::size_t i = 0; i < end.size() / kBlockBytes; ++i)
    sum ^= weigh(load_block(&end[i * kBlockBytes]), factors + i);
  return sum;
}

// From 96 bits to the finished CRC.
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t reduce(__m128i sum) noexcept {
  static constexpr Factors kBarrett{crc::barrett_factor(), crc::kPolynomial};
  const __m128i constants = load_block(&kBarrett);
  const __m128i quotient = _mm_clmulepi64_si128(sum, constants, 0x00);
  const __m128i remainder = ~sum ^ _mm_clmulepi64_si128(quotient, constants, 0x10);
  return static_cast<std::uint32_t>(_mm_cvtsi128_si32(_mm_unpackhi_epi64(remainder, remainder)));
}

template <IpVersion Version>
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t short_icrc(
    std::span<const std::byte> packet) noexcept {
  constexpr const IcrcMask& kMask = kIcrcMask<Version>;
  const std::byte* const start = packet.data() - kIcrcPrefixBytes;
  const Factors* factors = crc::factors_before(packet.size() + kIcrcPrefixBytes - kBlockBytes);
  __m128i sum = weigh_end(packet.subspan(kMask.bytes - kIcrcPrefixBytes));
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kMask.bytes / kBlockBytes; ++i) {
    __m128i block = load_block(start + i * kBlockBytes) | load_block(&kMask.ones[i * kBlockBytes]);
    if (i == 0) block ^= _mm_cvtsi32_si128(-1);  // the CRC register starts as ones
    sum ^= weigh(block, factors + i);
  }
  return reduce(sum);
}

template <class T>
[[gnu::target("avx2"), gnu::always_inline]] inline __m256i load_pair(const T* from) noexcept {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

[[gnu::target("avx2,vpclmulqdq"), gnu::always_inline]] inline __m256i weigh(
    __m256i pair, __m256i factors) noexcept {
  return _mm256_clmulepi64_epi128(pair, factors, 0x00) ^
         _mm256_clmulepi64_epi128(pair, factors, 0x11);
}

// Goes on from `crc` over one or more strides at `source`, and then over `end`. With `Copies`, it
// stores the strides to `copy`, which costs nothing while the multiplier is the bottleneck.
template <bool Copies>
[[gnu::target("avx2,pclmul,vpclmulqdq")]] std::uint32_t wide_crc(std::uint32_t crc,
                                                                 const std::byte* source,
                                                                 std::size_t strides,
                                                                 std::byte* copy,
                                                                 std::span<const std::byte> end) {
  const __m256i onwards =
      _mm256_broadcastsi128_si256(load_block(crc::factors_to_move(kStrideBytes)));
  __m256i sums[kPairsPerStride] = {// NOLINT(*-c-arrays): std::array drops a vector's alignment
                                   _mm256_setr_epi32(static_cast<int>(~crc), 0, 0, 0, 0, 0, 0, 0)};
  for (std::size_t at = 0;;) {
#pragma GCC unroll 4
    for (__m256i& sum : sums) {
      const __m256i pair = load_pair(source + at);
      if constexpr (Copies) _mm256_storeu_si256(reinterpret_cast<__m256i*>(copy + at), pair);
      sum ^= pair;
      at += kPairBytes;
    }
    if (at == strides * kStrideBytes) break;
#pragma GCC unroll 4
    for (__m256i& sum : sums) sum = weigh(sum, onwards);
  }
  const Factors* factors = crc::factors_before(kStrideBytes - kBlockBytes + end.size());
  __m256i total = _mm256_setzero_si256();
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kPairsPerStride; ++i)
    total ^= weigh(sums[i], load_pair(factors + 2 * i));
  return reduce(_mm256_castsi256_si128(total) ^ _mm256_extracti128_si256(total, 1) ^
                weigh_end(end));
}

template <IpVersion Version>
[[gnu::target("pclmul"), gnu::noinline]] std::uint32_t long_icrc(
    std::span<const std::byte> packet) noexcept {
  constexpr std::size_t kHeaderBytes = kIcrcMask<Version>.bytes - kIcrcPrefixBytes;
  const std::uint32_t crc = short_icrc<Version>(packet.first(kHeaderBytes));
  const auto rest = packet.subspan(kHeaderBytes);
  if (!prefers_wide_pclmul())
    return crc32_gzip_refl(crc, reinterpret_cast<const std::uint8_t*>(rest.data()), rest.size());
  return wide_crc<false>(crc, rest.data(), rest.size() / kStrideBytes, nullptr,
                         rest.last(rest.size() % kStrideBytes));
}

template <IpVersion Version>
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t any_icrc(
    std::span<const std::byte> packet) noexcept {
  return packet.size() < crc::kTableBytes ? short_icrc<Version>(packet)
                                          : long_icrc<Version>(packet);
}

}  // namespace

[[gnu::target("pclmul")]] std::uint32_t icrc_pclmul(std::span<const std::byte> packet,
                                                    IpVersion version) noexcept {
  return version == IpVersion::v4 ? any_icrc<IpVersion::v4>(packet)
                                  : any_icrc<IpVersion::v6>(packet);
}

std::uint32_t copy_with_wide_icrc(std::span<const std::byte> packet, IpVersion version,
                                  std::span<std::byte> payload, const std::byte* source) noexcept {
  const auto header_bytes = static_cast<std::size_t>(payload.data() - packet.data());
  const std::size_t whole = round_down(payload.size(), kStrideBytes);
  if (whole != payload.size()) std::memcpy(&payload[whole], source + whole, payload.size() - whole);
  return wide_crc<true>(icrc_pclmul(packet.first(header_bytes), version), source,
                        whole / kStrideBytes, payload.data(), packet.subspan(header_bytes + whole));
}

}  // namespace manaq::softnic

#endif
