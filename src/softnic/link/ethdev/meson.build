sources += [['softnic_link', files(
  'address_claim.cpp',
  'device_traits.cpp',
  'ethdev_link.cpp',
  'ethdev_port.cpp',
  'kernel_interface.cpp',
  'packet_socket.cpp',
)]]
