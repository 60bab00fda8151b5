#include "eal/telemetry.hpp"

#include <rte_telemetry.h>
#include <rte_version.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string_view>

#include "base/fail.hpp"
#include "eal/per_process.hpp"

namespace manaq::eal {

struct Telemetry::Sources {
  std::mutex mutex;
  std::map<std::uint32_t, Source> by_index;
};

namespace {

Telemetry::Sources& sources() { return per_process<Telemetry::Sources>(); }

// "", "7" or "7,1". None if it is not that.
std::optional<std::vector<std::uint32_t>> numbers_in(const char* parameters) {
  std::vector<std::uint32_t> numbers;
  for (std::string_view rest = parameters != nullptr ? parameters : ""; !rest.empty();) {
    const auto [end, error] = std::from_chars(rest.begin(), rest.end(), numbers.emplace_back());
    if (error != std::errc{} || (end != rest.end() && *end != ',')) return std::nullopt;
    rest = {end == rest.end() ? end : end + 1, rest.end()};
  }
  return numbers;
}

void add_number(rte_tel_data* dict, const char* name, std::uint64_t value) noexcept {
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
  rte_tel_data_add_dict_uint(dict, name, value);
#else
  rte_tel_data_add_dict_u64(dict, name, value);
#endif
}

bool write_counters(const Counters& counters, rte_tel_data* reply) {
  rte_tel_data_start_dict(reply);
  for (const auto& [name, value] : counters) add_number(reply, name.c_str(), value);
  return !counters.empty();
}

bool answer_counters(const Telemetry::Source& source, std::uint32_t /*number*/,
                     rte_tel_data* reply) {
  return write_counters(source.counters(), reply);
}

bool answer_qp(const Telemetry::Source& source, std::uint32_t number, rte_tel_data* reply) {
  return write_counters(source.counters_of(number), reply);
}

bool answer_qps(const Telemetry::Source& source, std::uint32_t from, rte_tel_data* reply) {
  rte_tel_data_start_array(reply, RTE_TEL_INT_VAL);
  for (const std::uint32_t number : source.queue_pairs()) {
    if (number >= from && rte_tel_data_add_array_int(reply, static_cast<int>(number)) != 0) break;
  }
  return true;
}

// The parameters are `Own` numbers for `Answer`, and then the device's. Those left out are 0.
template <auto Answer, std::size_t Own>
int on_command(const char* /*command*/, const char* parameters, rte_tel_data* reply) noexcept try {
  std::optional<std::vector<std::uint32_t>> numbers = numbers_in(parameters);
  if (!numbers || numbers->size() > Own + 1) return -EINVAL;
  numbers->resize(Own + 1);
  const std::scoped_lock lock(sources().mutex);
  const auto source = sources().by_index.find(numbers->back());
  if (source == sources().by_index.end()) return -ENODEV;
  return Answer(source->second, numbers->front(), reply) ? 0 : -ENOENT;
} catch (const std::exception&) {
  return -EIO;
}

int on_devices(const char* /*command*/, const char* /*parameters*/, rte_tel_data* reply) noexcept
    try {
  rte_tel_data_start_dict(reply);
  for (const auto& [index, name] : Telemetry::devices()) {
    rte_tel_data_add_dict_string(reply, std::to_string(index).c_str(),
                                 percent_encoded(name).c_str());
  }
  return 0;
} catch (const std::exception&) {
  return -EIO;
}

void write_reply(const Reply& reply, rte_tel_data* out) {
  // DPDK frees them only if the command succeeds.
  std::vector<std::unique_ptr<rte_tel_data, decltype(&rte_tel_data_free)>> dicts;
  for (const Record& record : reply.page) {
    rte_tel_data* dict = dicts.emplace_back(rte_tel_data_alloc(), rte_tel_data_free).get();
    if (dict == nullptr) throw std::bad_alloc();
    rte_tel_data_start_dict(dict);
    for (const auto& [name, value] : record.fields) {
      if (const auto* text = std::get_if<std::string>(&value)) {
        rte_tel_data_add_dict_string(dict, name.c_str(), text->c_str());
      } else {
        add_number(dict, name.c_str(), std::get<std::uint64_t>(value));
      }
    }
  }
  rte_tel_data_start_dict(out);
  for (std::size_t i = 0; i < dicts.size(); ++i)
    rte_tel_data_add_dict_container(out, reply.page[i].key.c_str(), dicts[i].release(), 0);
  if (reply.more != 0) add_number(out, "more", reply.more);
  if (reply.tag) add_number(out, "tag", *reply.tag);
}

int on_question(const char* command, const char* parameters, rte_tel_data* reply) noexcept try {
  thread_local Conversation conversation;  // DPDK has a thread for each client
  const auto* syntax =
      std::ranges::find(kQuestions, std::string_view(command), &QuestionSyntax::command);
  if (syntax == kQuestions.end()) return -EINVAL;
  write_reply(conversation.ask(*syntax, parameters != nullptr ? parameters : ""), reply);
  return 0;
} catch (const std::exception&) {
  return -EIO;
}

}  // namespace

void Telemetry::register_commands() {
  rte_telemetry_register_cmd("/manaq/devices", on_devices,
                             "Returns the open devices by index. Takes no parameters");
  rte_telemetry_register_cmd("/manaq/counters", on_command<answer_counters, 0>,
                             "Returns a device's counters. Parameters: [device]");
  rte_telemetry_register_cmd("/manaq/qps", on_command<answer_qps, 1>,
                             "Returns up to 512 QP numbers. Parameters: [first[,device]]");
  rte_telemetry_register_cmd("/manaq/qp", on_command<answer_qp, 1>,
                             "Returns a QP's counters. Parameters: number[,device]");
  for (const auto& [question, command, parameters, help] : kQuestions) {
    const std::string text =
        parameters.empty() ? fmt::format("{}. Takes no parameters", help)
                           : fmt::format("{}. Parameters, as NAME=VALUE: {}", help, parameters);
    rte_telemetry_register_cmd(command, on_question, text.c_str());
  }
}

Telemetry::Telemetry(Source source) : sources_(sources()) {
  const std::scoped_lock lock(sources_.mutex);
  while (sources_.by_index.contains(index_)) ++index_;
  metrics_.emplace([collect = std::move(source.metrics), index = index_](MetricSet& metrics) {
    MetricSet own;
    collect(own);
    metrics.merge(own, {{"device", std::to_string(index)}});
  });
  sources_.by_index.emplace(index_, std::move(source));
}

Telemetry::~Telemetry() {
  metrics_.reset();  // before another device can have the index
  const std::scoped_lock lock(sources_.mutex);
  sources_.by_index.erase(index_);
}

std::map<std::uint32_t, std::string> Telemetry::devices() {
  std::map<std::uint32_t, std::string> names;
  const std::scoped_lock lock(sources().mutex);
  for (const auto& [index, source] : sources().by_index) names.emplace(index, source.name);
  return names;
}

Records Telemetry::answer(Question question, Parameters& parameters) {
  const std::optional<std::uint64_t> index = parameters.take_number("device", UINT32_MAX);
  const std::scoped_lock lock(sources().mutex);
  const auto& all = sources().by_index;
  const auto source = index ? all.find(static_cast<std::uint32_t>(*index)) : all.begin();
  if (source != all.end()) return source->second.answer(question, parameters);
  throw Error(std::errc::no_such_device,
              {.action = index ? fmt::format("ask device {}", *index) : "ask the device",
               .cause = all.empty() ? "the process has none open" : "there is no such one"});
}

}  // namespace manaq::eal
