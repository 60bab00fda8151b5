#pragma once

#include "softnic/transport/rc/responder_base.hpp"

namespace manaq::softnic {

// The half of an RC queue pair that checks the peer's requests and places their payloads.
// `Receiver` is its policy of recovery, GoBackN's or SelectiveRepeat's, which says:
//
//   admit(packet)                   whether a packet with that PSN is taken
//   locate(), target_of()           where its payload belongs
//   find_receive()                  which receive its message takes
//   on_placed(), on_request()       whether it retires now, or waits for its turn
//   retire_waiting()                which have come to their turn
//   reply_bytes(), finish_reply()   what an acknowledgement holds
template <class Receiver>
class Responder : public Receiver {
 public:
  using Receiver::Receiver;

  // False if the packet is dropped.
  [[nodiscard]] bool receive(const wire::Packet& packet) noexcept;
  // False if it ran out of room with more to send.
  [[nodiscard]] bool transmit() noexcept;
  // The queue pair stops. What it has taken in must not look lost to the peer. False if there is no
  // room to say so.
  [[nodiscard]] bool send_last_reply() noexcept;

 private:
  using Admission = typename Receiver::Admission;
  using Nak = typename Receiver::Nak;
  using Segment = typename Receiver::Segment;
  using Step = typename Receiver::Step;
  using Verdict = typename Receiver::Verdict;

  [[nodiscard]] Verdict place(const wire::Packet& packet) noexcept;
  [[nodiscard]] Verdict place_send(const wire::Packet& packet, const Segment& segment,
                                   WqeExtent& receive) noexcept;
  [[nodiscard]] Verdict place_write(const wire::Packet& packet, const Segment& segment,
                                    WqeExtent& receive) noexcept;
  [[nodiscard, gnu::noinline, gnu::flatten]] Verdict take_request(
      const wire::Packet& packet) noexcept;
  [[nodiscard, gnu::noinline]] bool on_duplicate(const wire::Packet& packet) noexcept;
  [[nodiscard]] bool send_reply() noexcept;

  using Receiver::answers_, Receiver::expected_, Receiver::nak_, Receiver::qp_,
      Receiver::reply_is_due_;
};

}  // namespace manaq::softnic
