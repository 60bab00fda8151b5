#include "config/config.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <fstream>

#include "config/schema.hpp"
#include "config/toml.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/errors.hpp"
#include "support/paths.hpp"

namespace manaq::settings {
namespace {

using namespace std::chrono_literals;
using namespace std::string_literals;
using test::error_text;
using testing::ElementsAre;
using testing::HasSubstr;

// Two configurations are equal if this is.
std::string describe(const Config& config) {
  std::string text;
  for (const Setting& setting : schema()) {
    const Value value = setting.write(config);
    text += fmt::format("\n{} = {}", setting.key, value.text);
    for (const Value& item : value.items) text += item.text + ' ';
  }
  for (const auto& [ip, mac] : config.neighbours) text += ip.to_string() + mac.to_string();
  return text;
}

Config with(std::string_view key, std::string_view value) {
  Config config;
  config.set(key, value);
  return config;
}

std::string refusal_of(std::string_view key, std::string_view value) {
  return error_text([&] { with(key, value); });
}

class ConfigFileTest : public testing::Test {
 protected:
  Config loaded(const std::string& text, Config config = {}) {
    std::ofstream(path, std::ios::binary) << text;
    config.load(path);
    return config;
  }
  std::string refusal_of_file(const std::string& text) {
    return error_text([&] { loaded(text); });
  }

  test::ScratchFolder folder;
  std::string path = folder.path() + "/site.toml";
};

TEST(DefaultConfigFile, NamesEverySettingAtItsDefault) {
  Config config;
  config.load(test::source_file("config/default.toml"));
  EXPECT_EQ(describe(config), describe({}));
  EXPECT_EQ(read_toml_file(test::source_file("config/default.toml")).settings.size(),
            schema().size());
}

TEST_F(ConfigFileTest, SetsEveryMember) {
  const Config expected{
      .device = {.name = "vfio-user:Other",
                 .addresses = {IpAddress::parse("::2")},
                 .mac = MacAddress{{2, 0, 0, 0, 0, 9}},
                 .mtu = 9000,
                 .command_timeout = 500ms},
      .neighbours = {{IpAddress::parse("192.0.2.2"), {{2, 0, 0, 0, 0, 2}}},
                     {IpAddress::parse("2001:db8::3"), {{2, 0, 0, 0, 0, 3}}}},
      .adapter = {.profile = Profile::minimal,
                  .mac = MacAddress{{2, 0, 0, 0, 0, 1}},
                  .mtu = 1500,
                  .window = 8,
                  .pcap = "Wire.pcapng"},
      .port = {.kind = PortKind::dpdk,
               .socket = "/run/link",
               .device = "net_null0",
               .ring = 64,
               .vlan = 7,
               .icrc = Icrc::always},
      .faults = {.loss = 0.25, .reorder = 1e-9, .duplicate = 1, .corrupt = 0.5, .seed = 42},
      .eal = {.args = {"-l", "0 1"}, .cpu = 3},
      .log = {.level = LogLevel::off}};
  EXPECT_EQ(describe(loaded(R"(
    faults = {loss = 0.25, reorder = 1e-9, duplicate = 1, corrupt = 0.5, seed = 42}
    eal = {args = ["-l", "0 1"], cpu = 3}
    log.level = "off"
    [device]
    name = "vfio-user:Other"
    addresses = ["::2"]
    mac = "02:00:00:00:00:09"
    mtu = 9000
    command_timeout = "500ms"
    [neighbours]
    192.0.2.2 = "02:00:00:00:00:02"
    "2001:db8::3" = "02:00:00:00:00:03"
    [adapter]
    profile = "minimal"
    mac = "02:00:00:00:00:01"
    mtu = 1500
    window = 8
    pcap = "Wire.pcapng"
    [port]
    kind = "dpdk"
    socket = "/run/link"
    icrc = "always"
    device = "net_null0"
    ring = 64
    vlan = 7)")),
            describe(expected));
}

TEST_F(ConfigFileTest, LeavesWhatItDoesNotName) {
  const Config config = loaded("port.vlan = 5", with("port.ring", "64"));
  EXPECT_EQ(config.port.vlan, 5);
  EXPECT_EQ(config.port.ring, 64U);
}

TEST_F(ConfigFileTest, ReadsWhatOtherEditorsSave) {
  for (const char* text :
       {"[port]\r\nkind = \"none\"\r\n", "\xEF\xBB\xBF[port]\nkind = \"none\"",
        "[PORT]\nKind = \"None\"\n", "\n\n[port]  \n\n\tkind='none' # none\n\n"}) {
    EXPECT_EQ(describe(loaded(text)), describe(with("port.kind", "none"))) << text;
  }
}

TEST_F(ConfigFileTest, AMistakeChangesNothing) {
  EXPECT_EQ(refusal_of_file("[port]\nvlan = 5\nring = 1000\n"),
            "cannot set port.ring at " + path +
                ":3: 1000 is not a power of two\n"
                "  remedy: the nearest valid values are 512 and 1024");
  Config config;
  EXPECT_THROW(config.load(path), Error);
  EXPECT_EQ(describe(config), describe({}));
}

TEST_F(ConfigFileTest, NamesTheLineAndTheNearestChoice) {
  const std::vector<std::array<std::string, 3>> cases{
      {"[adapter]\nwindwo = 8", ":2: there is no such setting", "adapter.window"},
      {"\n\nwindow = 8", ":3: there is no such setting", "adapter.window"},
      {"[port]\nwindow = 8", ":2: there is no such setting", "adapter.window"},
      {"\n[neighbors]", ":2: there is no table [neighbors]", "[neighbours]"},
      {"log.level = 'warn'", ":1: the string \"warn\" is not one of debug,", "\"warning\""},
      {"adapter.window = '8'", ":1: the string \"8\" is not a whole number", "as in 8"},
      {"adapter.window = 8.0", ":1: 8.0 is not a whole number", "as in 4"},
      {"adapter.window = {}", ":1: a table is not a whole number", "as in 4"},
      {"faults.loss = true", ":1: a boolean is not a number", "0.01"},
      {"faults.loss = nan", ":1: nan is not a number", "0.01"},
      {"device.name = 5", ":1: 5 is not a string", "double quotes"},
      {"device.name = \"a\\u0000\"", ":1: the text holds a NUL", "take it out"},
      {"device.command_timeout = 10", ":1: 10 is not a duration", "\"10s\""},
      {"eal.args = '-l 0'", ":1: the string \"-l 0\" is not a list", "[\"-l\""},
      {"eal.args = ['-l', 0]", ":1: 0 is not a string", "double quotes"},
      {"neighbours.peer = '02:00:00:00:00:02'", ":1: \"peer\" is not an IP", "192.0.2.1"},
      {"port.vlan = 1\nport.VLAN = 2", ":2: line 1 sets it too", "keep one"},
      {"[port]\nkind = shm", ":2: ", "double quotes"},
  };
  for (const auto& [text, cause, remedy] : cases) {
    const std::string refusal = refusal_of_file(text);
    EXPECT_THAT(refusal, HasSubstr(path + cause));
    EXPECT_THAT(refusal.substr(refusal.find('\n') + 1), HasSubstr(remedy));
  }
}

TEST_F(ConfigFileTest, RefusesWhatIsNoConfigurationFile) {
  EXPECT_THAT(error_text([&] { Config().load(path); }), HasSubstr(path + ": No such file"));
  EXPECT_THAT(error_text([&] { Config().load(folder.path()); }), HasSubstr("Is a directory"));
  EXPECT_THAT(refusal_of_file("\xFF\xFE#\0\n\0"s), HasSubstr("UTF-16"));
  EXPECT_THAT(refusal_of_file("\0#\0\n"s), HasSubstr("UTF-16"));
  EXPECT_THAT(refusal_of_file("\n" + std::string(4097, '#')), HasSubstr(":2: the line has 4097"));
  EXPECT_THAT(refusal_of_file(std::string((1 << 20) + 1, '\n')), HasSubstr("larger than 1 MiB"));
  EXPECT_EQ(refusal_of_file(std::string(1 << 20, '\n')), "(no error)");
}

TEST(ConfigSet, TakesBothEndsOfEachRangeAndNothingBeyond) {
  const std::vector<std::array<std::string, 5>> ranges{
      {"adapter.mtu", "351", "352", "9000", "9001"},
      {"device.mtu", "351", "352", "9000", "9001"},
      {"adapter.window", "3", "4", "4096", "4097"},
      {"port.ring", "32", "64", "16384", "32768"},
      {"port.vlan", "-1", "0", "4094", "4095"},
      {"faults.loss", "-0.001", "0", "1", "1.001"},
      {"faults.seed", "-1", "0", "18446744073709551615", "18446744073709551616"},
      {"device.command_timeout", "0.5ms", "1ms", "1h", "61min"},
  };
  for (const auto& [key, below, min, max, above] : ranges) {
    EXPECT_NE(describe(with(key, min)), describe(with(key, max)));
    EXPECT_THAT(refusal_of(key, below), testing::EndsWith("nearest valid value is " + min));
    EXPECT_THAT(refusal_of(key, above), testing::EndsWith("nearest valid value is " + max));
  }
}

TEST(ConfigSet, RefusesANumberWithAnythingAfterIt) {
  for (const char* value : {"", "8k", "8.5", "1,024", "0x"}) {
    EXPECT_THAT(refusal_of("adapter.window", value), HasSubstr("is not a whole number"));
  }
  for (const char* value : {"", "1%", "0,5", "inf"}) {
    EXPECT_THAT(refusal_of("faults.loss", value), HasSubstr("is not a number"));
  }
}

TEST(ConfigSet, ReadsDurationsInAnyUnit) {
  EXPECT_EQ(with("device.command_timeout", "1.5s").device.command_timeout, 1500ms);
  EXPECT_EQ(with("device.command_timeout", "2 MIN").device.command_timeout, 2min);
}

TEST(ConfigSet, ReadsListsPlainOrAsToml) {
  for (const char* list : {"192.0.2.7, ::7", R"(["192.0.2.7", "::7"])"}) {
    EXPECT_THAT(with("device.addresses", list).device.addresses,
                ElementsAre(IpAddress::parse("192.0.2.7"), IpAddress::parse("::7")));
  }
  for (const char* list : {" -l  0,1 ", R"(["-l", "0,1"])"}) {
    EXPECT_THAT(with("eal.args", list).eal.args, ElementsAre("-l", "0,1"));
  }
  EXPECT_THAT(refusal_of("eal.args", "['-l'"), HasSubstr(R"(as in ["one", "two"])"));
}

TEST(ConfigSet, TakesOneToSixteenDistinctAddresses) {
  std::string list = "::1";
  for (int i = 2; i <= 16; ++i) list += fmt::format(",::{}", i);
  EXPECT_EQ(with("device.addresses", list).device.addresses.size(), 16U);
  EXPECT_THAT(refusal_of("device.addresses", list + ",::17"), HasSubstr("has 17 addresses"));
  EXPECT_THAT(refusal_of("device.addresses", ""), HasSubstr("has 0 addresses"));
  EXPECT_THAT(refusal_of("device.addresses", "::1,0::1"), HasSubstr("::1 is in the list twice"));
}

TEST(ConfigSet, AddsANeighbour) {
  EXPECT_THAT(
      with("neighbours.192.0.2.2", "02:00:00:00:00:02").neighbours,
      ElementsAre(std::pair(IpAddress::parse("192.0.2.2"), MacAddress{{2, 0, 0, 0, 0, 2}})));
  EXPECT_THAT(refusal_of("neighbours.192.0.2.2", "02:00"), HasSubstr("is not a MAC address"));
  EXPECT_THAT(refusal_of("neighbors.192.0.2.2", ""), HasSubstr("is neighbours.ADDRESS"));
}

TEST(ConfigSet, AutoUndoesAChoice) {
  Config config{.adapter = {.mtu = 1500}};
  config.set("adapter.mtu", "auto");
  config.set("device.addresses", "Auto");
  EXPECT_EQ(config.adapter.mtu, std::nullopt);
  EXPECT_TRUE(config.device.addresses.empty());
  EXPECT_THAT(config.to_toml(), HasSubstr("addresses = \"auto\""));
}

TEST_F(ConfigFileTest, Format1sMemifLinkIsTheLocalLink) {
  for (const char* role : {"auto", "server", "Client"}) {
    const Config config =
        loaded(std::string("[port]\nkind = 'MEMIF'\nsocket = 'pair'\nrole = '") + role + "'");
    EXPECT_EQ(describe(config), describe({.port = {.socket = "pair"}}));
  }
  Config config{.port = {.kind = PortKind::none}};
  config.set("port.kind", "memif");
  EXPECT_EQ(config.port.kind, PortKind::shm);
  EXPECT_THAT(refusal_of("port.role", "master"), HasSubstr("is not one of auto, server, client"));
}

TEST(ConfigValidate, HoldsCodeToTheSameRules) {
  const auto refusal = [](const Config& config) { return error_text([&] { validate(config); }); };
  EXPECT_EQ(refusal({}), "(no error)");
  EXPECT_EQ(refusal({.adapter = {.mtu = 100}}),
            "cannot use the setting adapter.mtu: 100 is not between 352 and 9000\n"
            "  remedy: the nearest valid value is 352");
  EXPECT_THAT(refusal({.device = {.name = ""}}), HasSubstr("device.name: it is empty"));
  EXPECT_THAT(refusal({.device = {.addresses = {IpAddress{}, IpAddress{}}}}), HasSubstr("twice"));
  EXPECT_THAT(refusal({.device = {.command_timeout = -1s}}), HasSubstr("-1s is not between"));
  EXPECT_THAT(refusal({.port = {.kind = PortKind{9}}}), HasSubstr("9 is not one of shm"));
  EXPECT_THAT(refusal({.faults = {.corrupt = std::nan("")}}), HasSubstr("faults.corrupt: nan"));
}

}  // namespace
}  // namespace manaq::settings
