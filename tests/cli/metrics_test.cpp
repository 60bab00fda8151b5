#include "manaq/metrics.hpp"

#include <gmock/gmock.h>

#include <cmath>
#include <future>
#include <optional>
#include <thread>

#include "manaq/runtime.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

TEST(MetricSet, PrintsEachType) {
  MetricSet set;
  set.counter("reads", "Reads done", UINT64_MAX, {{"disk", "a"}, {"host", "b"}});
  set.gauge("depth", "Waiting", -INFINITY);
  set.histogram("wait_seconds", "Waits", {{0.5, 2}, {1, 0, 3}, 30.25}, {{"disk", "a"}});
  EXPECT_EQ(set.text(), R"(# HELP depth Waiting
# TYPE depth gauge
depth -Inf
# HELP reads_total Reads done
# TYPE reads_total counter
reads_total{disk="a",host="b"} 18446744073709551615
# HELP wait_seconds Waits
# TYPE wait_seconds histogram
wait_seconds_bucket{disk="a",le="0.5"} 1
wait_seconds_bucket{disk="a",le="2"} 1
wait_seconds_bucket{disk="a",le="+Inf"} 4
wait_seconds_sum{disk="a"} 30.25
wait_seconds_count{disk="a"} 4
)");
}

TEST(MetricSet, KeepsTextAsText) {
  MetricSet set;
  set.gauge("g", "a\\b\n\"c\"", 1, {{"l", "\"} 2\n\\ é€😀 \xFF\xED\xA0\x80\xC3"}});
  EXPECT_EQ(set.text(),
            "# HELP g a\\\\b\\n\"c\"\n# TYPE g gauge\n"
            "g{l=\"\\\"} 2\\n\\\\ é€😀 \uFFFD\uFFFD\uFFFD\uFFFD\uFFFD\"} 1\n");
}

TEST(MetricSet, SumsASeriesThatIsGivenAgain) {
  MetricSet set;
  for (const char* same : {"\xFD", "\xFE", "\xFF"}) {
    set.counter("c_total", "C", 2, {{"l", same}});
    set.histogram("h", "H", {{1}, {1, 2}, 5});
  }
  EXPECT_THAT(set.text(), AllOf(HasSubstr("c_total{l=\"\uFFFD\"} 6\n"), HasSubstr("h_sum 15\n"),
                                HasSubstr("h_count 9\n")));
}

TEST(MetricSet, RefusesWhatPrometheusWould) {
  MetricSet set;
  set.histogram("h", "H", {{1}, {0, 0}});
  const std::string before = set.text();
  EXPECT_THAT(error_text([&] { set.gauge("a b", "", 0); }), HasSubstr("letters, digits"));
  EXPECT_THAT(error_text([&] { set.gauge("g", "", 0, {{"1", "x"}}); }), HasSubstr("label \"1\""));
  EXPECT_THAT(error_text([&] { set.gauge("h", "", 0); }), HasSubstr("a histogram already"));
  EXPECT_THAT(error_text([&] { set.gauge("h_sum", "", 0); }), HasSubstr("has that name"));
  EXPECT_THAT(error_text([&] { set.histogram("h", "", {{2}, {0, 0}}); }),
              HasSubstr("other bounds"));
  EXPECT_THAT(error_text([&] { set.histogram("i", "", {{1}, {0}}); }), HasSubstr("one count more"));
  EXPECT_THAT(error_text([&] { set.histogram("i", "", {{1, 1}, {0, 0, 0}}); }), HasSubstr("rise"));
  EXPECT_EQ(set.text(), before);
}

TEST(MetricSource, IsAskedWhileItLivesAndFailsAlone) {
  std::optional<MetricSource> good([](MetricSet& set) { set.gauge("good", "G", 1); });
  const MetricSource bad([](MetricSet& set) {
    set.gauge("half", "H", 1);
    throw std::runtime_error("no more");
  });
  EXPECT_THAT(collect_metrics().text(), AllOf(HasSubstr("\ngood 1\n"), Not(HasSubstr("half")),
                                              HasSubstr("\nmanaq_metric_sources_failed 1\n")));
  good.reset();
  EXPECT_THAT(collect_metrics().text(), Not(HasSubstr("good")));
}

TEST(MetricSource, OfAWorkerThatDoesNotTurnIsLeftOutAndAskedOnce) {
  std::optional<Runtime> runtime(Config{.port = {.kind = PortKind::none}, .workers = {.count = 3}});
  std::array<unsigned, 3> calls{};
  std::vector<MetricSource> sources;
  for (std::size_t i = 0; i < calls.size(); ++i) {
    sources.emplace_back(runtime->worker(i), [&, i, own = std::this_thread::get_id()](auto& set) {
      EXPECT_EQ(std::this_thread::get_id(), own);
      set.counter("calls", "Calls", ++calls.at(i));
    });
  }
  const auto collect_while_polling = [&](std::size_t workers) {
    auto text = std::async(std::launch::async, [] { return collect_metrics().text(); });
    while (text.wait_for(std::chrono::microseconds(50)) != std::future_status::ready) {
      for (std::size_t i = 0; i < workers; ++i) runtime->worker(i).poll();
    }
    return text.get();
  };
  // On a loaded machine, those that are polled can be late too.
  for (int answers = 0; answers < 2 && !HasFailure();) {
    const std::string text = collect_while_polling(2);
    EXPECT_THAT(text, AllOf(Not(HasSubstr("calls_total{worker=\"2\"}")),
                            HasSubstr("answered{worker=\"2\"} 0")));
    if (text.find("answered{worker=\"1\"} 1") == std::string::npos) continue;
    EXPECT_THAT(text, HasSubstr("calls_total{worker=\"1\"}"));
    ++answers;
  }
  runtime->worker(2).poll();
  EXPECT_EQ(calls[2], 1U);

  runtime.reset();
  EXPECT_THAT(collect_metrics().text(), Not(HasSubstr("worker=")));
}

}  // namespace
}  // namespace manaq::test
