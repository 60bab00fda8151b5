sources += [['bus', files(
  'address_allocator.cpp',
  'link_proxy.cpp',
  'pages.cpp',
  'udp_socket.cpp',
  'vfio_user_connection.cpp',
  'vfio_user_wire.cpp',
)]]
