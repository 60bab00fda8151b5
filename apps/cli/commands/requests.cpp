// Requests by hand.
#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "cli/commands/commands.hpp"
#include "cli/commands/completions.hpp"
#include "cli/commands/settings.hpp"
#include "common/program.hpp"

namespace manaq::cli {
namespace {

constexpr std::uint32_t kLargestBatch = 65'536;
constexpr std::uint32_t kMostSges = 32;
constexpr std::uint32_t kPageBytes = 4096;

// What the options say of a batch's own memory and its wr_ids. Its requests lie one after another,
// and start again where the region ends.
class Batch {
 public:
  Batch(Session& session, const Arguments& arguments, std::uint32_t usual_bytes)
      : qp_(session.objects.qp(arguments[0])),
        region_((arguments.has("mr") ? session.objects.mr(*arguments.option("mr")) : *qp_.memory)
                    .region()),
        lkey_(region_.lkey()) {
    const auto room = static_cast<std::uint32_t>(region_.bytes().size());
    const Argument* text = arguments.option("text");
    arguments.read("count", count_, 1, kLargestBatch);
    arguments.read("sges", parts_, 1, kMostSges);
    arguments.read("lkey", lkey_);
    arguments.read_bytes("offset", offset_, 0, room);
    bytes_ = text != nullptr ? static_cast<std::uint32_t>(text->text.size())
                             : std::min(usual_bytes, room);
    arguments.read_bytes("size", bytes_, 0, kLargestMemory);
    if (bytes_ > room - offset_) {
      app::refuse({"post", fmt::format("{} bytes at offset {} do not fit the MR's {}", bytes_,
                                       offset_, room)});
    }
    fitting_ = bytes_ == 0 ? 1 : (room - offset_) / bytes_;
    first_id_ = session.next_wr_id;
    arguments.read("id", first_id_, 0, app::WrId::kGenerated - kLargestBatch);
    session.forwarding.reclaim(qp_);
    for (std::uint32_t i = 0; i < count_; ++i) {
      add_sges(offset_ + step(i));
      if (text == nullptr) continue;
      std::memcpy(region_.bytes().data() + offset_ + step(i), text->text.data(),
                  std::min<std::size_t>(text->text.size(), bytes_));
    }
  }

  [[nodiscard]] Qp& qp() const noexcept { return qp_; }
  [[nodiscard]] const MemoryRegion& region() const noexcept { return region_; }
  [[nodiscard]] std::uint32_t count() const noexcept { return count_; }
  [[nodiscard]] std::uint64_t wr_id(std::uint32_t i) const noexcept { return first_id_ + i; }
  [[nodiscard]] std::uint32_t step(std::uint32_t i) const noexcept { return i % fitting_ * bytes_; }
  [[nodiscard]] std::span<const ibv_sge> sges(std::uint32_t i) const noexcept {
    return std::span(sges_).subspan(std::size_t{i} * parts_, bytes_ == 0 ? 0 : parts_);
  }

  template <class Request>
  Report post(Session& session, const std::vector<Request>& requests) const {
    const Posted posted = session.workers.on(qp_.worker, [&] {
      if constexpr (std::is_same_v<Request, SendRequest>) {
        return qp_.queue.post_send(requests);
      } else {
        return qp_.queue.post_recv(requests);
      }
    });
    if (first_id_ == session.next_wr_id) session.next_wr_id += posted.count;
    if (!posted) {
      app::refuse(
          {count_ == 1 ? "post" : fmt::format("post more than {} of {}", posted.count, count_),
           std::string(describe(posted.status))});
    }
    return {{{"qp", qp_.id}, {"posted", count_}, {"first_wr_id", first_id_}},
            count_ == 1 ? fmt::format("Posted wr_id {}\n", first_id_)
                        : fmt::format("Posted wr_id {} to {}\n", first_id_, wr_id(count_ - 1))};
  }

 private:
  void add_sges(std::uint32_t offset) {
    for (std::uint32_t part = 0, left = bytes_; part < parts_; ++part) {
      ibv_sge& sge =
          sges_.emplace_back(region_.sge(offset + bytes_ - left, left / (parts_ - part)));
      sge.lkey = lkey_;
      left -= sge.length;
    }
  }

  Qp& qp_;
  const MemoryRegion& region_;
  std::uint32_t lkey_;
  std::uint32_t count_ = 1;
  std::uint32_t parts_ = 1;
  std::uint32_t offset_ = 0;
  std::uint32_t bytes_ = 0;
  std::uint32_t fitting_ = 1;
  std::uint64_t first_id_ = 0;
  std::vector<ibv_sge> sges_;
};

unsigned flags_of(const Arguments& arguments, bool last) {
  const std::string signal = arguments.has("signal") ? arguments.option("signal")->text : "all";
  unsigned flags = signal == "all" || (signal == "last" && last) ? IBV_SEND_SIGNALED : 0;
  if (arguments.has("fence")) flags |= IBV_SEND_FENCE;
  if (arguments.has("solicited")) flags |= IBV_SEND_SOLICITED;
  if (arguments.has("inline")) flags |= IBV_SEND_INLINE;
  return flags;
}

RemoteMemory remote_of(Session& session, const Arguments& arguments, const Qp& qp) {
  const Argument* mr = arguments.option("remote-mr");
  if (mr == nullptr && !qp.peer_memory && !(arguments.has("address") && arguments.has("rkey")))
    app::refuse({"post", "the QP knows of no memory at its peer", "add address=N rkey=N"});
  RemoteMemory remote = mr != nullptr ? session.objects.mr(*mr).remote()
                                      : qp.peer_memory.value_or(PeerMemory{}).start;
  std::uint32_t offset = 0;
  arguments.read("address", remote.address);
  arguments.read("rkey", remote.rkey);
  arguments.read_bytes("remote-offset", offset, 0, UINT32_MAX);
  remote.address += offset;
  return remote;
}

Destination destination_of(Session& session, const Arguments& arguments, Qp& qp) {
  const Argument* to = arguments.option("to");
  const std::optional<IpAddress> peer = to != nullptr ? to->address() : qp.peer();
  if (!peer || (!qp.peer() && !arguments.has("qpn")))
    app::refuse({"post", "the QP has no peer of its own", "add to=ADDRESS qpn=N"});
  std::uint32_t number = qp.attributes.dest_qp_num;
  std::uint32_t qkey = qp.attributes.qkey;
  arguments.read("qpn", number);
  arguments.read("qkey", qkey);
  return session.objects.destination(qp, *peer, number, qkey);
}

Report post_sends(Session& session, const Arguments& arguments, ibv_wr_opcode opcode) {
  const bool atomic = opcode == IBV_WR_ATOMIC_FETCH_AND_ADD || opcode == IBV_WR_ATOMIC_CMP_AND_SWP;
  const Batch batch(session, arguments, atomic ? sizeof(std::uint64_t) : 64);
  SendRequest model{.opcode = opcode};
  if (opcode != IBV_WR_SEND) model.remote = remote_of(session, arguments, batch.qp());
  if (!batch.qp().is_rc()) model.to = destination_of(session, arguments, batch.qp());
  if (arguments.has("imm") && arguments.has("invalidate"))
    app::refuse({"post", "a SEND carries either imm or invalidate"});
  if (arguments.read("imm", model.imm_data)) {
    model.imm_data = htobe32(model.imm_data);
    model.opcode = opcode == IBV_WR_SEND ? IBV_WR_SEND_WITH_IMM : IBV_WR_RDMA_WRITE_WITH_IMM;
  }
  if (arguments.read("invalidate", model.remote.rkey)) model.opcode = IBV_WR_SEND_WITH_INV;
  if (arguments.has(1)) model.compare_add = arguments[1].number<std::uint64_t>();
  if (arguments.has(2)) model.swap = arguments[2].number<std::uint64_t>();

  std::vector<SendRequest> requests(batch.count(), model);
  for (std::uint32_t i = 0; i < batch.count(); ++i) {
    requests[i].wr_id = batch.wr_id(i);
    requests[i].sges = batch.sges(i);
    requests[i].flags = flags_of(arguments, i + 1 == batch.count());
    if (!atomic) requests[i].remote.address += batch.step(i);
  }
  return batch.post(session, requests);
}

Report post_receives(Session& session, const Arguments& arguments) {
  const Batch batch(session, arguments, kPageBytes + kGrhBytes);
  std::vector<RecvRequest> requests;
  requests.reserve(batch.count());
  for (std::uint32_t i = 0; i < batch.count(); ++i)
    requests.push_back({batch.wr_id(i), batch.sges(i)});
  return batch.post(session, requests);
}

Report post_for_key(Session& session, const Arguments& arguments, const Batch& batch,
                    SendRequest request) {
  request.wr_id = batch.wr_id(0);
  request.flags = flags_of(arguments, true);
  return batch.post(session, std::vector{request});
}

// Gives a window or a fast region a part of a region.
template <class Key>
Report post_grant(Session& session, const Arguments& arguments) {
  Mr& mr = session.objects.mr(arguments[1]);
  Key* const key = std::get_if<Key>(&mr.key);
  if (key == nullptr) arguments[1].refuse("bind takes a window, and register a fast-mr");
  const Batch batch(session, arguments, kPageBytes);
  // Making the request changes the key, so it must not be refused afterwards.
  const QueuePair& qp = batch.qp().queue;
  const auto takes_it = [&] {
    return qp.memory_queue_id() && qp.state() == IBV_QPS_RTS && qp.has_room_for(1);
  };
  if (!session.workers.on(batch.qp().worker, takes_it))
    app::refuse({"post", "it needs a QP with mmq, in RTS, and with room in its send queue"});
  const Argument* access = arguments.option("access");
  mr.access =
      access != nullptr ? read_access(*access) : IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  const ibv_sge part = batch.sges(0).empty() ? batch.region().sge(0, 0) : batch.sges(0).front();
  if constexpr (std::is_same_v<Key, MemoryWindow>) {
    return post_for_key(session, arguments, batch, key->binding(part, mr.access));
  } else {
    return post_for_key(
        session, arguments, batch,
        key->registration(batch.region(), {&part, 1}, mr.access | IBV_ACCESS_LOCAL_WRITE));
  }
}

Report post_invalidation(Session& session, const Arguments& arguments) {
  const RemoteMemory key = session.objects.mr(arguments[1]).remote();
  return post_for_key(session, arguments, Batch(session, arguments, 0),
                      {.opcode = IBV_WR_LOCAL_INV, .remote = key});
}

}  // namespace

TopicOn<Session> request_commands() {
  const Options id{{"id", "N", "The first wr_id; by default they count up"}};
  const Options part{{"size", "BYTES", "Of each"},
                     {"mr", "MR", "By default the QP's own"},
                     {"offset", "BYTES", "Of the first; the others follow it"}};
  const Options batch = Options{{"count", "N", "So many, with one doorbell"}} + part + id +
                        Options{{"sges", "N", "Split each"}, {"lkey", "N", "Instead of the MR's"}};
  const Options order{{"signal", "all|last|none", "Which complete; default all"},
                      {"fence", "", "Wait for earlier READs"}};
  const Options data{{"text", "TEXT", "Put this into the MR first"},
                     {"imm", "N", "Immediate data"},
                     {"inline", "", "Copy the data into the WQE"},
                     {"solicited", "", "Set the solicited-event bit"}};
  const Options send{{"invalidate", "RKEY", "Have the peer invalidate a key"},
                     {"to", "ADDRESS", "UD: by default the QP's peer"},
                     {"qpn", "N", "UD: the peer's QP number"},
                     {"qkey", "N", "UD: by default the QP's own"}};
  const Options remote{{"remote-mr", "MR", "One of this shell's; by default the peer QP's own"},
                       {"remote-offset", "BYTES", "Into it"},
                       {"address", "N", "Instead of its address"},
                       {"rkey", "N", "Instead of its key"}};
  const Options grant = part + id + order + Options{{"access", "RIGHTS", "Default read,write"}};
  const Options polling{{"count", "N", "Wait for so many, and fail if they do not come"},
                        {"timeout", "TIME", "Default 5s with count, and else 50ms"}};
  const auto sends = [](ibv_wr_opcode opcode) {
    return [opcode](Session& session, const Arguments& arguments) {
      return post_sends(session, arguments, opcode);
    };
  };
  return {
      "Requests by hand",
      {{"post recv QP", "Receives, by default of 4136 bytes", post_receives, batch},
       {"post send QP", "SENDs, by default of 64 bytes", sends(IBV_WR_SEND),
        batch + order + data + send},
       {"post write QP", "RDMA WRITEs", sends(IBV_WR_RDMA_WRITE), batch + order + data + remote},
       {"post read QP", "RDMA READs", sends(IBV_WR_RDMA_READ), batch + order + remote},
       {"post fetch-add QP ADD", "Atomics", sends(IBV_WR_ATOMIC_FETCH_AND_ADD),
        batch + order + remote},
       {"post cmp-swap QP COMPARE SWAP", "Atomics", sends(IBV_WR_ATOMIC_CMP_AND_SWP),
        batch + order + remote},
       {"post bind QP MR", "Open a window; the QP needs mmq", post_grant<MemoryWindow>, grant},
       {"post register QP MR", "Register a fast-mr; the QP needs mmq", post_grant<FastRegion>,
        grant},
       {"post invalidate QP MR", "End either", post_invalidation, id + order},
       {"poll qp QP", "The completions in its CQs", poll_qp, polling},
       {"poll cq CQ", "The completions in a CQ", poll_cq, polling}}};
}

}  // namespace manaq::cli
