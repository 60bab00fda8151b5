// The ICRC by carry-less multiplication, tuned for latency.
//
// A CRC is the message times x^32, modulo the polynomial P. So each 8 bytes contribute themselves
// times x^(32 + the bits that follow them) mod P. With those factors in a table no multiplication
// waits for another, and one Barrett reduction finishes their sum. All values are bit-reflected:
// bit 0 holds the highest power.

#include "softnic/roce/icrc_variants.hpp"

#ifdef __x86_64__

#include <emmintrin.h>
#include <isa-l/crc.h>
#include <wmmintrin.h>

namespace manaq::softnic {
namespace {

constexpr std::size_t kBlockBytes = 16;
constexpr std::size_t kWordBytes = 4;
constexpr std::size_t kWordsPerBlock = kBlockBytes / kWordBytes;
// From here on ISA-L takes the payload: its set-up is repaid, and it has wider vectors.
constexpr std::size_t kLongPacketBytes = 384;

constexpr std::uint64_t kPolynomial = 0x1'DB71'0641;

// x^96 / P, without its lowest term.
constexpr std::uint64_t barrett_factor() {
  std::uint64_t quotient = 0;
  std::uint64_t remainder = 1;
  for (unsigned bit = 0; bit < 64; ++bit, remainder >>= 1) {
    if ((remainder & 1) == 0) continue;
    quotient |= std::uint64_t{1} << bit;
    remainder ^= kPolynomial;
  }
  return quotient;
}

// Of a 33-bit value, modulo P.
constexpr std::uint64_t times_x32(std::uint64_t value) {
  for (unsigned bit = 0; bit < 32; ++bit) {
    value >>= 1;
    if ((value & 1) != 0) value ^= kPolynomial;
  }
  return value;
}

struct alignas(kBlockBytes) Factors {
  std::uint64_t first_half;
  std::uint64_t second_half;
};

// Indexed by the words, then the whole blocks, that follow a block: a packet reads one row.
constexpr auto kFactors = [] {
  constexpr std::size_t kBlocks = kLongPacketBytes / kBlockBytes + 1;
  std::array<std::array<Factors, kBlocks>, kWordsPerBlock> table{};
  std::uint64_t power = times_x32(std::uint64_t{1} << 32);
  for (std::size_t words = 0; words < kBlocks * kWordsPerBlock; ++words) {
    table[words % kWordsPerBlock][words / kWordsPerBlock] = {times_x32(times_x32(power)), power};
    power = times_x32(power);
  }
  return table;
}();

// The block that starts at word n keeps the last n words of another.
constexpr std::array<std::uint32_t, 7> kKeepLast = {0, 0, 0, 0, ~0U, ~0U, ~0U};

template <class T>
__m128i load_block(const T* from) noexcept {
  return _mm_loadu_si128(reinterpret_cast<const __m128i*>(from));
}

[[gnu::target("pclmul"), gnu::always_inline]] inline __m128i weigh(
    __m128i block, const Factors& factors) noexcept {
  const __m128i both = load_block(&factors);
  return _mm_clmulepi64_si128(block, both, 0x00) ^ _mm_clmulepi64_si128(block, both, 0x11);
}

// From 96 bits to the finished CRC.
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t reduce(__m128i sum) noexcept {
  static constexpr Factors kBarrett{barrett_factor(), kPolynomial};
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
  const std::size_t bytes = packet.size() + kIcrcPrefixBytes;
  const std::size_t blocks = bytes / kBlockBytes;
  const std::size_t last_words = bytes % kBlockBytes / kWordBytes;
  const auto& row = kFactors[last_words];

  const __m128i last = load_block(start + bytes - kBlockBytes) & load_block(&kKeepLast[last_words]);
  __m128i sum = weigh(last, kFactors[0][0]);

  constexpr std::size_t kMaskedBlocks = kMask.bytes / kBlockBytes;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kMaskedBlocks; ++i) {
    __m128i block = load_block(start + i * kBlockBytes) | load_block(&kMask.ones[i * kBlockBytes]);
    if (i == 0) block ^= _mm_cvtsi32_si128(-1);  // the CRC register starts as ones
    sum ^= weigh(block, row[blocks - 1 - i]);
  }
  const std::byte* block = start + kMask.bytes;
  for (const Factors* factors = &row[blocks - kMaskedBlocks]; factors != row.data();
       block += kBlockBytes) {
    sum ^= weigh(load_block(block), *--factors);
  }
  return reduce(sum);
}

template <IpVersion Version>
[[gnu::target("pclmul"), gnu::always_inline]] inline std::uint32_t folded_icrc(
    std::span<const std::byte> packet) noexcept {
  if (packet.size() < kLongPacketBytes) return short_icrc<Version>(packet);

  constexpr std::size_t kHeaderBytes = kIcrcMask<Version>.bytes - kIcrcPrefixBytes;
  const auto rest = packet.subspan(kHeaderBytes);
  return crc32_gzip_refl(short_icrc<Version>(packet.first(kHeaderBytes)),
                         reinterpret_cast<const std::uint8_t*>(rest.data()), rest.size());
}

}  // namespace

[[gnu::target("pclmul")]] std::uint32_t icrc_pclmul(std::span<const std::byte> packet,
                                                    IpVersion version) noexcept {
  return version == IpVersion::v4 ? folded_icrc<IpVersion::v4>(packet)
                                  : folded_icrc<IpVersion::v6>(packet);
}

}  // namespace manaq::softnic

#endif
