folders += {
  'net': files(
    'device.cpp',
    'host.cpp',
    'packets.cpp',
    'service.cpp',
  ),
}
