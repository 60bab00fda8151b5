// Runs the tests of tests/verbs/preloaded/, and a program with a cache of registrations.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

class Safety : public Programs {
 protected:
  void expect_passes(const std::string& options, const std::string& suite,
                     const std::string& test = "*") const {
    EXPECT_THAT(run(options,
                    {built("tests/verbs/verbs_preloaded"), "--gtest_filter=" + suite + "." + test}),
                testing::ContainsRegex("PASSED  \\] [1-9]"));
  }
};

TEST_F(Safety, NoProfileOverflowsACq) {
  for (const std::string profile : {"full", "azure", "minimal"})
    expect_passes("--profile " + profile, "FullCq");
}

TEST_F(Safety, WhatAReceiverHasPolledSucceedsAtTheSender) { expect_passes("", "SuddenEnd"); }

TEST_F(Safety, ARejectionOutlivesItsProcess) { expect_passes("", "SuddenRejection"); }

TEST_F(Safety, SettingsMakeACallAQpOrTheDeviceFail) {
  const std::string third = "--set verbs.fail_call_at=3 --set verbs.fail_call=";
  expect_passes(third + "ibv_reg_mr", "Injected", "ThirdRegistration");
  expect_passes(third + "ibv_post_send", "Injected", "ThirdPost");
  for (const std::string profile : {"--profile full", "--profile azure"}) {
    expect_passes(profile + " --set verbs.fail_qp_at=3", "Injected", "QpAtThirdRequest");
    expect_passes(profile + " --set verbs.fail_device_at=3", "Injected", "DeviceAtThirdRequest");
  }
}

TEST_F(Safety, ASettingMakesACallOfTheConnectionManagerFail) {
  for (const std::string call :
       {"create_id", "bind_addr", "listen", "resolve_addr", "resolve_route", "connect", "accept"}) {
    EXPECT_THAT(run("--set verbs.fail_call=rdma_" + call,
                    {built("tests/verbs/verbs_preloaded"), "--gtest_filter=Injected.Connecting"}),
                testing::HasSubstr("Connecting\nfailed: rdma_" + call + "\n[       OK"));
  }
}

TEST_F(Safety, AChildOpensADeviceOfItsOwn) { expect_passes("", "Forked"); }

TEST_F(Safety, ProcessesMeetAsOnOneHost) { expect_passes("", "OneHost"); }

TEST_F(Safety, RegisteredMemoryMayBeGivenBack) { expect_passes("", "GivingBack"); }

TEST_F(Safety, RegisteredMemoryMayBeGivenBackWithAServedAdapter) {
  const std::string socket = folder_ / "function";
  Process adapter({.words = {built("manaq-softnic"), "--socket", socket, "--set", "log.level=info",
                             "--set", "port.kind=none"},
                   .unprivileged = false});
  while (!std::filesystem::exists(socket)) std::ignore = adapter.await_err();
  expect_passes("--device vfio-user:" + socket, "GivingBack");
}

TEST_F(Safety, ALostDeviceCanBeOpenedAnew) {
  const std::string socket = folder_ / "function";
  const std::string control = folder_ / "control";
  Process adapter({.words = {built("manaq-softnic"), "--socket", socket, "--control", control,
                             "--set", "log.level=info", "--set", "port.kind=none"},
                   .unprivileged = false});
  while (!std::filesystem::exists(control)) std::ignore = adapter.await_err();
  EXPECT_THAT(run("--device vfio-user:" + socket,
                  {"/usr/bin/env", "CONTROL=" + control, built("tests/verbs/verbs_preloaded"),
                   "--gtest_filter=Reopening.*"}),
              testing::ContainsRegex("PASSED  \\] [1-9]"));
}

TEST_F(Safety, UcxLetsGoOfBuffersThatAreFreed) {
  MANAQ_NEEDS("mpirun /usr/lib/python3/dist-packages/mpi4py");
  const std::string output =
      run("mpirun --allow-run-as-root --oversubscribe --mca btl self "
          "-x UCX_ZCOPY_THRESH=1 -np 2 /usr/bin/python3",
          {source_file("tests/verbs/programs/mpi_fresh_buffers.py")});
  for (const int rank : {0, 1})
    EXPECT_THAT(output, testing::ContainsRegex(fmt::format("rank {} grew by [0-9] MiB", rank)));
}

}  // namespace
}  // namespace manaq::test
