#include "manaq/address.hpp"

#include <gtest/gtest.h>

#include "support/errors.hpp"

namespace manaq {
namespace {

using namespace std::string_view_literals;
using test::error_text;

TEST(MacAddress, ReadsEitherCaseAndEitherSeparator) {
  const MacAddress mac{{0x02, 0x00, 0xC0, 0x00, 0x02, 0xAF}};
  EXPECT_EQ(MacAddress::parse("02:00:c0:00:02:af"), mac);
  EXPECT_EQ(MacAddress::parse("02-00-C0-00-02-AF"), mac);
  EXPECT_EQ(mac.to_string(), "02:00:c0:00:02:af");
}

TEST(MacAddress, RefusesAnythingElse) {
  for (const std::string text : {"", "02:00:c0:00:02", "02:00:c0:00:02:01:", "2:000:c0:00:02:01",
                                 "02:00:c0:00:02:0g", "02.00.c0.00.02.01", "-2:00:c0:00:02:01"}) {
    EXPECT_TRUE(error_text([&] {
                  MacAddress::parse(text);
                }).starts_with("cannot read \"" + text + "\" as a MAC address"))
        << text;
  }
}

TEST(IpAddress, HoldsIpv4AsAMappedGid) {
  const IpAddress address = IpAddress::parse("192.0.2.1");
  EXPECT_EQ(address, (IpAddress{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF, 192, 0, 2, 1}}));
  EXPECT_EQ(address, IpAddress::parse("::ffff:192.0.2.1"));
  EXPECT_TRUE(address.is_ipv4());
  EXPECT_EQ(address.gid().raw[12], 192);
  EXPECT_EQ(IpAddress::from_gid(address.gid()).to_string(), "192.0.2.1");
}

TEST(IpAddress, PrintsIpv6InItsShortestForm) {
  const IpAddress address = IpAddress::parse("2001:0DB8:0:0:0:0:0:0001");
  EXPECT_FALSE(address.is_ipv4());
  EXPECT_EQ(address.to_string(), "2001:db8::1");
}

TEST(IpAddress, RefusesAnythingElse) {
  for (const auto text : {""sv, "192.0.2"sv, "192.0.2.256"sv, "192.0.2.1/24"sv, "2001::db8::1"sv,
                          "localhost"sv, "192.0.2.1\0x"sv}) {
    EXPECT_TRUE(error_text([&] { IpAddress::parse(text); }).starts_with("cannot read")) << text;
  }
}

}  // namespace
}  // namespace manaq
