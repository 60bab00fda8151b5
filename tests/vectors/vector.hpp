#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "driver/queues/address_vector.hpp"
#include "driver/queues/rig.hpp"

// A vector file, as README.md describes it.
namespace manaq::test::vectors {

// The file does not follow the format.
struct Malformed : std::runtime_error {
  using runtime_error::runtime_error;
};

enum class Queue : std::uint8_t { sq, rq, rrq, mmq };

// What a fast registration points at.
struct Registration {
  unsigned access;
  std::uint64_t address;
  std::uint64_t length;
  std::uint32_t page_bytes;
  std::vector<std::uint64_t> pages;
  std::uint64_t payload_address;
};

struct Request {
  SendRequest fields;  // all but the SGEs
  std::vector<ibv_sge> sges;
  std::optional<Registration> registration = {};

  [[nodiscard]] bool is_for_mmq() const {
    return registration || fields.opcode == IBV_WR_LOCAL_INV;
  }
  [[nodiscard]] SendRequest send() const {
    SendRequest request = fields;
    request.sges = sges;
    return request;
  }
  [[nodiscard]] RecvRequest receive() const { return {fields.wr_id, sges}; }
};

struct Wqe {
  Queue queue;
  std::uint32_t position;  // in units
  std::uint32_t offset;
  std::vector<std::optional<std::byte>> bytes;  // empty where any value will do
};

struct Completion {
  std::uint64_t wr_id;
  ibv_wc_status status;
  std::optional<std::uint32_t> qp_num, vendor_err, opcode, flags, byte_len, imm, invalidated_rkey,
      src_qp;
};

struct Modify {
  ibv_qp_state state;
  Psn sq_psn;
};

struct Post {
  Queue queue;
  std::vector<Request> requests;
  std::optional<std::size_t> refused;
  bool no_memory;
  std::vector<Wqe> wqes;
  std::vector<std::vector<std::optional<std::byte>>> payloads = {};
};

struct WriteCqe {
  queues::Side cq;
  std::uint32_t slot;
  hw::Cqe cqe;
};

struct Poll {
  queues::Side cq;
  std::uint32_t max;
  std::vector<Completion> completions;
};

struct ArmCq {
  queues::Side cq;
};

struct CreateAh {
  queues::Path path;
  std::array<std::uint8_t, sizeof(hw::AddressVector)> bytes;
};

struct Cycle {
  Queue queue;
  std::uint32_t count;
  Request request;
  std::optional<std::uint32_t> position, cqes_written, next_psn;
};

struct Window {
  std::uint32_t left;
  std::uint32_t right;
};

struct Step {
  std::string op;
  std::variant<Modify, Post, WriteCqe, Poll, ArmCq, CreateAh, Cycle> action;
  std::vector<Doorbell> doorbells;
  std::optional<Window> rollback;
  std::optional<ibv_qp_state> state;
};

struct CqShape {
  std::uint32_t id = 0;
  std::uint32_t entries = 0;
};

struct Vector {
  std::string profile;
  bool slow = false;
  // The rest is read only for a profile that the driver has.
  QpShape qp;
  std::array<CqShape, 2> cqs;  // by side
  std::vector<Step> steps;

  [[nodiscard]] bool supported() const {
    return profile == "rc" || profile == "rc-fixed" || profile == "ud";
  }
};

// Both throw Malformed.
Vector parse_vector(std::string_view text);
std::string read_file(const std::filesystem::path& file);

}  // namespace manaq::test::vectors
