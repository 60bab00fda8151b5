#include "vectors/vector.hpp"

#include <fmt/core.h>

#include <charconv>
#include <fstream>
#include <limits>
#include <nlohmann/json.hpp>
#include <sstream>

#include "hw/memory_queue.hpp"

namespace manaq::test::vectors {
namespace {

using Json = nlohmann::json;
using queues::Side;

template <class T>
using Names = std::initializer_list<std::pair<std::string_view, T>>;

// clang-format off
const Names<Queue> kQueues{{"sq", Queue::sq}, {"rq", Queue::rq},
    {"rrq", Queue::rrq}, {"mmq", Queue::mmq}};
const Names<Side> kSides{{"send", Side::send}, {"recv", Side::receive}};
const Names<queues::Transport> kTransports{
    {"RC", queues::Transport::rc}, {"UD", queues::Transport::ud}, {"GSI", queues::Transport::gsi}};
const Names<ibv_qp_state> kStates{
    {"RESET", IBV_QPS_RESET}, {"INIT", IBV_QPS_INIT}, {"RTR", IBV_QPS_RTR}, {"RTS", IBV_QPS_RTS},
    {"SQD", IBV_QPS_SQD}, {"SQE", IBV_QPS_SQE}, {"ERR", IBV_QPS_ERR}};
const Names<ibv_wr_opcode> kOpcodes{
    {"SEND", IBV_WR_SEND}, {"SEND_IMM", IBV_WR_SEND_WITH_IMM}, {"SEND_INV", IBV_WR_SEND_WITH_INV},
    {"WRITE", IBV_WR_RDMA_WRITE}, {"WRITE_IMM", IBV_WR_RDMA_WRITE_WITH_IMM},
    {"READ", IBV_WR_RDMA_READ}, {"FETCH_ADD", IBV_WR_ATOMIC_FETCH_AND_ADD},
    {"LOCAL_INV", IBV_WR_LOCAL_INV}, {"REG_MR", kWrRegisterMemory}};
const Names<unsigned> kAccess{
    {"LOCAL_WRITE", IBV_ACCESS_LOCAL_WRITE}, {"REMOTE_WRITE", IBV_ACCESS_REMOTE_WRITE},
    {"REMOTE_READ", IBV_ACCESS_REMOTE_READ}, {"REMOTE_ATOMIC", IBV_ACCESS_REMOTE_ATOMIC},
    {"MW_BIND", IBV_ACCESS_MW_BIND}};
const Names<unsigned> kSendFlags{
    {"SIGNALED", IBV_SEND_SIGNALED}, {"FENCE", IBV_SEND_FENCE}, {"SOLICITED", IBV_SEND_SOLICITED},
    {"INLINE", IBV_SEND_INLINE}};
const Names<unsigned> kCompletionFlags{
    {"GRH", IBV_WC_GRH}, {"WITH_IMM", IBV_WC_WITH_IMM}, {"WITH_INV", IBV_WC_WITH_INV}};
const Names<ibv_wc_opcode> kCompletionOpcodes{
    {"SEND", IBV_WC_SEND}, {"RDMA_WRITE", IBV_WC_RDMA_WRITE}, {"RDMA_READ", IBV_WC_RDMA_READ},
    {"RECV", IBV_WC_RECV}, {"RECV_RDMA_WITH_IMM", IBV_WC_RECV_RDMA_WITH_IMM},
    {"LOCAL_INV", IBV_WC_LOCAL_INV}, {"REG_MR", kWcRegisterMemory}};
const Names<ibv_wc_status> kStatuses{
    {"SUCCESS", IBV_WC_SUCCESS}, {"LOC_LEN_ERR", IBV_WC_LOC_LEN_ERR},
    {"LOC_QP_OP_ERR", IBV_WC_LOC_QP_OP_ERR}, {"LOC_PROT_ERR", IBV_WC_LOC_PROT_ERR},
    {"WR_FLUSH_ERR", IBV_WC_WR_FLUSH_ERR}, {"MW_BIND_ERR", IBV_WC_MW_BIND_ERR},
    {"BAD_RESP_ERR", IBV_WC_BAD_RESP_ERR}, {"LOC_ACCESS_ERR", IBV_WC_LOC_ACCESS_ERR},
    {"REM_INV_REQ_ERR", IBV_WC_REM_INV_REQ_ERR}, {"REM_ACCESS_ERR", IBV_WC_REM_ACCESS_ERR},
    {"REM_OP_ERR", IBV_WC_REM_OP_ERR}, {"RETRY_EXC_ERR", IBV_WC_RETRY_EXC_ERR},
    {"RNR_RETRY_EXC_ERR", IBV_WC_RNR_RETRY_EXC_ERR}, {"FATAL_ERR", IBV_WC_FATAL_ERR},
    {"GENERAL_ERR", IBV_WC_GENERAL_ERR}};
// clang-format on

void require(bool holds, const Json& value, std::string_view kind) {
  if (!holds) throw Malformed(fmt::format("{:.80} is not {}", value.dump(), kind));
}

template <class T>
T named(const Json& name, Names<T> names, std::optional<T> otherwise = {}) {
  for (const auto& [known, value] : names) {
    if (known == name.get<std::string>()) return value;
  }
  require(otherwise.has_value(), name, "a known name");
  return *otherwise;
}

// An absent list is an empty one.
template <class Reader>
auto list(const Json& object, const char* key, Reader read) {
  std::vector<decltype(read(object))> items;
  const Json array = object.value(key, Json::array());
  require(array.is_array(), array, "a list");
  for (const Json& item : array) items.push_back(read(item));
  return items;
}

unsigned flags(const Json& object, Names<unsigned> names, const char* key = "flags") {
  unsigned all = 0;
  for (const unsigned flag : list(object, key, [&](const Json& n) { return named(n, names); })) {
    all |= flag;
  }
  return all;
}

template <class T>
bool read_hex(std::string_view digits, T& value) {
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, 16);
  return error == std::errc{} && end == digits.end();
}

template <class T = std::uint32_t>
T number(const Json& value) {
  std::uint64_t result = 0;
  if (value.is_number_unsigned()) {
    result = value.get<std::uint64_t>();
  } else {
    const std::string text = value.is_string() ? value.get<std::string>() : "";
    require(text.starts_with("0x") && read_hex(text.substr(2), result), value, "a number");
  }
  require(result <= std::numeric_limits<T>::max(), value, "small enough for its field");
  return static_cast<T>(result);
}

template <class T = std::uint32_t>
std::optional<T> optional_number(const Json& object, const char* key) {
  if (!object.contains(key) || object[key].is_null()) return {};
  return number<T>(object[key]);
}

std::uint32_t in_range(const Json& value, std::uint32_t least, std::uint32_t most) {
  const std::uint32_t result = number(value);
  require(result >= least && result <= most, value, fmt::format("from {} to {}", least, most));
  return result;
}

std::uint32_t power_of_two(const Json& value, std::uint32_t least, std::uint32_t most) {
  require(std::has_single_bit(number(value)), value, "a power of two");
  return in_range(value, least, most);
}

std::vector<std::optional<std::byte>> pattern(const Json& hex) {
  const auto text = hex.get<std::string>();
  require(text.size() % 2 == 0, hex, "whole bytes");
  std::vector<std::optional<std::byte>> bytes(text.size() / 2);
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    const std::string digits = text.substr(2 * i, 2);
    if (digits == "--") continue;
    std::uint8_t byte = 0;
    require(read_hex(digits, byte), hex, "hexadecimal");
    bytes[i] = std::byte{byte};
  }
  return bytes;
}

template <class T>
T from_hex(const Json& hex) {
  std::vector<std::byte> bytes;
  for (const auto& byte : pattern(hex)) {
    require(byte.has_value(), hex, "hexadecimal");
    bytes.push_back(*byte);
  }
  require(bytes.size() == sizeof(T), hex, fmt::format("{} bytes long", sizeof(T)));
  return load<T>(bytes.data());
}

std::optional<Registration> registration(const Json& wr) {
  if (!wr.contains("pages")) return {};
  require(wr["pages"].size() <= hw::FastRegistration::kMaxPages, wr["pages"], "a page list");
  return Registration{flags(wr, kAccess, "access"),
                      number<std::uint64_t>(wr.at("iova")),
                      number<std::uint64_t>(wr.at("length")),
                      power_of_two(wr.at("page_size"), 4096, 1U << 31),
                      list(wr, "pages", number<std::uint64_t>),
                      number<std::uint64_t>(wr.at("payload_addr"))};
}

Request request(const Json& wr) {
  return {
      .fields = {.wr_id = number<std::uint64_t>(wr.at("wr_id")),
                 // Any other operation is one that the driver must refuse.
                 .opcode = named(wr.value("opcode", Json("SEND")), kOpcodes, {IBV_WR_TSO}),
                 .flags = flags(wr, kSendFlags),
                 .imm_data = swap32(optional_number(wr, "imm").value_or(0)),
                 .remote = {optional_number<std::uint64_t>(wr, "remote_addr").value_or(0),
                            optional_number(wr, wr.contains("key") ? "key" : "rkey").value_or(0)},
                 .to = {AddressVector{optional_number<std::uint64_t>(wr, "av_addr").value_or(0)},
                        optional_number(wr, "remote_qpn").value_or(0),
                        optional_number(wr, "qkey").value_or(0)}},
      .sges = list(wr, "sge",
                   [](const Json& sge) {
                     return ibv_sge{number<std::uint64_t>(sge.at(0)), number(sge.at(1)),
                                    number(sge.at(2))};
                   }),
      .registration = registration(wr)};
}

Wqe wqe(const Json& json) {
  Wqe result{named(json.at("queue"), kQueues), number(json.at("pos")), number(json.at("at")),
             pattern(json.at("hex"))};
  const auto size = static_cast<std::uint32_t>(result.bytes.size());
  require(size % hw::kUnitBytes == 0, json["hex"], "whole units");
  std::fill(result.bytes.begin() + in_range(json.at("exact"), 1, size), result.bytes.end(),
            std::nullopt);
  return result;
}

Completion completion(const Json& wc) {
  Completion result{.wr_id = number<std::uint64_t>(wc.at("wr_id")),
                    .status = named(wc.at("status"), kStatuses),
                    .qp_num = optional_number(wc, "qp_num"),
                    .vendor_err = optional_number(wc, "vendor_err"),
                    .opcode = {},
                    .flags = {},
                    .byte_len = optional_number(wc, "byte_len"),
                    .imm = optional_number(wc, "imm"),
                    .invalidated_rkey = optional_number(wc, "invalidated_rkey"),
                    .src_qp = optional_number(wc, "src_qp")};
  if (wc.contains("opcode")) result.opcode = named(wc["opcode"], kCompletionOpcodes);
  if (wc.contains("flags")) result.flags = flags(wc, kCompletionFlags);
  return result;
}

Post post(Queue queue, const Json& json, const Json& expect) {
  Post result{queue,
              list(json, "wrs", request),
              optional_number(expect, "bad_wr"),
              expect.at("rc") == "ENOMEM",
              list(expect, "wqes", wqe),
              list(expect, "payloads", pattern)};
  require((expect["rc"] != 0) == result.refused.has_value(), expect["rc"], "what bad_wr implies");
  return result;
}

decltype(Step::action) action(const Json& json, const Json& expect, const Vector& vector) {
  const Json& op = json.at("op");
  if (op == "modify") {
    return Modify{named(json.at("state"), kStates),
                  Psn(optional_number(json, "sq_psn").value_or(0))};
  }
  if (op == "post_send") return post(Queue::sq, json, expect);
  if (op == "post_recv") return post(Queue::rq, json, expect);
  if (op == "create_ah") {
    return CreateAh{{from_hex<IpAddress>(json.at("sgid")), from_hex<IpAddress>(json.at("dgid")),
                     from_hex<MacAddress>(json.at("dmac")), number(json.at("flow_label")),
                     number<std::uint8_t>(json.at("hop_limit")),
                     number<std::uint8_t>(json.at("traffic_class"))},
                    from_hex<decltype(CreateAh::bytes)>(expect.at("hex"))};
  }
  if (op == "cycle") {
    const Queue queue = named(json.at("queue"), kQueues);
    require(queue == Queue::sq || queue == Queue::rq, json["queue"], "a queue to post to");
    return Cycle{queue,
                 number(json.at("count")),
                 request(json.at("wr")),
                 optional_number(expect, "pos"),
                 optional_number(expect, "cqes_written"),
                 optional_number(expect, "next_psn")};
  }
  require(op == "cqe" || op == "poll" || op == "arm_cq", op, "a known op");
  const Side cq = named(json.at("cq"), kSides);
  if (op == "arm_cq") return ArmCq{cq};
  if (op == "poll") {
    require(expect.contains("wcs"), expect, "the result of a poll");
    return Poll{cq, in_range(json.at("max"), 0, 1U << 20), list(expect, "wcs", completion)};
  }
  return WriteCqe{cq, in_range(json.at("slot"), 0, vector.cqs[raw(cq)].entries - 1),
                  from_hex<hw::Cqe>(json.at("hex"))};
}

Step step(const Json& json, const Vector& vector) {
  Json expect = json.value("expect", Json::object());
  expect.update(json.value("instead", Json::object()));
  Step result{.op = json.at("op").get<std::string>(),
              .action = action(json, expect, vector),
              .doorbells = list(expect, "doorbells",
                                [](const Json& pair) {
                                  return Doorbell{number(pair.at(0)),
                                                  number<std::uint64_t>(pair.at(1))};
                                }),
              .rollback = {},
              .state = {}};
  if (expect.contains("shm")) {
    result.rollback = Window{number(expect["shm"].at("left")), number(expect["shm"].at("right"))};
  }
  if (expect.contains("state")) result.state = named(expect["state"], kStates);
  return result;
}

QpShape qp_shape(const Json& qp, const Json& rings) {
  const auto id = [&](const char* queue) {
    return in_range(rings.at(queue).at("id"), 0, 0xFF'FFFF);
  };
  const auto bytes = [&](const char* queue) {
    return power_of_two(rings.at(queue).at("bytes"), hw::kMinRingBytes, 1U << 28);
  };
  const queues::Transport transport = named(qp.at("type"), kTransports);
  const bool rc = transport == queues::Transport::rc;
  const bool fixed = qp.contains("wqe_bytes");
  require(number(qp.at("qpn")) == id("rq"), qp["qpn"], "the id of the receive queue");
  return {
      .transport = transport,
      .send_id = id("sq"),
      .receive_id = id("rq"),
      .read_id = rc ? id("rrq") : 0,
      .send_bytes = bytes("sq"),
      .receive_bytes = bytes("rq"),
      .read_bytes = rc ? bytes("rrq") : 0,
      .max_send_wr = in_range(qp.at("max_send_wr"), 0, 1U << 20),
      .max_recv_wr = in_range(qp.at("max_recv_wr"), 0, 1U << 20),
      .max_send_sge = number(qp.at("max_send_sge")),
      .max_recv_sge = number(qp.at("max_recv_sge")),
      .signal_all = qp.value("sq_sig_all", false),
      .vector_key = optional_number(qp, "dma_lkey").value_or(0),
      .mtu = static_cast<ibv_mtu>(std::countr_zero(power_of_two(qp.at("mtu"), 256, 4096) / 128)),
      .fixed_wqe_bytes = fixed ? power_of_two(qp["wqe_bytes"], 64, hw::kMaxSendWqeBytes) : 0,
      .memory_bytes = fixed && rings.contains("mmq") ? bytes("mmq") : 0,
      .features = {.send_with_invalidate = fixed,
                   .registration_is_oob = qp.value("fmr_in_oob", false)}};
}

}  // namespace

Vector parse_vector(std::string_view text) {
  std::string place = "the file";
  try {
    const Json json = Json::parse(text);
    require(json.at("format") == 1, json["format"], "format 1");
    Vector vector;
    vector.profile = json.at("profile").get<std::string>();
    vector.slow = json.value("slow", false);
    if (!vector.supported()) return vector;
    vector.qp = qp_shape(json.at("qp"), json.at("queues"));
    for (const auto& [name, side] : kSides) {
      const Json& cq = json.at("cqs").at(name);
      vector.cqs[raw(side)] = {in_range(cq.at("id"), 0, 0xFF'FFFF),
                               power_of_two(cq.at("entries"), hw::kMinCqEntries, 1U << 22)};
    }
    require(json.at("steps").is_array() && !json["steps"].empty(), json["steps"],
            "a list of steps");
    for (const Json& item : json["steps"]) {
      place = fmt::format("step {}", vector.steps.size());
      vector.steps.push_back(step(item, vector));
    }
    return vector;
  } catch (const std::exception& error) {
    throw Malformed(fmt::format("{} is malformed: {}", place, error.what()));
  }
}

std::string read_file(const std::filesystem::path& file) {
  const std::ifstream stream(file, std::ios::binary);
  if (!stream) throw Malformed("the file cannot be read");
  std::ostringstream text;
  text << stream.rdbuf();
  return text.str();
}

}  // namespace manaq::test::vectors
