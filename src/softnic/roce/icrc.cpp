#include "softnic/roce/icrc.hpp"

#include <isa-l/crc.h>

#include <cstring>

#include "softnic/roce/icrc_variants.hpp"

namespace manaq::softnic {
namespace {

template <IpVersion Version>
std::uint32_t icrc_of(std::span<const std::byte> packet) noexcept {
  constexpr const IcrcMask& kMask = kIcrcMask<Version>;
  std::array<std::uint8_t, kMask.bytes> headers{};
  std::memcpy(headers.data(), packet.data() - kIcrcPrefixBytes, headers.size());
  for (std::size_t i = 0; i < headers.size(); ++i) headers[i] |= kMask.ones[i];

  const auto rest = packet.subspan(kMask.bytes - kIcrcPrefixBytes);
  return crc32_gzip_refl(crc32_gzip_refl(0, headers.data(), headers.size()),
                         reinterpret_cast<const std::uint8_t*>(rest.data()), rest.size());
}

}  // namespace

// Out of line, so that icrc() needs no stack frame.
[[gnu::noinline]] std::uint32_t icrc_portable(std::span<const std::byte> packet,
                                              IpVersion version) noexcept {
  return version == IpVersion::v4 ? icrc_of<IpVersion::v4>(packet) : icrc_of<IpVersion::v6>(packet);
}

std::uint32_t icrc(std::span<const std::byte> packet, IpVersion version) noexcept {
#ifdef __x86_64__
  if (has_pclmul()) [[likely]] {
    return icrc_pclmul(packet, version);
  }
#endif
  return icrc_portable(packet, version);
}

std::uint32_t copy_with_icrc(std::span<const std::byte> packet, IpVersion version,
                             std::span<std::byte> payload, const std::byte* source) noexcept {
#ifdef __x86_64__
  if (prefers_wide_pclmul()) return copy_with_wide_icrc(packet, version, payload, source);
#endif
  std::memcpy(payload.data(), source, payload.size());
  return icrc(packet, version);
}

}  // namespace manaq::softnic
