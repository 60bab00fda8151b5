sources += [['softnic_link', files(
  'address_claim.cpp',
  'device_traits.cpp',
  'ethdev_link.cpp',
  'ethdev_port.cpp',
  'lent_port.cpp',
  'packet_socket.cpp',
  'receive_interrupts.cpp',
)]]
