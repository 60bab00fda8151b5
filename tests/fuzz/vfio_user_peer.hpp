// What the targets for vfio-user's two ends share.
#pragma once

#include "bus/vfio_user_connection.hpp"
#include "fuzz/input.hpp"

namespace manaq::fuzz {

namespace protocol = bus::vfio_user;
using protocol::Command;

// The input may cut, extend or change the message. Only its first descriptor goes along.
void send_damaged(Input& input, const Descriptor& socket, protocol::Header header,
                  const protocol::Payload& payload);

}  // namespace manaq::fuzz
